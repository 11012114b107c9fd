"""Saves contents that a restore rebuilds from what is stored, with the hints that it needs."""

from collections.abc import Callable

import numpy as np

from .._placement import PerRank
from .._torch.compound import is_unplaced
from .._torch.dtensor import describe_layout
from .._torch.imported import is_dtensor
from .._torch.tensors import is_tensor
from .._torch.types import DTensor
from .._tree.flatten import Flat, classes_of, flatten
from .._tree.kinds import is_object
from .._tree.names import paths_to
from .._tree.size import check_tensor_count
from .._tree.values import are_json
from .scope import Scope


def scope_of(scope: Scope, name: str, flat: Flat) -> Scope:
    """The local tensor of a DTensor that has no boxes is each rank's own."""
    may_be_own = flat.in_parts and not scope.holder
    is_own = may_be_own and any(is_unplaced(flat.in_parts.get(path)) for path in paths_to(name))
    return scope.held_by(PerRank(None)) if is_own else scope


def save_leaves(scope: Scope, flat: Flat, save: Callable[[Scope, str, object], None]) -> None:
    flat.check_keys()
    if flat.is_value and flat.containers and not scope.holder and are_json(flat.leaves.values()):
        return scope.entries.values(flat.leaves)
    check_tensor_count(flat.leaves.values())
    for name, marker in flat.markers().items():
        scope.marker(scope.entries.slot(name), marker)
    for name, leaf in flat.leaves.items():
        save(scope_of(scope, name, flat), name, leaf)


def save_leaf(scope: Scope, name: str, leaf: object) -> None:
    if is_tensor(leaf):
        scope.tensor(name, leaf)
    elif is_object(leaf):
        scope.save(scope, name, leaf)
    else:
        scope.value(name, leaf)


def give_layout(scope: Scope, name: str, tensor: DTensor) -> None:
    """So that a restore can make the DTensor."""
    scope.held_by(None).give_hint("layout", name, describe_layout(tensor))


def give_hints(scope: Scope, path: str, tree: object, flat: Flat) -> None:
    """Only those that say something."""
    for name, leaf in () if flat.is_value else flat.leaves.items():
        if is_dtensor(leaf):
            give_layout(scope, name, leaf)
        elif isinstance(leaf, np.ndarray):
            scope.give_hint("array", name, True)
    for topic, hint in (("keys", flat.unusual_keys()), ("classes", classes_of(tree))):
        if hint:
            scope.give_hint(topic, path, hint)


def save_contents(scope: Scope, path: str, contents: object) -> None:
    flat = flatten(contents, path, scope.above)
    save_leaves(scope, flat, save_leaf)
    give_hints(scope, path, contents, flat)
    scope.give_hint("keys", path, {})  # Even so, it tells these contents from an import's.
