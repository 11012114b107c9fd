"""Keeps the manual's code equal to the programs that the tests run.

A comment before a block of code names its source: a whole file, or the lines from one that has some
text to one that has another, and on until all brackets are closed.

    <!-- from apps/examples/01_ddp.py -->
    <!-- from apps/examples/01_ddp.py: `with sk.` to `ckpt.finish` -->

Without arguments this lists the pages that are out of date. With `refresh` it rewrites them.
"""

import re
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("apps/examples/*.md")]
BLOCK = re.compile(
    r"(?:<!-- from (?P<path>\S+?)(?:: `(?P<first>[^`]+)` to `(?P<last>[^`]+)`)? -->\n)?"
    r"```(?:cpp|c|fortran|python|cmake)\n(?P<code>(?s:.*?))```"
)


def excerpt(path: str, first: str | None, last: str) -> str:
    lines = (ROOT / path).read_text().splitlines(keepends=True)
    if first is None:
        return "".join(lines)
    starts = [number for number, line in enumerate(lines) if first in line]
    if len(starts) != 1:
        sys.exit(f"{path} has {len(starts)} lines with {first!r}, and should have one")
    taken = ""
    for line in lines[starts[0] :]:
        taken += line
        if last in taken and sum(map(taken.count, "([{")) == sum(map(taken.count, ")]}")):
            return textwrap.dedent(taken)
    sys.exit(f"{path} has no end with {last!r} after {first!r}")


def refreshed(page: Path) -> str:
    def fill(block: re.Match[str]) -> str:
        if not block["path"]:
            sys.exit(f"{page} has code that names no source:\n{block['code']}")
        start = block[0][: block.start("code") - block.start()]
        return f"{start}{excerpt(block['path'], block['first'], block['last'])}```"

    return BLOCK.sub(fill, page.read_text())


def main() -> None:
    outdated = [page for page in PAGES if refreshed(page) != page.read_text()]
    if sys.argv[1:] == ["refresh"]:
        for page in outdated:
            page.write_text(refreshed(page))
    elif outdated:
        names = ", ".join(str(page.relative_to(ROOT)) for page in outdated)
        sys.exit(f"the code in {names} is out of date; run ./run docs refresh")


if __name__ == "__main__":
    main()
