"""How a program says what a rank has."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal


@dataclass
class Shard:
    """`local` is the box of a tensor of `global_shape` that starts at `offset`."""

    local: Any
    global_shape: Sequence[int]
    offset: Sequence[int]


class LooseShard(Shard):
    """Ranks that hold the same box need never have had the same in it."""


@dataclass
class PackedShards(LooseShard):
    """`local` has several boxes. Each is a corner in the whole, a shape, and a corner in that."""

    boxes: Sequence[tuple[Sequence[int], Sequence[int], Sequence[int]]]


class Broadcast:
    """The base of an object that gets on every rank what any rank has saved of it."""


@dataclass
class PerRank:
    """Each rank has its own `value`, which is anything that a state can hold.

    Ranks with one `id` share it. With `on_resize="keep"` the ranks may change: survivors get their
    own, and new ranks keep what they have. With `merge`, when the ranks change each gets what that
    function makes of all the stored values, which it gets as a dict by id.
    """

    value: Any
    _: KW_ONLY
    id: str = ""
    on_resize: Literal["refuse", "keep"] = "refuse"
    merge: Callable[[dict[str, Any]], Any] | None = None
