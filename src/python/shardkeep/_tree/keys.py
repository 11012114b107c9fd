"""Which keys a dict can have if they become the names of entries."""

import collections
import enum
from collections.abc import Collection
from typing import Any

import numpy as np

from .._errors import MisuseError
from .._torch import compound
from .kinds import KINDS, SCALARS, tag_of
from .names import HINTS, ITSELF, is_marker, join
from .records import fields_of, is_record


def has_lasting_text(key: Any) -> bool:
    """Whether every process writes it the same, if it has no address in it."""
    if type(key) in SCALARS or isinstance(key, str | complex | enum.Enum | np.number | np.bool_):
        return True
    if isinstance(key, frozenset) and len(key) > 1:
        # The order follows the hashes, which for text differ, and a restore adds them sorted.
        are_numbers = {int, float, bool}.issuperset(map(type, key))
        return are_numbers and list(key) == list(frozenset(sorted(key, key=repr)))
    if isinstance(key, tuple | frozenset):
        return all(map(has_lasting_text, key))
    if is_record(key):
        return all(map(has_lasting_text, fields_of(key).values()))
    return tag_of(key) in ("path", "range", "numpy_dtype", "dtype", "device")


def check_keys(path: str, keys: Collection[Any]) -> None:
    """Refuses those that a restore in another process would not find, or would take for ours."""
    where, types = path or "it", set(map(type, keys))
    if types == {int}:
        return
    if types != {str}:
        for key in keys:
            if not has_lasting_text(key) or (not isinstance(key, str) and " at 0x" in str(key)):
                raise MisuseError(
                    f"{where}: a key of type {type(key).__qualname__} has no name that is the same "
                    "in every process; use strings, such as those of `named_parameters()`"
                )
        keys = collections.Counter(map(str, keys))
        if twice := [text for text, count in keys.items() if count > 1]:
            raise MisuseError(f"two entries have the name {join(path, twice[0])!r}")
    if "/." not in "/" + "/".join(keys):
        return
    for key in keys:
        is_tag = len(keys) == 1 and key[0] == "." and key[1:] in (*KINDS, *compound.TAGS)
        if is_tag or key == ITSELF or is_marker(key) or f"{join(path, key)}/".startswith(HINTS):
            raise MisuseError(f"{where}: the key {key!r} is reserved; give it another name")
