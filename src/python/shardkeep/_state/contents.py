"""Saves contents that a restore rebuilds from what is stored, with the hints that it needs."""

import zlib
from collections.abc import Callable, Container, Mapping
from dataclasses import replace

import numpy as np

from .._core import Slot
from .._placement import PerRank
from .._torch.imported import is_dtensor
from .._torch.tensors import is_tensor
from .._tree.flatten import Flat, classes_of, flatten, has_slashes
from .._tree.kinds import is_object
from .._tree.names import first_key, hint_name, join, paths_to
from .._tree.size import check_tensor_count
from .._tree.values import are_json
from .forms import give_form, give_layout
from .inherited import INHERITED
from .scope import Scope


def scope_of(scope: Scope, name: str, flat: Flat) -> Scope:
    """The local tensor of a DTensor that has no boxes is each rank's own."""
    for path in paths_to(name) if flat.in_parts and not scope.holder else ():
        if is_dtensor(flat.in_parts.get(path)):
            is_own = first_key(name, path) == ".dtensor"
            return scope.held_by(PerRank(None)) if is_own else replace(scope, may_differ=True)
    return scope


def declare_lengths(scope: Scope, flat: Flat) -> None:
    """A list of tensors gets its stored length, so the ranks must agree on that."""
    lists = [(path, one) for path, one in flat.containers if not isinstance(one, Mapping)]
    lists += [(path, ()) for path, one in flat.leaves.items() if type(one) is list and not one]
    for path, items in lists:
        if not any(map(is_object, items)):
            slot = Slot(hint_name("length", path, ""))
            slot.precedence = scope.precedence
            scope.entries.value(slot, len(items), None)


def save_leaves(
    scope: Scope,
    flat: Flat,
    save: Callable[[Scope, str, object], None],
    inherited: Container[str] = (),
) -> None:
    flat.check_keys()
    if flat.is_value and flat.containers and not scope.holder and are_json(flat.leaves.values()):
        return scope.entries.values(flat.leaves)
    check_tensor_count(flat.leaves.values())
    for name, marker in flat.markers().items():
        scope.marker(scope.entries.slot(name), marker)
    if not scope.holder and not scope.buffer:
        declare_lengths(scope, flat)
    for name, leaf in flat.leaves.items():
        chosen = replace(scope, precedence=INHERITED) if name in inherited else scope
        save(scope_of(chosen, name, flat), name, leaf)


def save_leaf(scope: Scope, name: str, leaf: object) -> None:
    if is_tensor(leaf):
        scope.tensor(name, leaf)
    elif is_object(leaf):
        scope.save(scope, name, leaf)
    else:
        scope.value(name, leaf)


def give_hints(scope: Scope, path: str, tree: object, flat: Flat) -> None:
    """Only those that say something."""
    for name, leaf in () if flat.is_value else flat.leaves.items():
        if is_dtensor(leaf):
            give_layout(scope, name, leaf)
        elif isinstance(leaf, np.ndarray):
            scope.give_hint("array", name, True)
        if is_tensor(leaf):
            give_form(scope, name, leaf)
    for name, whole in flat.in_parts.items():
        if is_dtensor(whole):
            give_layout(scope, name, whole)
    for topic, hint in (("keys", keys := flat.unusual_keys()), ("classes", classes_of(tree))):
        if hint:
            scope.give_hint(topic, path, hint)
    # Those two are the lowest rank's, and each stage of a pipeline has keys of its own.
    slashed = {at: some for at, some in keys.items() if has_slashes(some)}
    if slashed and not scope.holder and not flat.is_value:
        scope.give_hint("keys", join(path, f"#{zlib.crc32(repr(slashed).encode())}"), slashed)


def save_contents(scope: Scope, path: str, contents: object) -> None:
    flat = flatten(contents, path, scope.above)
    inherited = scope.members.inherited_in(flat)
    save_leaves(scope, flat, save_leaf, inherited)
    if inherited:
        scope.give_hint("inherited", path, True)
    give_hints(scope, path, contents, flat)
    scope.give_hint("keys", path, {})  # Even so, it tells these contents from an import's.
