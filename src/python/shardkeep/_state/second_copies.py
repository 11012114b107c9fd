"""What becomes of the new tensors that an object is given beside those that it has."""

import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

from .._messages import warn
from .._placement import Shard
from .._torch.private import revision
from .._torch.spans import Spans
from .._torch.subclasses import local_values
from .._torch.tensors import copy_elements, local_elements, memory_of
from .._torch.types import Tensor
from .._tree.compare import is_same_leaf
from .loads import Loads
from .reachable import places_in
from .tensors import fingerprints
from .trained import is_trained


class SecondCopy(NamedTuple):
    name: str
    live: Tensor
    stored: Tensor


def elements(tensor: Tensor) -> Tensor:
    local: Tensor = local_elements(tensor)
    return local if isinstance(local, np.ndarray) else local.detach()


def marks_of(copies: list[SecondCopy]) -> list[tuple[int, int]]:
    """Each changes when its live tensor is written to."""
    live = [elements(copy.live) for copy in copies]
    counts = [
        0 if isinstance(one, np.ndarray) or one.is_inference() else revision(one) for one in live
    ]
    return list(zip(counts, fingerprints(live), strict=True))


def strides_of(tensor: Tensor) -> object:
    local = elements(tensor)
    return local.strides if isinstance(local, np.ndarray) else local.stride()


class SecondCopies:
    """Make it before the object loads, and call `settle` afterwards."""

    def __init__(self, owner: object, copies: list[SecondCopy]) -> None:
        self.owner, self.copies = owner, copies
        self.marks = marks_of(copies)

    def settle(self, now: dict[str, object], loads: Loads, has_others: bool) -> None:
        """`now` has its leaves. With `has_others`, it has passed some tensors on."""
        held = {memory_of(local_elements(leaf)) for leaf in now.values()}
        kept, stayed, marks = [], [], []
        for copy, mark in zip(self.copies, self.marks, strict=True):
            if memory_of(elements(copy.live)) not in held:
                kept += [copy] * (memory_of(elements(copy.stored)) in held)
            else:
                stayed.append(copy)
                marks.append(mark)
        declined = list(itertools.compress(stayed, map(operator.eq, marks, marks_of(stayed))))
        self.move_back([one for one in kept if not loads.is_shared(memory_of(elements(one.live)))])
        # An object that takes none of its tensors counts on loading in place, as DCP does it.
        in_place = len(declined) == len(self.copies) and not has_others
        names = []
        for copy in declined:
            if not isinstance(copy.live, Shard) and not is_same_leaf(copy.live, copy.stored):
                names.append(copy.name)
            if in_place or isinstance(copy.live, Shard):
                copy_elements(copy.live, copy.stored)
        if names:
            warn(
                f"{type(self.owner).__name__}.load_state_dict did not take {', '.join(names[:8])}, "
                + ("so they were loaded in place" if in_place else "which keep their old values")
            )

    def move_back(self, kept: list[SecondCopy]) -> None:
        """The program, an optimizer or a captured graph may refer to the tensors that it had."""
        places: dict[object, list[tuple[object, Any, Tensor]]] = {}
        for container, key, value in places_in(self.owner) if kept else ():
            if (local := local_elements(value)) is not None:
                places.setdefault(memory_of(local), []).append((container, key, value))
        views = Spans()  # What it has made of the new tensors would not move with them.
        for memory in places.keys() - {memory_of(elements(copy.stored)) for copy in kept}:
            views.add(places[memory][0][2])
        for copy in kept:
            live, stored = elements(copy.live), elements(copy.stored)
            has_use = views.overlaps(live) or views.overlaps(stored)
            has_use |= strides_of(live) != strides_of(stored)
            if has_use and not is_trained(copy.live):
                continue
            found = places.get(memory_of(stored), [])
            copy_elements(copy.live, copy.stored)
            for container, key, value in [*found, (None, None, copy.stored)]:
                is_itself = is_trained(copy.live) or isinstance(value, np.ndarray)
                if is_itself and isinstance(container, dict | list):
                    container[key] = copy.live
                elif not isinstance(elements(value), np.ndarray):
                    local_values(getattr(value, "local", value)).data = live
