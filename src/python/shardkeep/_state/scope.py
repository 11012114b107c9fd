"""Where in a component entries are being declared, and what is stored there."""

import bisect
import functools
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from .._core import Entries, Slot
from .._placement import PerRank
from .._torch.tensors import copy_elements, empty_like, local_elements
from .._torch.types import Tensor
from .._tree.names import HINTS, ITSELF, hint_name, is_within, join
from .._tree.values import Above, decode, encode, inside
from .index import StateIndex
from .members import Members
from .tensors import declare_tensor

# A bare `state_dict` does not tell its buffers, but these are known by their names.
NORM_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
# Puts a restored value in the place of the live one. It is None where that cannot be done.
Setter = Callable[[Any], object] | None


def below(names: list[str], path: str) -> list[str]:
    """Of sorted names."""
    return names[bisect.bisect_left(names, f"{path}/") : bisect.bisect_left(names, f"{path}0")]


@dataclass
class Stored:
    """The shared entries of a component, or one holder's, whose values are not known yet."""

    tensors: dict[str, tuple[str, list[int]]]
    values: dict[str, Any]

    @functools.cached_property
    def names(self) -> list[str]:
        return sorted(name for name in (*self.tensors, *self.values) if not name.startswith(HINTS))

    @functools.cached_property
    def hints(self) -> list[str]:
        return sorted(name for name in self.values if name.startswith(HINTS))

    def __contains__(self, name: str) -> bool:
        return name in self.tensors or name in self.values

    def under(self, path: str) -> list[str]:
        """The path itself too."""
        return [path] * (path in self) + below(self.names, path) if path else self.names

    def hints_below(self, topic: str, path: str) -> list[str]:
        return below(self.hints, f"{HINTS}{topic}/{path}" if path else HINTS + topic)


@dataclass(frozen=True)
class Scope:
    entries: Entries
    index: StateIndex
    # These take anything that a state can hold, for the kinds that hold others.
    save: Callable[["Scope", str, Any], None]
    restore: Callable[["Scope", str, Any, Setter], None]
    watch: bool  # Changes before a fence are to be noticed.
    cast: bool  # The restore converts between floating-point types.
    strict: bool  # The restore refuses what is missing.
    holder: PerRank | None = None
    # As in a slot. The first two are for tensors.
    buffer: bool = False
    may_differ: bool = False
    precedence: int = 0
    members: Members = field(default_factory=lambda: Members(None))
    above: Above = ()
    parts: dict[str | None, Stored] = field(default_factory=dict)
    markers: set[str] = field(default_factory=set)
    offers: set[str] = field(default_factory=set)
    weights: dict[str, tuple[object, Tensor]] = field(default_factory=dict)  # With their modules.

    def held_by(self, holder: PerRank | None) -> "Scope":
        return self if holder is self.holder else replace(self, holder=holder)

    def inside(self, container: object, path: str) -> "Scope":
        return replace(self, above=inside(self.above, container, path))

    def stored(self, holder: str | None) -> Stored:
        if holder not in self.parts:
            self.parts[holder] = Stored(*self.entries.stored(holder))
        return self.parts[holder]

    @property
    def shared(self) -> Stored:
        return self.stored(None)

    @property
    def own(self) -> Stored:
        return self.stored(self.holder.id if self.holder else "")

    @property
    def stored_here(self) -> Stored:
        return self.own if self.holder else self.shared

    def tag_at(self, path: str) -> str:
        """Of a tensor that is stored as a DTensor's or a subclass's parts, or else empty."""
        for tag in ("dtensor", "subclass"):
            if any(one.under(join(path, f".{tag}")) for one in (self.shared, self.own)):
                return tag
        return ""

    @property
    def is_as_saved(self) -> bool:
        """Whether the layout is that of the save. Asking for offers brings the walk that knows."""
        return self.is_on_offer("") and self.entries.is_as_saved

    def is_on_offer(self, name: str) -> bool:
        """Whether a shared entry that this rank has not made is its to take."""
        if self.entries.ranks > 1 and not self.offers:
            self.offers.update(["", *self.entries.unclaimed()])
        return self.entries.ranks == 1 or name in self.offers

    def held_names(self, path: str) -> set[str]:
        """What any holder has stored at or under the path."""
        return {name for some in self.entries.holders(path).values() for name in some}

    @property
    def may_start(self) -> bool:
        """Whether this holder keeps what it has if nothing of its own is stored."""
        return self.holder is not None and self.holder.on_resize == "keep"

    def declare_newcomer(self, path: str, objects: Container[str] = ()) -> bool:
        """Asks for what only other ranks have stored, which the core refuses unless it may."""
        if self.own.under(path) or not (self.entries.resized or (self.holder and self.holder.id)):
            return False
        names = {name for name in self.held_names(path) if not is_within(name, objects)}
        for name in names:
            self.entries.value(self.held_by(self.holder or PerRank(None)).slot(name), None, None)
        return bool(names)

    def slot(self, path: str) -> Slot:
        slot = self.entries.slot(path or ITSELF)
        slot.precedence = self.precedence
        if self.holder:
            resizable = self.holder.on_resize == "keep" or self.holder.merge is not None
            slot.place_per_rank(self.holder.id, resizable)
        return slot

    def tensor(self, path: str, value: object, owner: object = None) -> None:
        """`owner` is the object that a restore fills it for."""
        slot = self.slot(path)
        if self.entries.will_load(slot):
            self.index.loads.add((self.entries.component, self.holder_id, path), value, owner)
            value = self.after_earlier_code(value)
        slot.may_differ = self.may_differ
        slot.buffer = self.buffer or path.endswith(NORM_STATISTICS)
        slot.buffer |= self.members.has_buffer(value)
        declare_tensor(self.entries, slot, value, self.watch)

    def after_earlier_code(self, live: Tensor) -> Tensor:
        """A module's code for loading may change it, so then it is loaded after that has run."""
        if not self.index.is_touched_before(self.entries.component, live):
            return live
        if local_elements(live) is None:
            return live
        room = empty_like(live, None)
        self.entries.after_restore(lambda: copy_elements(live, room))
        return room

    def value(self, path: str, value: object) -> None:
        self.entries.value(self.slot(path), encode(value, path or "it"), None)

    def skip(self, stored_names: Iterable[str]) -> None:
        for name in stored_names:
            slot = Slot(name)
            slot.skipped = True
            self.entries.value(slot, None, None)

    def marker(self, slot: Slot, value: object) -> None:
        """A shared value that ranks need not agree on. The first to be given counts."""
        if slot.name not in self.markers:
            self.markers.add(slot.name)
            slot.buffer = True
            self.entries.value(slot, value, None)

    @property
    def holder_id(self) -> str:
        return (self.holder.id or str(self.entries.rank)) if self.holder else ""

    def give_hint(self, topic: str, path: str, value: object) -> None:
        """The holder's, or else the lowest rank's."""
        self.marker(Slot(hint_name(topic, path, self.holder_id)), encode(value, path))

    def hint(self, topic: str, path: str) -> Any:
        """The holder's, or else the shared one, or None."""
        values = self.shared.values
        shared = values.get(hint_name(topic, path, ""))
        return decode(values.get(hint_name(topic, path, self.holder_id), shared))
