"""Where in a component entries are being declared, and what is stored there."""

import bisect
import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from .._core import Entries, Slot
from .._placement import PerRank
from .._torch.tensors import Declarer, Mode
from .._tree.names import HINTS, ITSELF, hint_name
from .._tree.values import Above, decode, encode, inside
from .index import Survey

Setter = Callable[[Any], object]


@dataclass
class Stored:
    """The shared entries of a component, or one holder's, whose values are not known yet."""

    tensors: dict[str, tuple[str, list[int]]]
    values: dict[str, Any]

    @functools.cached_property
    def names(self) -> list[str]:
        return sorted(name for name in (*self.tensors, *self.values) if not name.startswith(HINTS))

    def __contains__(self, name: str) -> bool:
        return name in self.tensors or name in self.values

    def under(self, path: str) -> list[str]:
        """The path itself too."""
        if not path:
            return self.names
        first, end = (bisect.bisect_left(self.names, path + mark) for mark in "/0")
        return [path] * (path in self) + self.names[first:end]


@dataclass(frozen=True)
class Scope:
    entries: Entries
    survey: Survey
    mode: Mode
    visit: Callable[["Scope", str, Any, Setter | None], None]  # Declares anything of a state.
    holder: PerRank | None = None
    buffer: bool = False  # Tensors may differ between ranks, and the lowest rank's are stored.
    above: Above = ()
    parts: dict[str | None, Stored] = field(default_factory=dict)
    markers: set[str] = field(default_factory=set)

    def held_by(self, holder: PerRank | None) -> "Scope":
        return replace(self, holder=holder)

    def with_mode(self, **changes: bool) -> "Scope":
        return replace(self, mode=replace(self.mode, **changes))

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

    def placed(self, slot: Slot) -> Slot:
        if self.holder:
            resizable = self.holder.on_resize == "keep" or self.holder.merge is not None
            slot.place_per_rank(self.holder.id, resizable)
        return slot

    def slot(self, path: str) -> Slot:
        return self.placed(self.entries.slot(path or ITSELF))

    def tensor(self, path: str, value: Any) -> None:
        slot = self.slot(path)
        slot.buffer = self.buffer
        Declarer(self.entries, self.mode).declare(slot, value)

    def marker(self, path: str, value: Any) -> None:
        """A shared value that ranks need not agree on."""
        if path not in self.markers:
            self.markers.add(path)
            slot = self.entries.slot(path)
            slot.buffer = True
            self.entries.value(slot, value, None)

    @property
    def holder_id(self) -> str:
        return (self.holder.id or str(self.entries.rank)) if self.holder else ""

    def give_hint(self, topic: str, path: str, value: Any) -> None:
        """The holder's, or else the lowest rank's."""
        slot = Slot(hint_name(topic, path, self.holder_id))
        slot.buffer = True
        self.entries.value(slot, encode(value, path), None)

    def hint(self, topic: str, path: str) -> Any:
        """The holder's, or else the shared one, or None."""
        values = self.shared.values
        shared = values.get(hint_name(topic, path, ""))
        return decode(values.get(hint_name(topic, path, self.holder_id), shared))
