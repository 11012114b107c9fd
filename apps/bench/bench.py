"""Measures shardkeep and its peers in turn, and prints medians with their range."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from targets import LAYOUTS, verdicts
from transfers import time_transfers

Shapes = list[list[int]]
MPIRUN = ["mpirun", "--bind-to", "none", "-n"]
UNITS = {"bytes": "times the state", "memory": "MiB", "cpu": "of a core"}


def gpt2_with_adam() -> Shapes:
    width = 768
    layer = [[width]] * 4
    for rows, columns in ((1, 3), (1, 1), (1, 4), (4, 1)):
        layer += [[rows * width, columns * width], [columns * width]]
    return [[50257, width], [1024, width], *layer * 12] * 3


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.failures: list[str] = []
        self.samples: dict[tuple[str, str, str], list[float]] = defaultdict(list)

    def launch(self, case: str, command: list[str]) -> None:
        result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        if result.returncode != 0:
            self.failures.append(f"{case}: {' '.join(command)}")
            return
        for line in result.stdout.splitlines():
            if line.startswith('{"who"'):
                sample = json.loads(line)
                self.samples[case, sample["what"], sample["who"]].append(sample["value"])

    def command(self, who: str) -> list[str]:
        if who == "shardkeep":
            return ["shardkeep-bench"]
        python = self.arguments.adios2_python if who == "ADIOS2" else sys.executable
        return [python, str(Path(__file__).with_name("peers.py")), who]

    def give_order(self, who: str, case: str, ranks: int, folder: str, **order: object) -> None:
        usual = {
            "folder": folder,
            "layout": "rows",
            "repeats": self.arguments.repeats,
            "cold": False,
        }
        Path(folder, "order.json").write_text(json.dumps(usual | order))
        self.launch(case, [*MPIRUN, str(ranks), *self.command(who), f"{folder}/order.json"])

    def compare(
        self,
        case: str,
        peers: list[str],
        tasks: list[tuple[int, str]],
        shapes: Shapes,
        layout: str = "rows",
        medium: str = "disk",
    ) -> None:
        """Runs each task on its number of ranks, for shardkeep and then for each peer."""
        for who in ["shardkeep", *peers]:
            if re.search(self.arguments.without, who) or (
                who == "ADIOS2" and not self.arguments.adios2_python
            ):
                continue
            with tempfile.TemporaryDirectory(dir=getattr(self.arguments, medium)) as folder:
                for ranks, task in tasks:
                    cold = medium == "disk" and task != "restore"
                    order = {"task": task, "shapes": shapes, "layout": layout, "cold": cold}
                    self.give_order(who, case, ranks, folder, **order)
            os.sync()

    def planner(self, case: str, layout: str) -> None:
        for _ in range(self.arguments.repeats):
            self.launch(case, ["shardkeep-bench-planner", layout])

    def trainer(self, case: str) -> None:
        model = "--layers 4 --width 512 --context 32 --batch 4 --shard flat --steps 40 --no-plots"
        ways = {
            "no saves": "--save-every 0",
            "blocking": "--save-every 10 --blocking",
            "background": "--save-every 10",
        }
        for _ in range(self.arguments.repeats):
            for way, flags in ways.items():
                with tempfile.TemporaryDirectory(dir=self.arguments.disk) as folder:
                    command = [
                        *MPIRUN,
                        "2",
                        "shardkeep-train",
                        "--dir",
                        folder,
                        *f"{model} {flags}".split(),
                    ]
                    start = time.perf_counter()
                    subprocess.run(command, capture_output=True, check=True)
                    self.samples[case, "wall time", way].append(time.perf_counter() - start)

    def large_table(self, case: str) -> None:
        """One epoch of a million entities with 1,024 dimensions, which is 4 GiB."""
        with tempfile.TemporaryDirectory(dir=self.arguments.disk) as folder:
            edges = Path(folder, "edges.tsv")
            edges.write_text("".join(f"e{i}\te{i + 1}\n" for i in range(0, 1 << 20, 2)))
            flags = "--dim 1024 --partitions 32 --place disk --epochs 1 --negatives 2 --held-out 4"
            command = ["shardkeep-embed", "--dir", f"{folder}/run", "--edges", str(edges)]
            start = time.perf_counter()
            job = subprocess.Popen(
                [*MPIRUN, "2", *command, "--keep-order", *flags.split()], stdout=sys.stderr
            )
            _, status, usage = os.wait4(job.pid, 0)  # It has the peak of the largest process.
            self.samples[case, "wall time", "shardkeep"].append(time.perf_counter() - start)
            self.samples[case, "peak memory", "shardkeep"].append(usage.ru_maxrss / 1024)
            checked = subprocess.run(["shardkeep", "verify", f"{folder}/run"], stdout=sys.stderr)
            if status != 0 or checked.returncode != 0:
                self.failures.append(case)

    def transfers(self, case: str) -> None:
        with tempfile.TemporaryDirectory(dir=self.arguments.disk) as folder:
            self.give_order("shardkeep", case, 2, folder, task="save", shapes=gpt2_with_adam())
            for what, who, seconds in time_transfers(Path(folder), self.arguments.repeats):
                self.samples[case, what, who].append(seconds)

    def cases(self) -> dict[str, Callable[[str], None]]:
        gpt2, both = gpt2_with_adam(), [(2, "save and restore")]

        def case(
            peers: list[str],
            tasks: list[tuple[int, str]],
            shapes: Shapes = gpt2,
            layout: str = "rows",
            medium: str = "disk",
        ) -> Callable[[str], None]:
            return lambda name: self.compare(name, peers, tasks, shapes, layout, medium)

        cases = {}
        for medium in ("disk", "tmpfs"):
            for layout in LAYOUTS:
                peers = ["DCP", "HDF5", "ADIOS2"] if layout in ("rows", "columns") else ["DCP"]
                peers = ["Python", *peers] if layout == "rows" else peers
                cases[f"{layout}, {medium}"] = case(peers, both, gpt2, layout, medium)
            cases[f"5,000 small, {medium}"] = case(["DCP"], both, [[4096]] * 5000, medium=medium)
        cases["50,000 small, tmpfs"] = case([], both, [[4096]] * 50000, medium="tmpfs")
        cases["3 ranks to 2"] = case(["DCP"], [(3, "save"), (2, "restore")])
        cases["background"] = case(["Python", "DCP"], [(2, "stall")], medium="tmpfs")
        cases["overheads"] = case([], [(2, "overheads")], medium="tmpfs")
        cases["incremental"] = case([], [(2, "incremental")], sorted(gpt2, key=len, reverse=True))
        cases["memory"] = case([], [(2, "memory")], layout="columns")
        cases["memory, 5 times the size"] = case([], [(2, "memory")], gpt2 * 5, "columns")
        for layout in LAYOUTS:
            cases[f"planner, {layout}"] = partial(self.planner, layout=layout)
        cases["trainer"] = self.trainer
        cases["partitions"] = case([], [(2, "partitions")], [])
        cases["partitions, 4 GiB"] = self.large_table
        cases["S3"] = self.transfers
        return cases

    def report(self) -> None:
        medians = {key: statistics.median(values) for key, values in self.samples.items()}
        judged = verdicts(medians)
        if self.arguments.json:
            measured = [
                {
                    "case": case,
                    "what": what,
                    "who": who,
                    "median": medians[case, what, who],
                    "samples": values,
                }
                for (case, what, who), values in self.samples.items()
            ]
            print(
                json.dumps(
                    {"measured": measured, "targets": [asdict(one) for one in judged]}, indent=1
                )
            )
            return
        rows: dict[tuple[str, str], list[str]] = defaultdict(list)
        for (case, what, who), values in self.samples.items():
            rows[case, what].append(
                f"{who} {medians[case, what, who]:.3g} ({min(values):.3g}-{max(values):.3g})"
            )
        for (case, what), cells in rows.items():
            unit = next((UNITS[word] for word in what.split() if word in UNITS), "s")
            print(f"{case}: {what}, {unit}:  {';  '.join(cells)}")
        print("\nEvery save is durable (fsync). Only shardkeep computes and checks checksums.\n")
        for one in judged:
            outcome = "reached" if one.reached else "MISSED"
            print(f"{one.figure:68} {one.value:8.3g}  {one.target:8} {outcome}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the cases to run")
    parser.add_argument(
        "--without", default="^$", help="a regular expression for peers to leave out"
    )
    parser.add_argument("--repeats", type=int, default=3, help="after one round to warm up")
    parser.add_argument(
        "--disk", default=Path(__file__).parents[2] / ".build", help="a folder on disk"
    )
    parser.add_argument("--tmpfs", default="/dev/shm", help="a folder in memory")
    parser.add_argument(
        "--adios2-python", help="a Python that has adios2 and mpi4py, for the same MPI"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    bench = Bench(parser.parse_args())
    cases = {
        name: run for name, run in bench.cases().items() if re.search(bench.arguments.only, name)
    }
    if not cases or bench.arguments.repeats < 1:
        parser.error(f"nothing to run; the cases are: {'; '.join(bench.cases())}")
    if not bench.arguments.adios2_python:
        print("ADIOS2 is left out; see --adios2-python", file=sys.stderr)
    for name, run in cases.items():
        print(f"measuring {name}", file=sys.stderr)
        run(name)
    bench.report()
    if bench.failures:
        sys.exit("these failed:\n" + "\n".join(bench.failures))


if __name__ == "__main__":
    main()
