"""Refuses the `state_dict()` of an optimizer or a scheduler that is older than the step."""

from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping
from typing import Any

from .._errors import MisuseError
from .._placement import PerRank
from .._tree.kinds import is_container, is_object, items_of
from .._tree.names import join
from .._tree.records import fields_of, is_record

DEEPEST, LONGEST = 4, 1000


def computes_items(tree: object) -> bool:
    return isinstance(tree, Mapping) and type(tree).items not in (dict.items, OrderedDict.items)


def snapshots_in(
    tree: Any, path: str, is_idle: bool = False, depth: int = 0
) -> Iterator[tuple[str, str, object]]:
    """Each as its path, what it is of, and a part that every call of `state_dict` makes anew."""
    tree = tree.value if isinstance(tree, PerRank) else tree
    tree = fields_of(tree) if is_record(tree) and not is_object(tree) else tree
    if not is_container(tree) and not isinstance(tree, deque):
        return
    if is_idle and computes_items(tree):  # A step that does not save runs no code of the state.
        return
    keys = tree if isinstance(tree, Mapping) and path else ()
    if "param_groups" in keys and "state" in keys:
        yield path, "optimizer", tree["param_groups"]
    elif "last_epoch" in keys and "_last_lr" in keys:
        yield path, "scheduler", tree
    elif depth < DEEPEST and len(tree) <= LONGEST:
        for key, item in items_of(tree):
            yield from snapshots_in(item, join(path, key), is_idle, depth + 1)


class Snapshots:
    """Those that one Checkpointer has been given, each with the step at which it was first."""

    def __init__(self) -> None:
        self.seen: dict[int, tuple[object, int]] = {}  # By `id`.
        self.has_stepped = False

    def note(
        self, state: object, step: int, is_idle: bool = False
    ) -> list[tuple[str, str, object]]:
        found = list(snapshots_in(state, "", is_idle))
        self.seen = {id(part): self.seen.get(id(part), (part, step)) for *_, part in found}
        return found

    def note_step(self, state: object, step: int) -> None:
        """The first is enough for the first save to know, and later steps then cost nothing."""
        if not self.has_stepped:
            self.has_stepped = True
            self.note(state, step, is_idle=True)

    def require_fresh(self, state: object, step: int) -> None:
        for path, kind, part in self.note(state, step):
            if (first := self.seen[id(part)][1]) != step:
                raise MisuseError(
                    f"{path}: this state_dict() has been in the state since step {first}, and does "
                    f"not follow its {kind}; put the {kind} itself into the state, or call "
                    "state_dict() anew for each save"
                )
