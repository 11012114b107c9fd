"""Contents that belong to an object. A restore follows what is stored, and the object decides.

Tensors that the object has already are filled in place, and room is made for the others.
"""

import functools
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._placement import PerRank, Shard
from .._torch.dtensor import new_dtensor
from .._torch.imported import is_dtensor, is_torch
from .._torch.tensors import dtype_name, empty, is_dense, is_tensor, memory_of
from .._tree.classes import with_classes
from .._tree.flatten import Leaves, assemble
from .._tree.kinds import is_object
from .._tree.names import ITSELF, KIND, join, nest
from .._tree.unflatten import like, with_int_keys
from .._tree.values import decode
from .contents import declare_leaf, scope_of
from .old_values import Detour
from .scope import Scope


def paths_above(names: Iterable[str]) -> set[str]:
    """The names themselves too, and "" if there are any."""
    paths = {name.rsplit("/", up)[0] for name in names for up in range(name.count("/") + 1)}
    return paths | {""} if paths else paths


def is_trained(value: Any) -> bool:
    """An optimizer may refer to it, so an object that keeps what it is given must get it back."""
    return is_torch(value, "nn", "Parameter") or bool(getattr(value, "requires_grad", False))


@dataclass(frozen=True)
class Rules:
    detour: Detour | None = None
    device: Any = None  # Of new tensors.
    meshes: Sequence[Any] = ()  # For new DTensors, before those of the state.
    keeps_dtype: bool = False  # Another dtype at the same shape is a mismatch.
    all_new: bool = False  # No tensor is filled in place.
    parts_aliases: bool = False  # Names of one memory that were saved apart each get room.


class Rebuild:
    """Declares what is stored under a path. Once that has been read, `result` puts it together."""

    def __init__(self, scope: Scope, path: str, live: Any, rules: Rules) -> None:
        self.scope, self.path, self.live, self.rules = scope, path, live, rules
        self.leaves = Leaves().add(path, live, scope.above)
        self.flat: dict[str, Any] = {}
        self.lacking: list[str] = []  # The object has these, and is not given them.
        self.parted: list[tuple[str, Any]] = []  # Each with a name or a tensor that was its alias.
        # An import has no hints, and the live contents then tell what the stored ones cannot.
        self.keys = scope.hint("keys", path)
        self.has_hints = self.keys is not None
        self.classes = scope.hint("classes", path) or {}
        objects = {name: leaf for name, leaf in self.leaves.by_name.items() if is_object(leaf)}
        names = self.stored_names(objects)
        self.take_markers(names, objects)
        self.names = names
        newcomer = self.declare_newcomer(objects)
        self.is_stored = bool(names) or (
            self.has_hints and not path and not newcomer  # It was an empty dict.
        )
        for name, own in names.items():
            self.take(self.holder_scope if own else scope.held_by(None), name)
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

    def take_markers(self, names: dict[str, bool], objects: dict[str, Any]) -> None:
        """Moves them out of the names. They are shared, so some are about other ranks' entries."""
        markers = [name for name in names if name.rpartition("/")[2] == KIND]
        for name in markers:
            del names[name]
            self.scope.marker(name, None)
        containers = paths_above([*names, *objects]) - names.keys()
        for name in markers:
            if name.rpartition("/")[0] in containers:
                self.flat[name] = self.scope.shared.values[self.scope.entries.slot(name).name]

    def declare_newcomer(self, objects: dict[str, Any]) -> bool:
        """Asks for what only other ranks have stored, which the core refuses unless it may."""
        scope = self.scope
        if scope.own.under(self.path) or not (
            scope.entries.resized or (scope.holder and scope.holder.id)
        ):
            return False
        names = {name for some in scope.entries.holders(self.path).values() for name in some}
        names = {n for n in names if not self.is_within(n, objects)}
        for name in names:
            scope.entries.value(self.holder_scope.slot(name), None, None)
        return bool(names)

    def take(self, scope: Scope, name: str) -> None:
        stored, slot = scope.stored_here, scope.slot(name)
        live = self.leaves.by_name.get(name)
        if not scope.entries.will_load(slot):  # It is skipped.
            scope.entries.value(slot, None, None)
            if name in self.leaves.by_name:
                self.flat[name] = live
        elif slot.name in stored.tensors:
            dtype, shape = stored.tensors[slot.name]
            is_array = isinstance(live, np.ndarray)
            was_array = bool(self.scope.hint("array", slot.name)) if self.has_hints else is_array
            same_kind = is_array == was_array or isinstance(live, Shard)
            is_parted = self.rules.parts_aliases and self.part_from_aliases(name, live)
            if is_parted or not same_kind or not self.fits(live, dtype, shape):
                live = self.make_room(name, live, dtype, shape, was_array)
            elif self.rules.detour and (self.rules.keeps_dtype or not is_trained(live)):
                self.rules.detour.add(name, live)
            scope.tensor(name, self.flat.setdefault(name, live))
        else:
            scope.entries.value(slot, None, partial(self.note_value, name))

    @functools.cached_property
    def by_memory(self) -> dict[object, list[str]]:
        index: dict[object, list[str]] = {}
        for name in self.names:
            if is_tensor(leaf := self.leaves.by_name.get(name)):
                index.setdefault(memory_of(leaf), []).append(name)
        return index

    def part_from_aliases(self, name: str, live: Any) -> bool:
        """A new object may start with one tensor under two names, and part them when it loads."""
        if not is_tensor(live) or not (isinstance(live, np.ndarray) or is_torch(live, "Tensor")):
            return False
        entries, memory = self.scope.entries, memory_of(live)

        def digest(other: str) -> int:
            holder = self.holder_scope.holder_id if self.names[other] else ""
            return entries.digest(entries.component, entries.slot(other or ITSELF).name, holder)

        mine, before = digest(name), len(self.parted)
        first = self.by_memory[memory][0]
        if digest(first) != mine:
            self.parted.append((name, first))
        for component, other, tensor in self.scope.survey.by_memory.get(memory, []):
            if entries.digest(component, other, "") not in (mine, 0):
                self.parted.append((name, tensor))
        return len(self.parted) > before

    def note_value(self, name: str, stored: Any) -> None:
        self.flat[name] = decode(stored)

    def fits(self, live: Any, dtype: str, shape: list[int]) -> bool:
        """Whether the core is to fill this tensor, or else to say why it cannot."""
        if not is_tensor(live) or self.rules.all_new:
            return False
        is_array = isinstance(live, np.ndarray)
        if isinstance(live, Shard) or not (is_array or is_dense(live)):
            return True
        if is_trained(live) and not self.rules.detour:  # Nothing would load it, or may replace it.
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
        layout = self.scope.hint("layout", self.scope.slot(name).name)
        if layout and (meshes := self.meshes()):
            return new_dtensor(dtype, shape, layout, meshes, name)
        if is_array or "torch" not in sys.modules:
            return empty(dtype, shape, with_torch=False)[0]
        torch = sys.modules["torch"]
        device = live.device if is_torch(live, "Tensor") else self.rules.device or "cpu"
        return torch.empty(shape, dtype=getattr(torch, dtype), device=device)

    def keep_rest(self, taken: set[str], newcomer: bool) -> None:
        """What the object has and the checkpoint lacks. A lenient restore hands it back."""
        above = paths_above(taken)
        lists = {
            name.rpartition("/")[0]
            for name, kind in self.flat.items()
            if name.rpartition("/")[2] == KIND and kind != "int keys"
        }
        for name, leaf in self.leaves.by_name.items():
            if name in above or self.is_within(name, taken):
                continue
            # A stored sequence has its own length.
            past_end = any(
                one not in above and one.rpartition("/")[0] in lists
                for one in paths_above([name]) - {""}
            )
            if (self.scope.mode.strict or past_end) and self.is_stored and not newcomer:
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
        keys = self.keys if self.has_hints else self.leaves.keys
        tree = assemble(
            nest(flat, dict, keys, self.path), self.meshes, self.leaves.compounds, self.path
        )
        tree = with_classes(tree, self.classes)
        return like(self.live, tree if self.has_hints else with_int_keys(self.live, tree), in_place)
