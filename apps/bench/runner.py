"""Chooses cases by the command line, and runs them."""

import argparse
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from case import Case, Cases
from contenders import Contenders
from report import report
from samples import Samples


def common_parser(prog: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=prog, description=description)
    parser.add_argument("--only", default="", help="a regular expression for the cases to run")
    parser.add_argument(
        "--without", default="^$", help="a regular expression for peers to leave out"
    )
    parser.add_argument("--repeats", type=int, default=3, help="the number of rounds")
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def chosen(cases: Cases, parser: argparse.ArgumentParser) -> Cases:
    """Those that the command line asks for. It is an error if there are none."""
    arguments = parser.parse_args()
    found = {name: case for name, case in cases.items() if re.search(arguments.only, name)}
    if not found or arguments.repeats < 1:
        parser.error(f"nothing to run; the cases are: {'; '.join(cases)}")
    return found


def measure(cases: Cases, contenders: Contenders, arguments: argparse.Namespace) -> None:
    samples, failures = Samples(), []
    for name, perform in cases.items():
        print(f"measuring {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory(
            dir=arguments.tmpfs if "tmpfs" in name else arguments.disk
        ) as folder:
            rounds, without = arguments.repeats, arguments.without
            try:
                perform(Case(name, Path(folder), rounds, without, contenders, samples))
                contenders.forget()
            except Exception as error:  # The other cases are still worth their time.
                failures.append(f"{name}: {error}")
                samples.values = defaultdict(
                    list, {k: v for k, v in samples.values.items() if k[0] != name}
                )
                contenders.close()
    contenders.close()
    report(samples, arguments.json, failures)
