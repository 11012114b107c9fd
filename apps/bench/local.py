"""The local tier, beside background saves, plain copies, and restores from the run folder."""

import shutil
from pathlib import Path

from case import Case, Shapes, clear
from contenders import Figures

LOCAL = "shardkeep local"


def local_tier(case: Case, shapes: Shapes, store: Path | None = None) -> None:
    """With two hosts, a job of one rank is on the first, and so has lost the second's memory."""

    def local(task: str, ranks: int = 2) -> Figures:
        order = {"dir": f"/dev/shm/{case.folder.name}-", "task": task}
        path = case.folder / LOCAL
        return case.contenders.ask(
            LOCAL, ranks, task="local", path=path, shapes=shapes, layout="rows", local=order
        )

    case.contenders.close()  # What an earlier case has left would hide growth.
    try:
        case.note("memory", LOCAL, local("start"))
        case.warm_up(["shardkeep", "memcpy"], "stall", shapes)
        local("send")
        for who in case.turns([LOCAL, "shardkeep", "memcpy", "bare send"]):
            if who == LOCAL:
                figures = local("save")
                case.note("stall", who, {"": figures.pop("stall")})
                case.note("sealed", who, figures)
                case.note("calls", who, local("count calls"))
            elif who == "bare send":
                case.note("send", who, local("send"))
            else:
                case.note("stall", who, case.ask(who, "stall", shapes))
                clear(case.folder / who, who)
        case.contenders.forget()

        shutil.rmtree(case.folder / "shardkeep")
        for who in ("shardkeep", "DCP"):
            case.ask(who, "save", shapes)
        local("copy and hash")
        for ranks, what in ((2, "restore"), (1, "restore on one host")):
            case.contenders.forget()
            for who in case.turns([LOCAL, "shardkeep", "DCP", *["memcpy"] * (ranks - 1)]):
                if who == "memcpy":
                    case.note(what, who, local("copy and hash"))
                elif who == LOCAL:
                    case.note(what, who, {"": local("restore", ranks)[""]})
                else:
                    case.note(what, who, {"": case.restore_cold(who, shapes, store, ranks)[""]})
    finally:
        case.contenders.close()
        local("remove")
