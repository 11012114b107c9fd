"""Plain values as JSON. What JSON lacks becomes an object with one key that starts with `$`."""

import argparse
import collections
import copy
import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._errors import MisuseError, UnsupportedError

DEEPEST = 40
MAKERS: dict[str, Callable[[Any], Any]] = {
    "$tuple": tuple,
    "$set": set,
    "$frozenset": frozenset,
    "$dict": dict,
    "$counter": lambda pairs: collections.Counter(dict(pairs)),
    "$complex": lambda parts: complex(*parts),
    "$int": lambda digits: int(digits, 16),
}


def refuse(key: str, value: object) -> MisuseError:
    return MisuseError(
        f"{key}: a value of type {type(value).__qualname__} cannot be stored; nothing is pickled"
    )


def is_tag(keys: list[Any]) -> bool:
    return len(keys) == 1 and keys[0].startswith("$")


def fits_an_object(keys: list[Any]) -> bool:
    """A JSON object is stored with its keys sorted, and a dict must keep its order."""
    return all(type(key) is str for key in keys) and keys == sorted(keys) and not is_tag(keys)


def encode(value: Any, key: str, depth: int = 0) -> Any:
    """`key` names the value in a refusal."""
    if depth > DEEPEST:
        raise MisuseError(f"{key[:80]}: it nests deeper than {DEEPEST} levels, or contains itself")

    def inner(item: Any, name: object) -> Any:
        return encode(item, f"{key}/{name}", depth + 1)

    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    kind = type(value)
    if kind is int and not -(2**63) <= value < 2**64:
        return {"$int": f"{value:x}"}
    if kind is str and value.encode(errors="replace").decode() != value:
        raise MisuseError(f"{key}: the text is not valid Unicode")
    if value is None or kind in (bool, int, float, str, bytes):
        return value
    if kind is complex:
        return {"$complex": [value.real, value.imag]}
    if isinstance(value, list | tuple):
        items = [inner(item, number) for number, item in enumerate(value)]
        return items if isinstance(value, list) else {"$tuple": items}
    if kind in (set, frozenset):  # Sorted, so that all ranks have the same.
        return {f"${kind.__name__}": sorted((inner(item, "?") for item in value), key=repr)}
    if not isinstance(value, Mapping):
        raise refuse(key, value)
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


def like(live: Any, new: Any) -> Any:
    """A decoded value in the classes of the one that it replaces, such as `defaultdict`."""
    if isinstance(live, dict) and isinstance(new, dict):
        # DCP has turned number keys into strings.
        numbers = {
            str(key) for key in new if isinstance(key, str) and key.removeprefix("-").isdigit()
        }
        if live and all(type(key) is int for key in live) and numbers == new.keys():
            new = {int(key): item for key, item in new.items()}
        result = copy.copy(live if type(live) is not dict else new)
        result.clear()
        for key, item in new.items():
            result[key] = like(live.get(key), item)
        return result
    if isinstance(live, list | tuple) and isinstance(new, list | tuple) and len(live) == len(new):
        return getattr(live, "_make", type(new))(map(like, live, new))
    return new


def plain(value: Any, key: str) -> Any:
    """For metrics and configs, which other tools read: the nearest JSON, with no tags."""
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(value, argparse.Namespace) or (
        dataclasses.is_dataclass(value) and not isinstance(value, type)
    ):
        value = vars(value)
    if isinstance(value, Mapping):
        return {str(name): plain(item, f"{key}/{name}") for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, f"{key}/{number}") for number, item in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return plain(value.tolist(), key)
    raise refuse(key, value)
