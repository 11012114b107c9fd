"""Values as JSON. What JSON lacks becomes an object with one key that starts with `$`."""

import collections
import enum
import itertools
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from .._errors import MisuseError, UnsupportedError
from .kinds import FEW, KINDS, SCALARS, cells_of, has_only_scalars, row_type_of, take_apart

DEEPEST = 100  # As the core's `max_json_depth`.
INTEGERS = range(-(2**63), 2**64)  # Those that the core's JSON has.
Above = tuple[int, ...]  # The `id` of each container that a value is in.
MAKERS: dict[str, Callable[[Any], object]] = {
    "$tuple": tuple,
    "$set": set,
    "$frozenset": frozenset,
    "$dict": dict,
    "$counter": lambda pairs: collections.Counter(dict(pairs)),
    "$complex": lambda parts: complex(*parts),
    "$int": lambda digits: int(digits, 16),
    **{f"${tag}": kind.join for tag, kind in KINDS.items()},
}


def refuse(key: str, value: object) -> MisuseError:
    return MisuseError(
        f"{key}: a value of type {type(value).__qualname__} cannot be stored; nothing is pickled"
    )


def inside(above: Above, container: object, key: str) -> Above:
    if id(container) in above:
        raise MisuseError(f"{key[:200] or 'it'}: it contains itself")
    if len(above) >= DEEPEST:
        raise MisuseError(f"{key[:200]}: it nests deeper than {DEEPEST} levels")
    return (*above, id(container))


def is_tag(keys: Collection[str]) -> bool:
    return len(keys) == 1 and min(keys).startswith("$")


def are_sorted(keys: Collection[str]) -> bool:
    return all(map(operator.lt, keys, itertools.islice(keys, 1, None)))


def fits_an_object(keys: Collection[Any]) -> bool:
    """A JSON object is stored with its keys sorted, and a dict must keep its order."""
    return {str}.issuperset(map(type, keys)) and are_sorted(keys) and not is_tag(keys)


def is_unicode(text: str) -> bool:
    return text.isascii() or text.encode(errors="replace").decode() == text


def are_json(items: Collection[Any]) -> bool:
    """Whether each is its own encoding. It spares a million numbers a million calls."""
    types = set(map(type, items))

    def those(kind: type) -> Collection[Any]:
        return items if len(types) == 1 else [item for item in items if type(item) is kind]

    return (
        types <= SCALARS
        and (int not in types or (min(ints := those(int)) in INTEGERS and max(ints) in INTEGERS))
        and (
            str not in types or all(map(is_unicode, itertools.filterfalse(str.isascii, those(str))))
        )
    )


def encode_table(rows: Collection[Any]) -> Collection[Any] | None:
    """What `encode` makes of each row, or None if this is no table of what `are_json`."""
    if not (kind := row_type_of(rows)) or not are_json(list(cells_of(rows, kind))):
        return None
    if kind is not dict:
        return rows if kind is list else [{"$tuple": row} for row in rows]
    if not are_json(list(cells_of(rows, list))):  # The keys.
        return None
    unfit = set(itertools.filterfalse(fits_an_object, set(map(tuple, rows))))
    spellings = zip(rows, map(tuple, rows), map(dict.items, rows), strict=True)
    return [{"$dict": pairs} if keys in unfit else row for row, keys, pairs in spellings]


def encode(value: Any, key: str, above: Above = ()) -> Any:
    """`key` names the value in a refusal. The result may share containers with the value."""
    if isinstance(value, (np.number, np.bool_, np.str_, np.bytes_)):
        value = value.item()
    elif isinstance(value, str) and not isinstance(value, enum.Enum):
        value = "".join(value) if type(value) is not str else value  # Such as `torch.__version__`.
    elif isinstance(value, int) and not isinstance(value, (bool, enum.Enum)):
        value = int(value)  # Such as a `Saved`.
    kind = type(value)
    if kind is int and value not in INTEGERS:
        return {"$int": f"{value:x}"}
    if kind is str and not is_unicode(value):
        raise MisuseError(f"{key}: the text is not valid Unicode")
    if kind in SCALARS:
        return value
    if kind is complex:
        return {"$complex": [value.real, value.imag]}
    above = inside(above, value, key)

    def each(items: Collection[Any], names: Any) -> Collection[Any]:
        if len(items) > FEW and are_json(items):
            return items
        return encode_table(items) or [
            encode(one, f"{key}/{name}", above) for one, name in zip(items, names, strict=False)
        ]

    if isinstance(value, list | tuple):
        items = each(value if kind is list else list(value), itertools.count())
        return items if isinstance(value, list) else {"$tuple": items}
    if kind in (set, frozenset):  # Sorted, so that all ranks have the same.
        return {f"${kind.__name__}": sorted(each(value, itertools.repeat("?")), key=repr)}
    if not isinstance(value, Mapping):
        if (parts := take_apart(value)) is None:
            raise refuse(key, value)
        return {f"${parts[0]}": encode(parts[1], key, above)}
    names, given = value.keys(), value.values()
    items = each(given, names)
    is_as_given = kind is dict and items is given
    if kind is not collections.Counter and fits_an_object(names):
        return value if is_as_given else dict(zip(names, items, strict=True))
    keys = each(names, itertools.repeat("?"))
    pairs = value.items() if is_as_given and keys is names else list(zip(keys, items, strict=True))
    return {"$counter" if kind is collections.Counter else "$dict": pairs}


def decode(stored: Any) -> Any:
    if isinstance(stored, list | tuple):
        return list(stored if has_only_scalars(stored) else map(decode, stored))
    if not isinstance(stored, dict):
        return stored
    if not is_tag(stored):
        return {name: decode(item) for name, item in stored.items()}
    ((tag, content),) = stored.items()
    if tag not in MAKERS:
        raise UnsupportedError(f"a value tagged {tag!r} needs a newer shardkeep")
    return MAKERS[tag](decode(content))
