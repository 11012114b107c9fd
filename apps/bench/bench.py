"""Measures shardkeep and its peers in turn, and prints medians, ranges and the rounds' ratios."""

import argparse
import json
import re
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from case import Case
from cases import all_cases, network_cases
from contenders import Contenders
from samples import Samples
from targets import verdicts


def print_json(samples: Samples) -> None:
    measured = [
        {
            "case": case,
            "what": what,
            "who": who,
            "median": statistics.median(values),
            "samples": values,
        }
        for (case, what, who), values in samples.values.items()
    ]
    targets = [asdict(one) for one in verdicts(samples)]
    print(json.dumps({"measured": measured, "targets": targets}, indent=1))


def print_text(samples: Samples) -> None:
    rows: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (case, what, who), values in samples.values.items():
        spread = f" ({min(values):.3g}-{max(values):.3g})" if len(values) > 1 else ""
        rows[case, what].append(f"{who} {statistics.median(values):.3g}{spread}")
    for (case, what), cells in rows.items():
        print(f"{case}: {what}:  {';  '.join(cells)}")
    print(
        "\nTimes are in seconds, CPU is that of all ranks, and bytes are in units of the state."
        "\nEvery save is durable (fsync). Only shardkeep computes and checks checksums.\n"
    )
    for one in verdicts(samples):
        outcome = "reached" if one.reached else "MISSED"
        print(f"{one.figure:78} {one.value:8.3g}  {one.target:9} {outcome}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two cases, at a third of the size")
    parser.add_argument("--only", default="", help="a regular expression for the cases to run")
    parser.add_argument(
        "--without", default="^$", help="a regular expression for peers to leave out"
    )
    parser.add_argument("--repeats", type=int, default=3, help="the number of rounds")
    parser.add_argument(
        "--disk", default=Path(__file__).parents[2] / ".build", help="a folder on disk"
    )
    parser.add_argument("--tmpfs", default="/dev/shm", help="a folder in memory")
    # These two are for `./run bench hosts`.
    parser.add_argument("--network", help=argparse.SUPPRESS)
    parser.add_argument("--pipes", help=argparse.SUPPRESS)
    parser.add_argument("--adios2-python", help=argparse.SUPPRESS)  # ADIOS2 is installed by ./run.
    parser.add_argument("--manual", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--json", action="store_true", help="print JSON")
    arguments = parser.parse_args()
    cases = (
        network_cases(Path(arguments.pipes))
        if arguments.network
        else all_cases(arguments.quick, arguments.manual)
    )
    names = [name for name in cases if re.search(arguments.only, name)]
    if not names or arguments.repeats < 1:
        parser.error(f"nothing to run; the cases are: {'; '.join(cases)}")
    samples, contenders, failures = Samples(), Contenders(arguments.pipes), []
    for name in names:
        print(f"measuring {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory(
            dir=arguments.tmpfs if "tmpfs" in name else arguments.network or arguments.disk
        ) as folder:
            try:
                cases[name](
                    Case(
                        name,
                        Path(folder),
                        arguments.repeats,
                        arguments.without,
                        contenders,
                        samples,
                    )
                )
                contenders.forget()
            except Exception as error:  # The other cases are still worth their time.
                failures.append(f"{name}: {error}")
                samples.values = defaultdict(
                    list, {k: v for k, v in samples.values.items() if k[0] != name}
                )
                contenders.close()
    contenders.close()
    (print_json if arguments.json else print_text)(samples)
    if failures:
        sys.exit("these failed:\n" + "\n".join(failures))


if __name__ == "__main__":
    main()
