"""Contents that belong to an object. A restore follows what is stored, and the object decides.

Tensors that the object only passes on are filled in place, and room is made for the others.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from .._errors import MismatchError
from .._placement import PerRank, Shard
from .._torch.compound import take_apart
from .._torch.dtensor import new_dtensor
from .._torch.imported import is_dtensor, is_torch
from .._torch.tensors import dtype_name, empty_like, is_tensor, local_elements, memory_of
from .._torch.types import Device, Mesh, Tensor
from .._tree.compare import is_same
from .._tree.flatten import flatten
from .._tree.kinds import is_object
from .._tree.names import ITSELF, KIND, hint_name, is_marker, is_within, join, paths_above, paths_to
from .._tree.unflatten import (
    Filled,
    merged_keys,
    put_together,
    unflatten,
    with_classes,
    with_int_keys,
)
from .._tree.values import decode
from .contents import scope_of
from .forms import new_like_stored, wrapped
from .other_ranks import contested, keys_of_others, listed_on_others
from .scope import Scope
from .second_copies import SecondCopy
from .trained import check_part, fill_compound, is_trained, trained_in


@dataclass(frozen=True)
class Rules:
    # The `memory_of` the tensors that may be filled in place, or None for all.
    in_place: Collection[object] | None = None
    owner: object = None
    rooms: dict[object, Tensor] = field(default_factory=dict)  # For the others, by their memory.
    device: Device = None  # Of new tensors.
    meshes: Sequence[Mesh] = ()  # For new DTensors, before those of the state.
    keeps_dtype: bool = False  # Another dtype at the same shape is a mismatch.
    all_new: bool = False  # No tensor is filled in place.
    parts_aliases: bool = False  # Names of one memory that were saved apart each get room.
    is_plain: bool = False  # No object judges the result, so the core must hear of what it lacks.
    is_shared: bool = False  # Other ranks may have other keys of its dicts, as pipeline stages do.
    # Tensors that are stored in another form, each with a function that gives it after the walk.
    converted: dict[str, Callable[[], Tensor]] = field(default_factory=dict)
    is_whole: bool = False  # What was a DTensor is made a plain tensor.


class Rebuild:
    """Declares what is stored under a path. Once that has been read, `result` puts it together."""

    def __init__(self, scope: Scope, path: str, live: object, rules: Rules) -> None:
        self.scope, self.path, self.live, self.rules = scope, path, live, rules
        self.flat = flatten(live, path, scope.above, stored_as=scope.tag_at)
        self.shared_scope = scope.held_by(None)  # Its hints can be read after the walk too.
        self.taken: dict[str, object] = {}  # The leaves of the result.
        self.lacking: dict[str, None] = {}  # The object has these, and is not given them.
        self.parted: list[tuple[str, object]] = []  # Each with the name or tensor of its alias.
        self.copies: list[SecondCopy] = []
        self.is_partial = False  # Some stored keys are left to other ranks.
        self.values_only: set[str] = set()  # The tensors of these names are other ranks' too.
        # An import has no hints, and the live contents then tell what the stored ones cannot.
        self.keys = scope.hint("keys", path)
        self.has_hints = self.keys is not None
        self.is_import = not self.has_hints or scope.entries.is_foreign
        self.classes = scope.hint("classes", path) or {}
        objects = {name: leaf for name, leaf in self.flat.leaves.items() if is_object(leaf)}
        names = self.stored_names({**objects, **rules.converted})
        if rules.is_shared and not scope.holder:
            names = self.without_others(names)
        # These stay the tensors that they are, with their shapes and dtypes.
        self.fixed: dict[str, Tensor] = {}
        if rules.is_plain:
            self.fixed = {path: live} if is_tensor(live) else trained_in(self.flat)
            names = self.without_misfits(names)
        self.take_markers(names, {**objects, **rules.converted})
        self.names = names
        self.digests: dict[object, dict[int, object]] = {}
        newcomer = scope.declare_newcomer(path, objects)
        self.is_stored = bool(names) or (
            self.has_hints and not path and not newcomer  # It was an empty dict.
        )
        for name, own in names.items():
            self.take(self.holder_scope if own else scope.held_by(None), name)
        for name, leaf in objects.items():
            scope.restore(scope, name, leaf, None)
        self.taken |= objects
        self.is_stored |= bool(objects or rules.converted) or (self.is_partial and self.has_hints)
        self.keep_rest({*names, *objects, *rules.converted}, newcomer)

    @property
    def holder_scope(self) -> Scope:
        return self.scope if self.scope.holder else self.scope.held_by(PerRank(None))

    def stored_names(self, objects: dict[str, object]) -> dict[str, bool]:
        """The program's name for each stored entry, and whether it is the holder's."""
        slot = self.scope.entries.slot
        ours = {slot(name or ITSELF).name: name for name in self.flat.leaves}
        names = {}
        for own, stored in ((False, self.scope.shared), (True, self.scope.own)):
            for name in (*stored.under(self.path), *(name for name in ours if name in stored)):
                if name in ours or slot(name).name == name:
                    names[ours.get(name, "" if name == ITSELF else name)] = own
        return {name: own for name, own in names.items() if not is_within(name, objects)}

    def without_others(self, names: dict[str, bool]) -> dict[str, bool]:
        scope, shared = self.scope, {name for name, own in names.items() if not own}
        takes_tensors = contested(scope, self.flat, shared)
        self.values_only = {path for path, takes in takes_tensors.items() if not takes}
        others = {name for name in shared - self.values_only if is_within(name, self.values_only)}
        others |= listed_on_others(scope, self.path, shared)
        others |= keys_of_others(scope, self.flat, shared - others) - self.values_only
        self.is_partial = bool(others)
        for path in takes_tensors.keys() - self.values_only:
            if (path or ITSELF) not in scope.shared.tensors:
                scope.marker(scope.slot(path), None)
                others.add(path)
        return {name: own for name, own in names.items() if name not in others}

    def without_misfits(self, names: dict[str, bool]) -> dict[str, bool]:
        """Leaves out what would displace a fixed or skipped tensor. The core then reports both."""
        scope, leaves = self.scope, self.flat.leaves
        fixed = [name for name in leaves if is_within(name, self.fixed)]
        for name in fixed:
            if name not in self.fixed:
                check_part(scope, name, leaves[name])
        tensors = {name for name in (*fixed, *self.skipped) if is_tensor(leaves[name])}
        above, known = paths_above(tensors), {*leaves, *self.flat.markers()}

        def fits(name: str, own: bool) -> bool:
            if name in tensors:
                return scope.slot(name).name in (scope.own if own else scope.shared).tensors
            is_foreign_part = is_within(name, self.fixed) and name not in known
            return name not in above and not is_foreign_part

        return {name: own for name, own in names.items() if fits(name, own)}

    @functools.cached_property
    def skipped(self) -> set[str]:
        return {name for name in self.flat.leaves if self.scope.slot(name).skipped}

    def take_markers(self, names: dict[str, bool], objects: dict[str, object]) -> None:
        """Moves them out of the names. They are shared, so some are about other ranks' entries."""
        markers = [name for name in names if is_marker(name)]
        for name in markers:
            del names[name]
            self.scope.marker(self.scope.entries.slot(name), None)
        containers = paths_above([*names, *objects]) - names.keys()
        for name in markers:
            if name.rpartition("/")[0] in containers:
                self.taken[name] = self.scope.shared.values[self.scope.entries.slot(name).name]

    def take(self, scope: Scope, name: str) -> None:
        stored, slot = scope.stored_here, scope.slot(name)
        live = self.flat.leaves.get(name)
        if not scope.entries.will_load(slot):  # It is skipped.
            scope.entries.value(slot, None, None)
            if name in self.flat.leaves:
                self.taken[name] = live
        elif slot.name in stored.tensors and name not in self.values_only:
            dtype, shape = stored.tensors[slot.name]
            is_array = isinstance(live, np.ndarray)
            was_array = bool(self.scope.hint("array", slot.name)) or (
                is_array and not self.has_hints
            )
            same_kind = is_array == was_array or isinstance(live, Shard)
            is_parted = self.rules.parts_aliases and self.part_from_aliases(name, live)
            fits = not is_parted and same_kind and self.fits(live, dtype, shape)
            if not fits and name not in self.fixed:
                live = self.make_room(name, live, (dtype, shape), was_array)
            elif self.needs_copy(name, live):
                live = self.second_copy(scope, name, live)
            scope.tensor(name, self.taken.setdefault(name, live), self.rules.owner)
        else:
            scope.entries.value(slot, None, partial(self.note_value, name))

    def needs_copy(self, name: str, live: Tensor) -> bool:
        if self.rules.in_place is None or local_elements(live) is None:
            return False
        wholes = [self.flat.in_parts.get(path) for path in paths_to(name)]
        return memory_of([live, *filter(is_tensor, wholes)][-1]) not in self.rules.in_place

    def second_copy(self, scope: Scope, name: str, live: Tensor) -> Tensor:
        rooms, stored = self.rules.rooms, scope.slot(name).name
        if (memory := memory_of(live)) not in rooms:
            room = empty_like(live, scope.hint("axes", stored))
            rooms[memory] = wrapped(scope, stored, room, live)
            self.copies.append(SecondCopy(name, live, rooms[memory]))
            scope.index.loads.add((scope.entries.component, name), live, self.rules.owner)
        return rooms[memory]

    @functools.cached_property
    def by_memory(self) -> dict[object, list[str]]:
        index: dict[object, list[str]] = {}
        for name in self.names:
            if is_tensor(leaf := self.flat.leaves.get(name)):
                index.setdefault(memory_of(leaf), []).append(name)
        return index

    def digests_elsewhere(self, memory: object) -> dict[int, object]:
        """Of what was saved under the state's other names for this memory, each with its tensor."""
        if memory not in self.digests:
            self.digests[memory] = {
                digest: tensor
                for component, name, tensor in self.scope.index.by_memory.get(memory, [])
                if (digest := self.scope.entries.digest(component, name, ""))
            }
        return self.digests[memory]

    def part_from_aliases(self, name: str, live: object) -> bool:
        """A new object may start with one tensor under two names, and part them when it loads."""
        if not is_tensor(live) or not (isinstance(live, np.ndarray) or is_torch(live, "Tensor")):
            return False
        entries, memory = self.scope.entries, memory_of(live)

        def digest(other: str) -> int:
            holder = self.holder_scope.holder_id if self.names[other] else ""
            return entries.digest(entries.component, entries.slot(other or ITSELF).name, holder)

        mine, first = digest(name), self.by_memory[memory][0]
        others = (one for theirs, one in self.digests_elsewhere(memory).items() if theirs != mine)
        aliases = [first] * (digest(first) != mine) + list(itertools.islice(others, 1))
        self.parted += [(name, alias) for alias in aliases]
        return bool(aliases)

    def note_value(self, name: str, stored: object) -> None:
        self.taken[name] = decode(stored)

    def fits(self, live: Tensor, dtype: str, shape: list[int]) -> bool:
        """Whether the core is to fill this tensor, or else to say why it cannot."""
        if not is_tensor(live) or self.rules.all_new:
            return False
        is_array = isinstance(live, np.ndarray)
        local: Tensor = local_elements(live)
        if isinstance(live, Shard) or local is None:
            return True
        if is_dtensor(live) and self.rules.in_place is None:
            return True
        if is_trained(live) and self.rules.in_place is None and not self.rules.is_plain:
            return True  # Nothing would load it, or may replace it.
        strides = live.strides if is_array else local.stride()
        if list(live.shape) != shape or (is_array and not live.flags.writeable):
            return False
        if any(size > 1 and not stride for size, stride in zip(local.shape, strides, strict=True)):
            return False
        floats = "float" in dtype and "float" in dtype_name(live)
        return dtype_name(live) == dtype or self.rules.keeps_dtype or (floats and self.scope.cast)

    @functools.cached_property
    def meshes(self) -> Sequence[Mesh]:
        own = list({one.device_mesh for one in self.flat.leaves.values() if is_dtensor(one)})
        return () if self.rules.is_whole else self.rules.meshes or own or self.scope.index.meshes

    def make_room(
        self, name: str, live: Tensor, facts: tuple[str, list[int]], is_array: bool
    ) -> Tensor:
        device = live.device if is_torch(live, "Tensor") else self.rules.device or "cpu"
        stored = self.scope.slot(name).name
        return new_like_stored(
            self.scope,
            stored,
            facts,
            live,
            None if is_array else device,
            lambda: self.meshes,
            self.rules.device,
        )

    def keep_rest(self, taken: set[str], newcomer: bool) -> None:
        """What the object has and the checkpoint lacks. `strict=False` hands it back."""
        above = paths_above(taken)
        lists = {
            name.rpartition("/")[0]
            for name, kind in self.taken.items()
            if is_marker(name) and kind != "int keys"
        }
        markers = self.flat.markers()

        def gap_of(name: str) -> str:
            """The outermost thing around it that is not stored, or the sequence that lacks that."""
            gap = [one for one in paths_to(name) if one not in above][-1]
            return parent if gap and (parent := gap.rpartition("/")[0]) in lists else gap

        rest = {
            name: leaf
            for name, leaf in self.flat.leaves.items()
            if name not in above and not is_within(name, taken)
        }
        needed = {
            gap_of(name)
            for name, leaf in (rest.items() if self.rules.is_plain else ())
            if is_within(name, self.fixed)
            or name in self.skipped
            or (is_tensor(leaf) and not is_within(name, lists))
        }
        for name, leaf in rest.items():
            gap = gap_of(name)
            # A stored sequence has its own length.
            goes = (self.scope.strict or gap in lists) and gap not in needed
            if goes and self.is_stored and not newcomer:
                self.lacking[name] = None
                continue
            scope = scope_of(self.scope, name, self.flat)
            if not newcomer:
                scope.tensor(name, leaf) if is_tensor(leaf) else scope.value(name, None)
            self.taken[name] = leaf
            for marker in markers.keys() & {join(path, KIND) for path in paths_to(name)}:
                self.taken.setdefault(marker, markers[marker])

    def fit_subclass(self, path: str, parts: Any, live: Tensor) -> tuple[Tensor, Any]:
        """What to place it like, and its parts with a context of the program's classes."""
        if is_tensor(live) and "context" in (own := (take_apart(live) or ("", {}))[1]):
            context = with_classes(parts["context"], own["context"])
            is_own = is_dtensor(live) and is_same(context, own["context"])
            return live, parts | {"context": None if is_own else context}
        layout, some = (
            self.shared_scope.hint("layout", path),
            list(filter(is_dtensor, parts["inner"].values())),
        )
        if layout and some:
            return new_dtensor("uint8", parts["shape"], layout, [some[0].device_mesh], path), parts
        return live, parts

    def put_together(self, path: str, tag: str, parts: object) -> object:
        try:
            live = self.flat.in_parts.get(path)
            like = live
            if tag == "subclass":
                like, parts = self.fit_subclass(path, parts, live)
            new = put_together(tag, parts, like, lambda: self.meshes)
            if is_tensor(live) and (path in self.fixed or self.rules.keeps_dtype):
                self.scope.index.require_alike(live, lambda: new)
            if path in self.fixed:
                return fill_compound(self.fixed[path], new, self.scope.cast)
            return new
        except MismatchError as error:
            raise MismatchError(f"{path}: {error}") from error

    def known_keys(self) -> dict[str, list[str]]:
        """Of each dict whose order or slashes the names do not tell."""
        shared, start = self.scope.shared, hint_name("keys", join(self.path, "#"), "")
        stages = [one for one in shared.hints_below("keys", self.path) if one.startswith(start)]
        sources = [self.flat.keys()] if self.is_partial or not self.has_hints else []
        sources += [self.keys or {}, *(decode(shared.values[one]) for one in stages)]
        return merged_keys(sources)

    def result(self, filled: Filled = None) -> Any:
        if not self.is_stored:
            return self.live
        converted = {name: get() for name, get in self.rules.converted.items()}
        leaves = {
            name.removeprefix(join(self.path, "")) if name != self.path else ITSELF: leaf
            for name, leaf in (self.taken | converted).items()
        }
        if ITSELF in leaves:
            leaves.pop(KIND, None)
        tree = unflatten(leaves, self.known_keys(), self.path, self.put_together)
        if self.is_import:
            tree = with_int_keys(tree, self.live)
        return with_classes(tree, self.live, self.classes, filled)
