"""What `shardkeep import` and `export` hand to Python. They pass one order, as JSON."""

import contextlib
import json
import os
import socket
import struct
import traceback
from typing import Any

from .._errors import AbsentError, Error, MisuseError
from .._messages import Escaped, printable, printable_lines, say
from .import_plan import Move
from .import_version import import_version, plan_import
from .torch_export import export_torch


class CommandBar:
    """The progress bar of the command that has started this process. See apps/cli/package.cpp."""

    def __init__(self, descriptor: int | None) -> None:
        # An older command gives no descriptor, and a wrapper around Python may have closed it.
        self.socket: socket.socket | None = None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                self.socket = socket.socket(fileno=descriptor)
                self.socket.set_inheritable(False)

    def show(self, done_bytes: int, total_bytes: int) -> None:
        if self.socket:
            self.socket.send(struct.pack("qq", done_bytes, total_bytes))

    def pause(self) -> None:
        """Makes way for text, until the next `show`."""
        if self.socket:
            self.show(0, -1)
            self.socket.recv(1)


def line_of(move: Move) -> str:
    return printable(f"{move.source} -> {move.target}" + (f": {move.note}" if move.note else ""))


def run_import(order: dict[str, Any], bar: CommandBar) -> tuple[dict[str, Any], str]:
    """The answer, as facts and in words."""
    source, is_dcp = order["source"], order["verb"] == "import dcp"
    plan = plan_import(source, is_dcp, order["mapping"], order["trust"], bar.show)
    if order["dry_run"]:
        rows = [dict(zip(("from", "to", "note"), move, strict=True)) for move in plan.moves]
        return {"mapping": rows}, Escaped("\n".join(map(line_of, plan.moves)))
    bar.pause()
    for move in plan.moves:
        if move.note:
            say(line_of(move))
    version = import_version(plan, source, order["target"])
    return {"version": version}, f"imported as version {version}"


def main(text: str) -> int:
    for name in ("WORLD_SIZE", "TORCHELASTIC_RUN_ID"):  # A worker may have started this.
        os.environ.pop(name, None)
    order = json.loads(text)
    source, target = order["source"], order["target"]
    bar = CommandBar(order.get("progress"))
    try:
        if order["verb"] in ("export", "export dcp"):
            export = export_torch
            if order["verb"] == "export dcp":
                from .dcp_export import export_dcp as export  # It takes a second to import.
            export(source, target, order["component"], order["force"], order["s3"], bar.show)
            facts: dict[str, Any] = {"exported": target}
            words = f"exported to {target}"
        else:
            facts, words = run_import(order, bar)
    except (Error, OSError) as error:
        bar.pause()
        say(printable_lines(str(error)))
        return 3 if isinstance(error, AbsentError) else 2 if isinstance(error, MisuseError) else 1
    except Exception:  # PyTorch's messages quote the file too.
        bar.pause()
        say(printable_lines(traceback.format_exc().rstrip()))
        return 1
    bar.pause()
    print(json.dumps(facts) if order["json"] else printable(words))
    return 0
