"""Refuses a tree that is small in memory and too large to store, such as `x = [x, x]` 40 times."""

import collections
import math
from collections.abc import Collection
from typing import Any

from .._errors import MisuseError
from .._torch.tensors import is_tensor
from .kinds import CONTAINERS, SCALARS, is_object, values_of
from .records import fields_of, is_record
from .values import DEEPEST

MOST_BYTES = 512 << 20  # As the core's `max_manifest_bytes`.
MOST_TENSORS = 1_000_000  # As its `max_tensors`.
FLOAT_BYTES = 24  # As the core counts one.
COLLECTIONS = (*CONTAINERS, collections.deque, set, frozenset)


def require_few_tensors(count: int) -> None:
    if count > MOST_TENSORS:
        raise MisuseError(f"the count of tensors is above the limit of {MOST_TENSORS}")


def check_tensor_count(leaves: Collection[object]) -> None:
    """The core would notice only after it has been given a million."""
    if len(leaves) > MOST_TENSORS:
        counts = collections.Counter(map(type, leaves))
        samples = dict(zip(map(type, leaves), leaves, strict=True))
        require_few_tensors(sum(counts[kind] for kind in counts if is_tensor(samples[kind])))


def check_size(tree: object, key: str, spelled_out: bool = False) -> None:
    """It looks into each container once. `spelled_out` counts the numbers of ranges and arrays."""
    known: dict[int, tuple[object, tuple[int, int]]] = {}  # Holding a node keeps its `id` its own.

    def least(node: Any, depth: int) -> tuple[int, int]:
        """The bytes of JSON and the tensors that it takes at least."""
        if id(node) not in known:
            known[id(node)] = node, (0, 0)  # The caller refuses a cycle, or too deep a tree.
            if depth <= DEEPEST:
                known[id(node)] = node, measure(node, depth)
        return known[id(node)][1]

    def measure(node: Any, depth: int) -> tuple[int, int]:
        if isinstance(node, COLLECTIONS):
            types = set(map(type, values_of(node)))
            if types <= SCALARS:
                return 1 + len(node) * (FLOAT_BYTES if types == {float} else 2), 0
            sizes, tensors = zip(*[least(one, depth + 1) for one in values_of(node)], strict=True)
            return 1 + len(node) + sum(sizes), sum(tensors)
        if is_tensor(node):
            return (2 * math.prod(getattr(node, "shape", ())), 0) if spelled_out else (0, 1)
        if spelled_out and isinstance(node, range):
            count = len(node[:MOST_BYTES])
            return count * (len(str(count)) - 1), 0
        return least(fields_of(node), depth) if is_record(node) and not is_object(node) else (0, 0)

    size, tensors = least(tree, 0)
    require_few_tensors(tensors)
    if size > MOST_BYTES:
        raise MisuseError(f"{key or 'it'}: its size as JSON is above the limit of {MOST_BYTES}")


class SizeGuard:
    """Checks a tree only if a walk meets a container twice, so that other trees pay nothing."""

    def __init__(self, tree: object, key: str = "") -> None:
        self.tree, self.key = tree, key
        self.met: set[int] = set()
        self.is_checked = False

    def meet(self, container: object) -> None:
        if id(container) in self.met and not self.is_checked:
            check_size(self.tree, self.key)
            self.is_checked = True
        self.met.add(id(container))
