"""The cases for two test hosts that share a file system. They run on the first host."""

from functools import partial
from pathlib import Path

from case import Case, Cases, Shapes, clear
from cases import gpt2
from local import local_tier

MOOSEFS, GLUSTERFS = "rows, MooseFS", "rows, GlusterFS"
CASE_OF = {"moosefs": MOOSEFS, "glusterfs": GLUSTERFS}


def save_and_restore_cold(case: Case, shapes: Shapes, store: Path) -> None:
    names = ["shardkeep", "shardkeep direct", "bare", "bare direct", "DCP", "DCP tuned"]
    case.warm_up(names, "save", shapes)
    for who in case.turns(names):
        case.note("save", who, case.ask(who, "save", shapes))
        if who not in ("DCP tuned", "shardkeep direct"):  # They differ only in saving.
            case.note("cold restore", who, case.restore_cold(who, shapes, store))
        clear(case.folder / who, who)


def network_cases(file_system: str, store: Path, quick: bool) -> Cases:
    """`store` is the folder in which the file server keeps its bytes."""
    shapes = gpt2() * (1 if quick else 3)
    cases: Cases = {
        CASE_OF[file_system]: partial(save_and_restore_cold, shapes=shapes, store=store)
    }
    if file_system == "moosefs":  # Only its client counts the calls that it gets.
        cases["local tier"] = partial(local_tier, shapes=shapes, store=store)
    return cases
