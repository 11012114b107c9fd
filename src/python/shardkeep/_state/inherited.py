"""Optimizer state that only a weight's owner has.

In another layout nothing tells which rank the optimizer will choose, so all get the state. A copy
that has not changed since then is stale, and at a save yields to one that has.
"""

import weakref

from .._torch.imported import is_torch
from .._torch.tensors import is_tensor, local_elements
from .._torch.types import Optimizer, Tensor
from .._tree.flatten import flatten
from .tensors import fingerprints

# As `Slot.precedence`.
OWN, INHERITED, ABSENT = 0, -1, -2
MARKS: "weakref.WeakKeyDictionary[Optimizer, dict[int, object]]" = weakref.WeakKeyDictionary()


def marks_of(optimizer: Optimizer, parameters: list[Tensor]) -> dict[int, object]:
    """By `id`, for those that have a state."""
    leaves = {
        id(one): flatten(optimizer.state[one], "state").leaves
        for one in parameters
        if one in optimizer.state
    }
    tensors = {
        id(leaf): local
        for some in leaves.values()
        for leaf in some.values()
        if (local := local_elements(leaf)) is not None
    }
    prints = dict(zip(tensors, fingerprints(list(tensors.values())), strict=True))
    return {
        key: {
            name: prints[id(leaf)] if id(leaf) in prints else repr(leaf)
            for name, leaf in some.items()
        }
        for key, some in leaves.items()
    }


def note_inherited(optimizer: Optimizer, parameters: list[Tensor]) -> None:
    if is_torch(optimizer, "optim", "Optimizer"):
        MARKS[optimizer] = marks_of(optimizer, parameters)


def is_builtin(optimizer: Optimizer) -> bool:
    """PyTorch's own update every parameter that they are given."""
    return type(optimizer).__module__.startswith("torch.optim.")


def still_inherited(optimizer: Optimizer) -> list[Tensor]:
    """The parameters whose states are as the restore has left them."""
    if not is_torch(optimizer, "optim", "Optimizer") or not (marks := MARKS.get(optimizer)):
        return []
    now = marks_of(optimizer, [one for one in optimizer.state if id(one) in marks])
    MARKS[optimizer] = marks = {key: mark for key, mark in marks.items() if now.get(key) == mark}
    return [one for one, state in optimizer.state.items() if id(one) in marks and state]


def inherited_tensors(optimizer: Optimizer) -> list[Tensor]:
    stale = [optimizer.state[one] for one in still_inherited(optimizer)]
    return [leaf for leaf in flatten(stale, "state").leaves.values() if is_tensor(leaf)]
