"""What `shardkeep import` and `export` hand to Python. They pass one order, as JSON."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator

from ._errors import AbsentError, Error, MisuseError
from ._torch_export import export_torch
from ._torch_import import import_version, read_dcp, read_torch


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Like the CLI's own, it is drawn only on a terminal, and erased at the end."""
    shown = -1

    def show(fraction: float) -> None:
        nonlocal shown
        if sys.stderr.isatty() and (percent := min(int(100 * fraction), 100)) != shown:
            shown = percent
            print(
                f"\r{label} [{'=' * (percent * 2 // 5):40}] {percent}%",
                end="",
                file=sys.stderr,
                flush=True,
            )

    try:
        yield show
    finally:
        if shown >= 0:
            print("\r\033[K", end="", file=sys.stderr, flush=True)


def main(text: str) -> int:
    for name in ("WORLD_SIZE", "TORCHELASTIC_RUN_ID"):  # A worker may have started this.
        os.environ.pop(name, None)
    order = json.loads(text)
    source, target = order["source"], order["target"]
    try:
        if order["verb"] in ("export", "export dcp"):
            export = export_torch
            if order["verb"] == "export dcp":
                from ._dcp_export import export_dcp as export  # It takes a second to import.
            with progress_bar("exporting") as show:
                export(source, target, order["component"], order["force"], order["s3"], show)
            facts, words = {"exported": target}, f"exported to {target}"
        else:
            with progress_bar("importing") as show:
                version = import_version(
                    read_dcp if order["verb"] == "import dcp" else read_torch, source, target, show
                )
            facts, words = {"version": version}, f"imported as version {version}"
    except (Error, OSError) as error:
        print(f"shardkeep: {error}", file=sys.stderr)
        return 3 if isinstance(error, AbsentError) else 2 if isinstance(error, MisuseError) else 1
    print(json.dumps(facts) if order["json"] else words)
    return 0
