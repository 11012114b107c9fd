"""Contents that belong to an object. A restore follows what is stored, and the object decides.

Tensors that the object has already are filled in place, and room is made for the others.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ._compound import is_unplaced
from ._detour import Detour
from ._imported import is_dtensor, is_torch
from ._kinds import is_object
from ._leaves import Leaves, assemble
from ._likeness import like, with_int_keys
from ._nesting import HINTS, ITSELF, KIND, join, nest
from ._placement import PerRank, Shard, describe_layout, find_layout
from ._scope import Scope
from ._tensors import dtype_name, empty, is_dense, is_tensor
from ._values import decode, encode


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
            scope.held_by(None).give_hint("array", name, True)
    keys = leaves.unusual_keys()
    scope.held_by(None).give_hint("keys", path, keys)
    if scope.holder and any("/" in key for some in keys.values() for key in some):
        scope.give_hint("keys", path, keys)


def new_dtensor(dtype: str, shape: list[int], mesh: Any, placements: list[Any]) -> Any:
    from torch.distributed import tensor

    kind = getattr(sys.modules["torch"], dtype)
    return tensor.empty(shape, dtype=kind, device_mesh=mesh, placements=placements)


def is_trained(value: Any) -> bool:
    """An optimizer may refer to it, so an object that keeps what it is given must get it back."""
    return bool(getattr(value, "requires_grad", False))


@dataclass(frozen=True)
class Rules:
    detour: Detour | None = None
    device: Any = None  # Of new tensors.
    meshes: Sequence[Any] = ()  # For new DTensors, before those of the state.
    keeps_dtype: bool = False  # Another dtype at the same shape is a mismatch.
    all_new: bool = False  # No tensor is filled in place.


class Rebuild:
    """Declares what is stored under a path. Once that has been read, `result` puts it together."""

    def __init__(self, scope: Scope, path: str, live: Any, rules: Rules) -> None:
        self.scope, self.path, self.live, self.rules = scope, path, live, rules
        self.leaves = Leaves().add(path, live, scope.above)
        self.flat: dict[str, Any] = {}
        self.lacking: list[str] = []  # The object has these, and is not given them.
        self.keys = scope.take_hint("keys", path)
        objects = {name: leaf for name, leaf in self.leaves.by_name.items() if is_object(leaf)}
        names = self.stored_names(objects)
        # An import has no hints, and the live contents then tell what the stored ones cannot.
        self.has_hints = scope.shared_hint("keys", path) is not None
        newcomer = self.declare_newcomer(objects)
        self.is_stored = any(not name.endswith(KIND) for name in names) or (
            self.has_hints and not path and not newcomer  # It was an empty dict.
        )
        for name, own in names.items():
            self.take(self.holder_scope if own else scope.held_by(None), name, own)
        for name, leaf in objects.items():
            scope.visit(scope, name, leaf, None)
        self.flat |= objects
        self.is_stored |= bool(objects)
        self.keep_rest({*names, *objects}, newcomer)

    @property
    def holder_scope(self) -> Scope:
        return self.scope if self.scope.holder else self.scope.held_by(PerRank(None))

    @staticmethod
    def is_within(name: str, paths: Any) -> bool:
        parts = name.split("/")
        return any("/".join(parts[:end]) in paths for end in range(len(parts) + 1))

    def stored_names(self, objects: dict[str, Any]) -> dict[str, bool]:
        """The program's name for each stored entry, and whether it is the holder's."""
        slot = self.scope.entries.slot
        ours = {slot(name or ITSELF).name: name for name in self.leaves.by_name}
        names = {}
        for own, stored in ((False, self.scope.shared), (True, self.scope.own)):
            for name in (*stored.under(self.path), *(name for name in ours if name in stored)):
                if name in ours or slot(name).name == name:
                    names[ours.get(name, "" if name == ITSELF else name)] = own
        return {name: own for name, own in names.items() if not self.is_within(name, objects)}

    def declare_newcomer(self, objects: dict[str, Any]) -> bool:
        """Asks for what only other ranks have stored, which the core refuses unless it may."""
        scope = self.scope
        if scope.own.under(self.path) or not (
            scope.entries.resized or (scope.holder and scope.holder.id)
        ):
            return False
        names = {name for some in scope.entries.holders(self.path).values() for name in some}
        names = {n for n in names if not n.startswith(HINTS) and not self.is_within(n, objects)}
        for name in names:
            scope.entries.value(self.holder_scope.slot(name), None, None)
        return bool(names)

    def take(self, scope: Scope, name: str, own: bool) -> None:
        stored, slot = scope.own if own else scope.shared, scope.slot(name)
        live = self.leaves.by_name.get(name)
        if not scope.entries.will_load(slot):  # It is skipped.
            scope.entries.value(slot, None, None)
            if name in self.leaves.by_name or name in self.leaves.kinds:
                self.flat[name] = self.leaves.kinds.get(name, live)
        elif slot.name in stored.tensors:
            dtype, shape = stored.tensors[slot.name]
            is_array = isinstance(live, np.ndarray)
            was_array = bool(scope.shared_hint("array", slot.name)) if self.has_hints else is_array
            same_kind = is_array == was_array or isinstance(live, Shard)
            if not same_kind or not self.fits(live, dtype, shape):
                live = self.make_room(name, live, dtype, shape, was_array)
            elif self.rules.detour and (self.rules.keeps_dtype or not is_trained(live)):
                self.rules.detour.add(live)
            scope.tensor(name, self.flat.setdefault(name, live))
        else:
            scope.entries.value(slot, None, partial(self.note_value, name))

    def note_value(self, name: str, stored: Any) -> None:
        self.flat[name] = decode(stored)

    def fits(self, live: Any, dtype: str, shape: list[int]) -> bool:
        """Whether the core is to fill this tensor, or else to say why it cannot."""
        if not is_tensor(live) or self.rules.all_new:
            return False
        is_array = isinstance(live, np.ndarray)
        if isinstance(live, Shard) or not (is_array or is_dense(live)):
            return True
        strides = live.strides if is_array else live.stride()
        if list(live.shape) != shape or (is_array and not live.flags.writeable):
            return False
        if any(size > 1 and not stride for size, stride in zip(shape, strides, strict=True)):
            return False
        floats = "float" in dtype and "float" in dtype_name(live)
        return (
            dtype_name(live) == dtype or self.rules.keeps_dtype or (floats and self.scope.mode.cast)
        )

    def meshes(self) -> Sequence[Any]:
        own = [leaf.device_mesh for leaf in self.leaves.by_name.values() if is_dtensor(leaf)]
        return self.rules.meshes or own or self.scope.survey.meshes()

    def make_room(self, name: str, live: Any, dtype: str, shape: list[int], is_array: bool) -> Any:
        if (layout := self.scope.shared_hint("layout", name)) and (meshes := self.meshes()):
            return new_dtensor(dtype, shape, *find_layout(layout, meshes, name))
        if is_array or "torch" not in sys.modules:
            return empty(dtype, shape, with_torch=False)[0]
        torch = sys.modules["torch"]
        device = live.device if is_torch(live, "Tensor") else self.rules.device or "cpu"
        return torch.empty(shape, dtype=getattr(torch, dtype), device=device)

    def keep_rest(self, taken: set[str], newcomer: bool) -> None:
        """What the object has and the checkpoint lacks. A lenient restore hands it back."""
        above = {name.rsplit("/", up)[0] for name in taken for up in range(name.count("/") + 1)}
        above |= {""} if taken else set()
        for name, leaf in self.leaves.by_name.items():
            if name in above or self.is_within(name, taken):
                continue
            if self.scope.mode.strict and self.is_stored and not newcomer:
                self.lacking.append(name)
                continue
            if not newcomer:
                declare_leaf(scope_of(self.scope, name, self.leaves), name, leaf)
            self.flat[name] = leaf
            for kind in self.leaves.kinds:
                if name.startswith(kind.removesuffix(KIND)):
                    self.flat.setdefault(kind, self.leaves.kinds[kind])

    def result(self, in_place: bool = False) -> Any:
        if not self.is_stored:
            return self.live
        stored = self.rules.detour.stored if self.rules.detour else lambda value: value
        flat = {
            name.removeprefix(join(self.path, "")) if name != self.path else ITSELF: stored(leaf)
            for name, leaf in self.flat.items()
        }
        if ITSELF in flat:
            flat.pop(KIND, None)
        hinted = self.keys()
        keys = self.leaves.keys if hinted is None else hinted
        tree = assemble(
            nest(flat, dict, keys, self.path), self.meshes, self.leaves.compounds, self.path
        )
        return like(self.live, tree if self.has_hints else with_int_keys(self.live, tree), in_place)
