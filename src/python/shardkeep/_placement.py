"""How a program says what a rank has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, Self


@dataclass
class Shard:
    """`local` is the box of a tensor of `global_shape` that starts at `offset`.

    The boxes of different ranks may overlap. With `has_gaps`, what no rank holds is stored as
    zeros. `attributes`, such as units, become those of the HDF5 dataset.
    """

    local: Any
    global_shape: Sequence[int]
    offset: Sequence[int]
    _: KW_ONLY
    has_gaps: bool = False
    attributes: Mapping[str, Any] | None = None

    def with_field(self, values: Any) -> Self:
        """The same for a field of its structs, which may have axes of its own."""
        inner = values.shape[self.local.ndim :]
        shape, offset = (*self.global_shape, *inner), (*self.offset, *[0] * len(inner))
        return replace(self, local=values, global_shape=shape, offset=offset)


@dataclass
class Rows(Shard):
    """Row `i` of `local` is row `ids[i]` of a tensor that has `count` rows.

    `ids` is read anew at each save and restore. Ranks that share an id must have equal rows.
    """

    global_shape: Sequence[int] = field(init=False, repr=False)
    offset: Sequence[int] = field(init=False, repr=False)
    ids: Any
    count: int

    def __post_init__(self) -> None:
        self.global_shape, self.offset = (self.count, *getattr(self.local, "shape", ())[1:]), ()

    def with_field(self, values: Any) -> Self:
        return replace(self, local=values)


@dataclass
class Dealt:
    """`value` is an array or a tensor with any number of rows, such as a rank's particles.

    A restore gives it the right length; an array of NumPy is replaced for that. On as many ranks
    each gets its own rows back, and otherwise they are dealt evenly.
    """

    value: Any
    _: KW_ONLY
    attributes: Mapping[str, Any] | None = None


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
