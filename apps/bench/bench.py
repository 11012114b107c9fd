"""Measures shardkeep and its peers in turn, and prints medians, ranges and the rounds' ratios."""

import argparse
from pathlib import Path

from cases import all_cases
from contenders import Contenders
from network import network_cases
from runner import chosen, common_parser, measure


def main() -> None:
    parser = common_parser("./run bench", __doc__)
    parser.add_argument("--quick", action="store_true", help="two cases, at a third of the size")
    parser.add_argument(
        "--disk", default=Path(__file__).parents[2] / ".build", help="a folder on disk"
    )
    parser.add_argument("--tmpfs", default="/dev/shm", help="a folder in memory")
    # These two are for `./run bench hosts`.
    parser.add_argument("--file-system", help=argparse.SUPPRESS)
    parser.add_argument("--pipes", help=argparse.SUPPRESS)
    parser.add_argument("--adios2-python", help=argparse.SUPPRESS)  # ADIOS2 is installed by ./run.
    parser.add_argument("--manual", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    cases = (
        network_cases(arguments.file_system, Path(arguments.pipes), arguments.quick)
        if arguments.file_system
        else all_cases(arguments.quick, arguments.manual)
    )
    measure(chosen(cases, parser), Contenders(arguments.pipes), arguments)


if __name__ == "__main__":
    main()
