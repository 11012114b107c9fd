"""Gives a restored value the classes of the one that it replaces, such as `defaultdict`."""

import collections
import copy
import enum
import pathlib
from typing import Any

from .._errors import MismatchError
from .._torch.imported import is_lazy, is_torch
from .tagged import (
    Fields,
    Member,
    copy_generator,
    fields_of,
    is_record,
    member_of,
    name_of,
    set_fields,
)


def like(live: Any, new: Any, in_place: bool = False) -> Any:
    """With `in_place`, records, deques and generators are changed, for those who refer to them."""
    if new is live or new is None or type(new) in (bool, int, float, str, bytes):
        return new
    if isinstance(new, Member | enum.Enum) and isinstance(live, enum.Enum):
        return member_of(type(live), new if isinstance(new, Member) else name_of(new))
    if (isinstance(new, Fields) or is_record(new)) and is_record(live):
        return like_record(live, new if isinstance(new, Fields) else fields_of(new), in_place)
    if isinstance(new, Member | Fields):
        raise MismatchError(
            f"the class {new.class_name} is not imported, and the state has nothing of it in that "
            "place"
        )
    if isinstance(new, dict):
        return like_dict(live if isinstance(live, dict) else {}, new, in_place)
    if isinstance(new, list | tuple | collections.deque):
        return like_sequence(live, new, in_place)
    if isinstance(new, set | frozenset):
        some = next(iter(live), None) if isinstance(live, set | frozenset) else None
        return type(new)(like_key(some, item) for item in new)
    if isinstance(new, pathlib.PurePath) and isinstance(live, pathlib.PurePath):
        return type(live)(new)
    kept = (is_lazy(new) and is_lazy(live)) or (in_place and copy_generator(live, new))
    return live if kept else new


def like_record(live: Any, fields: dict[str, Any], in_place: bool) -> Any:
    """A field that the program has gained since the save keeps its value."""
    old = fields_of(live)
    frozen = getattr(getattr(live, "__dataclass_params__", None), "frozen", False)
    return set_fields(
        live if in_place and not frozen else copy.copy(live),
        {name: like(old.get(name), item, in_place) for name, item in fields.items()},
    )


def like_key(some: Any, key: Any) -> Any:
    return like(some, key) if isinstance(key, Member) else key


def like_dict(live: dict[Any, Any], new: dict[Any, Any], in_place: bool) -> Any:
    result = copy.copy(live if type(live) is not dict else new)
    result.clear()
    for stored, item in new.items():
        key = like_key(next(iter(live), None), stored)
        result[key] = like(live.get(key), item, in_place)
    return result


def with_int_keys(live: Any, new: Any) -> Any:
    """Undoes what DCP does to a dict whose keys are numbers, where the live one has such keys."""
    if isinstance(live, list) and isinstance(new, list) and len(live) == len(new):
        return list(map(with_int_keys, live, new))
    if not isinstance(live, dict) or not isinstance(new, dict):
        return new
    numbers = {key for key in new if isinstance(key, str) and key.removeprefix("-").isdigit()}
    if live and all(type(key) is int for key in live) and numbers == new.keys():
        new = {int(key): item for key, item in new.items()}
    for key, item in new.items():
        new[key] = with_int_keys(live.get(key), item)
    return new


def like_sequence(live: Any, new: Any, in_place: bool) -> Any:
    """Items of a longer or shorter sequence are taken to be of the kind of the first."""
    old = list(live) if isinstance(live, list | tuple | collections.deque) else []
    if len(old) == len(new):
        items = [like(one, other, in_place) for one, other in zip(old, new, strict=True)]
    else:
        first = old[0] if old and (is_record(old[0]) or isinstance(old[0], enum.Enum)) else None
        items = [like(first if isinstance(item, Member | Fields) else None, item) for item in new]
    if isinstance(new, collections.deque):
        result = collections.deque(items, new.maxlen)
        return live if in_place and refill(live, result) else result
    if is_torch(live, "Size"):
        return type(live)(items)
    make = getattr(new, "_make", type(new))
    return (getattr(live, "_make", make) if len(old) == len(new) else make)(items)


def refill(live: Any, new: Any) -> bool:
    """Whether `live` is a container of the same kind, and now has the items of `new`."""
    if type(live) is not type(new) or getattr(live, "maxlen", 0) != getattr(new, "maxlen", 0):
        return False
    if isinstance(live, dict | set):
        live.clear()
        live.update(new)
    elif isinstance(live, list | collections.deque):
        live.clear()
        live.extend(new)
    else:
        return False
    return True
