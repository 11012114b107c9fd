"""Saves contents that belong to an object, with the hints that a restore needs to rebuild them."""

from typing import Any

import numpy as np

from .._placement import PerRank
from .._torch.compound import is_unplaced
from .._torch.dtensor import describe_layout
from .._torch.imported import is_dtensor
from .._torch.tensors import is_tensor
from .._tree.classes import describe_classes
from .._tree.flatten import Leaves
from .._tree.kinds import is_object
from .._tree.names import join
from .._tree.values import encode
from .scope import Scope


def scope_of(scope: Scope, name: str, leaves: Leaves) -> Scope:
    """The local tensor of a DTensor that has no boxes is each rank's own."""
    own = not scope.holder and any(
        is_unplaced(value) and name.startswith(join(path, ""))
        for path, value in leaves.compounds.items()
    )
    return scope.held_by(PerRank(None)) if own else scope


def declare_leaf(scope: Scope, name: str, leaf: Any) -> None:
    if is_object(leaf):
        scope.visit(scope, name, leaf, None)
    elif is_tensor(leaf):
        scope.tensor(name, leaf)
    else:
        scope.entries.value(scope.slot(name), encode(leaf, name or "it"), None)


def give_layout(scope: Scope, name: str, tensor: Any) -> None:
    """So that a restore can make the DTensor."""
    scope.held_by(None).give_hint("layout", name, describe_layout(tensor))


def save_contents(scope: Scope, path: str, contents: Any) -> None:
    leaves = Leaves().add(path, contents, scope.above)
    for name, kind in leaves.kinds.items():
        scope.marker(name, kind)
    for name, leaf in leaves.by_name.items():
        declare_leaf(scope_of(scope, name, leaves), name, leaf)
        if is_dtensor(leaf):
            give_layout(scope, name, leaf)
        elif isinstance(leaf, np.ndarray):
            scope.give_hint("array", name, True)
    scope.give_hint("keys", path, leaves.unusual_keys())
    if classes := describe_classes(contents):
        scope.give_hint("classes", path, classes)
