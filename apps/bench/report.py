"""Prints what has been measured, and which targets it reaches."""

import json
import statistics
import sys
from collections import defaultdict
from dataclasses import asdict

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


def report(samples: Samples, as_json: bool, failures: list[str]) -> None:
    (print_json if as_json else print_text)(samples)
    if failures:
        sys.exit("these failed:\n" + "\n".join(failures))
