"""Measures saves from a GPU, and restores to it, beside a bare pinned copy and DCP's pinned stager.

Without a GPU it runs on the simulator's model of a link. A stall lasts from the call until the
device can start the next step, less the work that was queued before. A missed target is printed,
and only a case that fails makes the exit code 1.
"""

import argparse
import gc
import re
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch
from devices_cases import GROUPS, Setting
from devices_report import Report
from devices_rig import IS_SIMULATED, BareCopy, exact_bytes, start_device

CASES = [name for names in GROUPS for name in names]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./run bench devices", description=__doc__)
    add = parser.add_argument
    add("--gigabytes", type=float, help="the state's size: 16 on a GPU, else 4, or what fits")
    add("--link", type=float, default=12.5, help="the simulator's link, in GB/s (default: 12.5)")
    add("--only", default="", metavar="REGEX", help=f"chooses among: {', '.join(CASES)}")
    add("--rounds", type=int, default=3, help="default: 3")
    add("--tmpfs", type=Path, default="/dev/shm", help="a folder in memory, for runs and slots")
    add("--json", action="store_true", help="print the samples and the targets as JSON")
    arguments = parser.parse_args()
    for name in ("gigabytes", "link", "rounds"):
        if (value := getattr(arguments, name)) is not None and value <= 0:
            parser.error(f"--{name} must be positive")
    if not any(re.search(arguments.only, name) for name in CASES):
        parser.error(f"--only matches none of: {', '.join(CASES)}")
    return arguments


def default_bytes(tmpfs: Path) -> float:
    """The host holds two slots and two peers' buffers. A GPU holds two states and the bare copy."""
    memory = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    available_bytes = 1024 * int(memory["MemAvailable:"])
    limits = [shutil.disk_usage(tmpfs).free / 2.2]
    if IS_SIMULATED:  # Its pinned buffers are never touched, and so take no memory.
        return min(4e9, available_bytes / 3.5, *limits)
    device_bytes: int = torch.cuda.mem_get_info()[0]
    return min(16e9, available_bytes / 5.5, device_bytes / 3.3, *limits)


def main() -> None:
    arguments = parse_arguments()
    label = start_device(arguments.link * 1e9)
    wanted_bytes = 1e9 * (arguments.gigabytes or 0) or default_bytes(arguments.tmpfs)
    state_bytes = exact_bytes(wanted_bytes)
    report = Report(label, state_bytes, as_json=arguments.json)
    chosen = {name for name in CASES if re.search(arguments.only, name)}
    setting = Setting(wanted_bytes, arguments.rounds, BareCopy(state_bytes), report, chosen)
    failures = []
    for names, measure in GROUPS.items():
        if not (title := ", ".join(name for name in names if name in chosen)):
            continue
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="shardkeep-bench-", dir=arguments.tmpfs) as folder:
            try:
                measure(setting, Path(folder))
            except Exception as error:
                traceback.print_exc()
                failures.append(f"{title}: {error}")
        gc.collect()
        print(f"bench: {title} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    report.end(failures)
    if failures:
        sys.exit("these failed:\n" + "\n".join(failures))


if __name__ == "__main__":
    main()
