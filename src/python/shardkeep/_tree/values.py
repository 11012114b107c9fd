"""Plain values as JSON. What JSON lacks becomes an object with one key that starts with `$`."""

import collections
import enum
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._errors import MisuseError, UnsupportedError
from . import tagged

DEEPEST = 40
Above = tuple[int, ...]  # The `id` of each container that a value is in.
MAKERS: dict[str, Callable[[Any], Any]] = {
    "$tuple": tuple,
    "$set": set,
    "$frozenset": frozenset,
    "$dict": dict,
    "$counter": lambda pairs: collections.Counter(dict(pairs)),
    "$complex": lambda parts: complex(*parts),
    "$int": lambda digits: int(digits, 16),
    **{f"${tag}": make for tag, make in tagged.MAKERS.items()},
}


def refuse(key: str, value: object) -> MisuseError:
    return MisuseError(
        f"{key}: a value of type {type(value).__qualname__} cannot be stored; nothing is pickled"
    )


def inside(above: Above, container: object, key: str) -> Above:
    if id(container) in above:
        raise MisuseError(f"{key[:200] or 'it'}: it contains itself")
    if len(above) > DEEPEST:
        raise MisuseError(f"{key[:200]}: it nests deeper than {DEEPEST} levels")
    return (*above, id(container))


def is_tag(keys: list[Any]) -> bool:
    return len(keys) == 1 and keys[0].startswith("$")


def fits_an_object(keys: list[Any]) -> bool:
    """A JSON object is stored with its keys sorted, and a dict must keep its order."""
    return all(type(key) is str for key in keys) and keys == sorted(keys) and not is_tag(keys)


def encode(value: Any, key: str, above: Above = ()) -> Any:
    """`key` names the value in a refusal."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    elif isinstance(value, str) and not isinstance(value, enum.Enum):
        value = "".join(value) if type(value) is not str else value  # Such as `torch.__version__`.
    kind = type(value)
    if kind is int and not -(2**63) <= value < 2**64:
        return {"$int": f"{value:x}"}
    if kind is str and value.encode(errors="replace").decode() != value:
        raise MisuseError(f"{key}: the text is not valid Unicode")
    if value is None or kind in (bool, int, float, str, bytes):
        return value
    if kind is complex:
        return {"$complex": [value.real, value.imag]}
    above = inside(above, value, key)

    def inner(item: Any, name: object) -> Any:
        return encode(item, f"{key}/{name}", above)

    if isinstance(value, list | tuple):
        items = [inner(item, number) for number, item in enumerate(value)]
        return items if isinstance(value, list) else {"$tuple": items}
    if kind in (set, frozenset):  # Sorted, so that all ranks have the same.
        return {f"${kind.__name__}": sorted((inner(item, "?") for item in value), key=repr)}
    if not isinstance(value, Mapping):
        if (parts := tagged.take_apart(value)) is None:
            raise refuse(key, value)
        return {f"${parts[0]}": encode(parts[1], key, above)}
    names = list(value)
    if kind is not collections.Counter and fits_an_object(names):
        return {name: inner(item, name) for name, item in value.items()}
    pairs = [[inner(name, "?"), inner(item, name)] for name, item in value.items()]
    return {"$counter" if kind is collections.Counter else "$dict": pairs}


def decode(stored: Any) -> Any:
    if isinstance(stored, list):
        return [decode(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if not is_tag(list(stored)):
        return {name: decode(item) for name, item in stored.items()}
    ((tag, content),) = stored.items()
    if tag not in MAKERS:
        raise UnsupportedError(f"a value tagged {tag!r} needs a newer shardkeep")
    return MAKERS[tag](decode(content))
