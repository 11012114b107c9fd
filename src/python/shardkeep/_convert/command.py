"""What `shardkeep import` and `export` hand to Python. They pass one order, as JSON."""

import contextlib
import json
import os
import socket
import struct
import traceback
from typing import Any

from .. import _core
from .._errors import AbsentError, Error, MisuseError
from .._messages import Escaped, printable, printable_lines, say
from .import_plan import Move
from .import_version import import_version, plan_import
from .output import Output
from .safetensors_write import write_safetensors
from .torch_write import write_torch

Order = dict[str, Any]
Answer = tuple[dict[str, object], str]  # As facts, and in words.


class CommandBar:
    """The progress bar of the command that has started this process. See apps/cli/package.cpp."""

    def __init__(self, descriptor: int) -> None:
        self.socket: socket.socket | None = None
        with contextlib.suppress(OSError):  # A wrapper around Python may have closed it.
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


def run_import(order: Order, bar: CommandBar) -> Answer:
    source, is_dcp = order["source"], order["format"] == "dcp"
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


def run_export(order: Order, bar: CommandBar) -> Answer:
    contents = _core.Contents(order["source"], {"s3": order["s3"]})
    if not order["lowest_rank"]:
        contents.require_equal_replicas(order["component"])
    if order["format"] == "safetensors":
        bar.pause()  # The check speaks before the first byte is written.
        write_safetensors(contents, order, bar.show)
    elif order["format"] == "dcp":
        from .dcp_write import write_dcp  # It takes a second to import.

        output = Output(order["target"], order["force"], is_dcp=True)
        write_dcp(contents, order["component"], output, bar.show)
    else:
        output = Output(order["target"], order["force"], is_dcp=False)
        write_torch(contents, order["component"], output, bar.show)
    return {"exported": order["target"]}, f"exported to {order['target']}"


def main(text: str) -> int:
    for name in ("WORLD_SIZE", "TORCHELASTIC_RUN_ID"):  # A worker may have started this.
        os.environ.pop(name, None)
    os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error")
    order = json.loads(text)
    bar = CommandBar(order["progress"])
    try:
        facts, words = (run_export if order["verb"] == "export" else run_import)(order, bar)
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
