"""Optimizer state that only a weight's owner has.

In another layout nothing tells which rank the optimizer will choose, so all get the state. A copy
that has not changed since then is stale, and at a save yields to one that has.
"""

import weakref

from .._torch.imported import is_torch
from .._torch.tensors import fingerprint, is_tensor, local_elements
from .._torch.types import Optimizer, Tensor
from .._tree.flatten import flatten

# As `Slot.precedence`.
OWN, INHERITED, ABSENT = 0, -1, -2
MARKS: "weakref.WeakKeyDictionary[Optimizer, dict[int, object]]" = weakref.WeakKeyDictionary()


def mark_of(state: object) -> object:
    return {
        name: repr(leaf) if (local := local_elements(leaf)) is None else int(fingerprint(local))
        for name, leaf in flatten(state, "state").leaves.items()
    }


def note_inherited(optimizer: Optimizer, parameters: list[Tensor]) -> None:
    if is_torch(optimizer, "optim", "Optimizer"):
        states = optimizer.state if parameters else {}
        MARKS[optimizer] = {id(one): mark_of(states[one]) for one in parameters if one in states}


def is_builtin(optimizer: Optimizer) -> bool:
    """PyTorch's own update every parameter that they are given."""
    return type(optimizer).__module__.startswith("torch.optim.")


def inherited_tensors(optimizer: Optimizer) -> list[Tensor]:
    states = optimizer.state if MARKS.get(optimizer) else {}
    stale = [
        state for one, state in states.items() if precedence_of(optimizer, one, state) == INHERITED
    ]
    return [leaf for leaf in flatten(stale, "state").leaves.values() if is_tensor(leaf)]


def precedence_of(optimizer: Optimizer, parameter: Tensor, state: object) -> int:
    if not state:
        return ABSENT
    marks = MARKS.get(optimizer, {}) if is_torch(optimizer, "optim", "Optimizer") else {}
    if id(parameter) in marks and marks[id(parameter)] == mark_of(optimizer.state[parameter]):
        return INHERITED
    marks.pop(id(parameter), None)
    return OWN
