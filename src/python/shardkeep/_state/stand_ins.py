"""What a rehearsal gives the program's code in place of its objects. Each use goes to that."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._torch.imported import is_torch
from .._torch.tensors import is_tensor
from .._tree.kinds import leaves_of

if TYPE_CHECKING:
    from .rehearsal import Rehearsal

UNKNOWN = object()


class Undecided(BaseException):
    """The program's own `except` must not catch it."""


class StandIn:
    """For one of the program's objects, for a stored tensor, or for something unknown."""

    __slots__ = ("__weakref__", "facts")

    def __init__(self, play: "Rehearsal", real: object, is_stored: bool = False) -> None:
        object.__setattr__(self, "facts", (play, real, is_stored))

    def __getattribute__(self, name: str) -> object:
        return StandIn if name == "__class__" else play_of(self).attribute(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        play_of(self).assigned[id(real_of(self)), name] = value
        if is_tensor(real_of(self)):
            play_of(self).unknown(self)

    def __call__(self, *given: object, **words: object) -> object:
        return play_of(self).call(real_of(self), given, words)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(known(value), known(self))

    def __eq__(self, other: object) -> bool:
        if is_tensor(known(self)):
            raise Undecided
        return bool(known(self) == known(other))

    def __hash__(self) -> int:
        return id(known(self))

    def __bool__(self) -> bool:
        if is_tensor(known(self)):
            raise Undecided
        return bool(known(self))

    def __len__(self) -> int:
        return len(known(self))

    def __iter__(self) -> Iterator[object]:
        if not is_torch(real_of(self), "nn", "Module"):
            raise Undecided
        return map(play_of(self).stand_in, real_of(self))

    def __getitem__(self, key: object) -> object:
        if is_torch(real_of(self), "nn", "Module"):
            return play_of(self).stand_in(real_of(self)[key])
        return play_of(self).unknown(self, key)

    def __setitem__(self, key: object, value: object) -> None:
        if is_tensor(real_of(self)) and (key is ... or (type(key) is slice and key == slice(None))):
            play_of(self).copy(self, value)
        else:
            play_of(self).unknown(self, key, value)

    def __enter__(self) -> object:
        return play_of(self).unknown(self)

    def __exit__(self, *_: object) -> None:
        pass

    def __add__(self, other: object) -> object:
        return play_of(self).unknown(self, other)

    __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __floordiv__ = __add__


def play_of(stand_in: StandIn) -> "Rehearsal":
    play: Rehearsal = object.__getattribute__(stand_in, "facts")[0]
    return play


def real_of(value: object) -> Any:
    return object.__getattribute__(value, "facts")[1] if type(value) is StandIn else value


def is_stored(value: object) -> bool:
    return type(value) is StandIn and object.__getattribute__(value, "facts")[2]


def known(value: object) -> Any:
    if (real := real_of(value)) is UNKNOWN:
        raise Undecided
    return real


def stand_ins_in(tree: object) -> list[StandIn]:
    return [leaf for _, leaf in leaves_of(tree) if type(leaf) is StandIn]
