"""A tree as leaves with flat names, and the facts about it that those names lose."""

import collections
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._errors import MisuseError
from .._torch import compound
from .._torch.imported import class_name, is_torch
from .._torch.tensors import is_tensor
from .keys import check_keys
from .kinds import (
    CONTAINERS,
    SCALARS,
    has_string_keys,
    is_object,
    is_plain,
    is_stateful,
    items_of,
    take_apart,
    values_of,
)
from .names import KIND, join
from .records import fields_of, is_record
from .size import SizeGuard
from .values import Above, inside

Classes = dict[str, Any]  # A hint, nested as the tree is.
FACTORIES = (list, dict, set, int, float, str)


@dataclass
class Flat:
    """A leaf is a tensor, an object, or a value: as much as has neither of those in it."""

    guard: SizeGuard
    takes_apart: bool = True  # Or a record, deque or compound tensor stays one leaf.
    leaves: dict[str, Any] = field(default_factory=dict)
    containers: list[tuple[str, Any]] = field(default_factory=list)  # Those above the leaves.
    in_parts: dict[str, Any] = field(default_factory=dict)  # What was taken apart, by path.
    plain: set[int] = field(default_factory=set)  # The `id` of each container that `is_plain`.
    is_value: bool = False  # The whole tree is one.
    stored_as: Callable[[str], str] | None = None  # The tag that a checkpoint has at a path.

    def add_leaf(self, name: str, leaf: object) -> bool:
        if name in self.leaves:
            raise MisuseError(f"two entries have the name {name!r}")
        self.leaves[name] = leaf
        return True

    def add(self, path: str, node: Any, above: Above) -> bool:
        """Returns False for a value, and leaves that to the caller: it may be part of another."""
        if is_tensor(node):
            tag = (
                self.stored_as(path)
                if self.stored_as and hasattr(node, "__tensor_flatten__")
                else ""
            )
            parts = compound.take_apart(node, tag) if self.takes_apart else None
            return self.add_parts(path, node, parts, above) if parts else self.add_leaf(path, node)
        if isinstance(node, CONTAINERS):
            above = inside(above, node, path)
            self.guard.meet(node)
            if is_plain(node):
                self.plain.add(id(node))
                return False
            if is_object(node):  # Such as a dict with a `state_dict`.
                is_more = Flat(self.guard).add(path, list(values_of(node)), above)
                return is_more and self.add_leaf(path, node)
            return self.add_items(path, node, above)
        if isinstance(node, (int, float, str)):
            return False
        if is_object(node):
            return self.add_leaf(path, node)
        tagged = take_apart(node)
        return tagged is not None and self.add_parts(path, node, tagged, above)

    def add_items(self, path: str, container: object, above: Above) -> bool:
        count = len(self.leaves)
        values = [
            (key, item)
            for key, item in items_of(container)
            if type(item) in SCALARS or not self.add(join(path, key), item, above)
        ]
        if len(self.leaves) == count:
            return False
        for key, item in values:
            self.add_leaf(join(path, key), item)
        self.containers.append((path, container))
        return True

    def add_parts(self, path: str, node: object, parts: tuple[str, object], above: Above) -> bool:
        self.guard.meet(node)
        flat = self if self.takes_apart else Flat(self.guard)
        if not flat.add(join(path, f".{parts[0]}"), parts[1], inside(above, node, path)):
            return False
        flat.in_parts[path] = node
        return self.takes_apart or self.add_leaf(path, node)

    def check_keys(self) -> None:
        for path, one in self.containers:
            if isinstance(one, Mapping):
                check_keys(path, one)

    def markers(self) -> dict[str, str]:
        return {join(path, KIND): kind for path, one in self.containers if (kind := marker_of(one))}

    def keys(self) -> dict[str, list[str]]:
        """Of each dict, in order."""
        dicts = sorted(self.containers, key=lambda pair: pair[0])
        return {path: list(map(str, one)) for path, one in dicts if isinstance(one, Mapping)}

    def unusual_keys(self) -> dict[str, list[str]]:
        """Those that the flat names do not tell."""
        markers = self.markers()
        return {
            path: keys
            for path, keys in self.keys().items()
            if has_slashes(keys)
            or keys != sorted(keys, key=int if join(path, KIND) in markers else None)
        }


def flatten(
    tree: Any,
    path: str = "",
    above: Above = (),
    takes_apart: bool = True,
    stored_as: Callable[[str], str] | None = None,
) -> Flat:
    """The path of a whole component is "". One that is a dict has a leaf for each of its keys."""
    flat = Flat(SizeGuard(tree, path), takes_apart, stored_as=stored_as)
    flat.is_value = not (
        flat.add_leaf(path, tree) if is_object(tree) else flat.add(path, tree, above)
    )
    if flat.is_value and not path and has_string_keys(tree):
        are_plain = {str}.issuperset(map(type, tree))
        flat.leaves = dict(tree) if are_plain else {str(key): item for key, item in tree.items()}
        flat.containers.append((path, tree))
    elif flat.is_value:
        flat.add_leaf(path, tree)
    if flat.containers and "" in flat.leaves:
        raise MisuseError("a key is empty")
    return flat


def is_value(tree: object) -> bool:
    """Whether it has no tensor and no object in it."""
    return type(tree) in SCALARS or not Flat(SizeGuard(tree), takes_apart=False).add("", tree, ())


def marker_of(container: object) -> str | None:
    if not isinstance(container, Mapping):
        return "list" if isinstance(container, list) else "tuple"
    return "int keys" if container and all(type(key) is int for key in container) else None


def has_slashes(keys: Any) -> bool:
    try:
        return "/" in "".join(keys)
    except TypeError:
        return "/" in "".join(map(str, keys))


def classes_of(tree: Any) -> Classes:
    """Empty if there is nothing to say.

    An object may not have made a part yet, so its live contents cannot always tell the classes.
    """
    if isinstance(tree, (int, float, str)):
        return {}
    if is_object(tree):  # A restore cannot make one.
        is_needed = is_stateful(tree) and not isinstance(tree, CONTAINERS)
        return {"object": type(tree).__name__} if is_needed else {}
    if is_torch(tree, "Tensor"):
        if is_torch(tree, "nn", "Parameter"):
            return {"parameter": tree.requires_grad}
        return {"gradient": True} if tree.requires_grad else {}
    if not isinstance(tree, (*CONTAINERS, collections.deque)):
        return classes_of(fields_of(tree)) if is_record(tree) else {}
    classes: Classes = {}
    if isinstance(tree, collections.OrderedDict):
        classes["ordered"] = True
    elif isinstance(tree, collections.defaultdict) and tree.default_factory in FACTORIES:
        classes["default"] = tree.default_factory.__name__
    elif isinstance(tree, tuple) and hasattr(tree, "_make"):
        classes["named"] = class_name(tree)
    key_types = set(map(type, tree)) if isinstance(tree, Mapping) else {str}
    if key_types not in ({str}, {int}, set()) and (has_string_keys(tree) or not is_value(tree)):
        classes["keys"] = list(tree)
    if is_plain(tree):
        return classes
    inner = {str(key): classes_of(item) for key, item in items_of(tree)}
    first = next(iter(inner.values()))
    if all(one == first for one in inner.values()):
        return classes | ({"all": first} if first else {})
    return classes | {"each": {key: one for key, one in inner.items() if one}}
