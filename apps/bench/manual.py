"""Puts what one run has measured, on one host and on shared file systems, into the manual."""

import re
import sys
from pathlib import Path

import pictures
from samples import Samples
from tables import Table, all_tables

DOCS = Path(__file__).parents[2] / "docs"


def markdown(table: Table) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in table]
    return "".join([lines[0], "|---" * len(table[0]) + "|\n", *lines[1:]])


def main() -> None:
    first, *others = map(Path, sys.argv[1:])
    one_host, shared = Samples.read(first), Samples.read(*others)
    tables = all_tables(one_host, shared)
    for page in (DOCS / "benchmark.md", DOCS / "performance.md"):
        page.write_text(
            re.sub(
                r"(<!-- table (\w+) -->\n\n)(?:\|.*\n)*",
                lambda found: found[1] + markdown(tables[found[2]]),
                page.read_text(),
            )
        )
    pictures.draw_headlines(one_host, shared, DOCS / "pictures/headlines.svg")
    pictures.draw_peers(one_host, DOCS / "pictures/peers.svg")
    pictures.draw_useful_time(shared, DOCS / "pictures/useful-time.svg")


if __name__ == "__main__":
    main()
