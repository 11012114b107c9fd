"""The values that DCP has pickled, for a load that does not trust the run."""

import collections
import copyreg
import dataclasses
import datetime
import decimal
import enum
import fractions
import io
import pathlib
import random
import uuid
from typing import Any

import torch

from ._errors import UnsupportedError
from ._loaded_modules import find_class
from ._unpickle import load_weights_only, refused_name


class DequeItems(list[Any]):
    """Stands for a deque, since `weights_only` appends only to lists. It is pickled as a deque."""

    def __init__(self, items: Any = (), maxlen: int | None = None) -> None:
        super().__init__(items)
        self.maxlen = maxlen

    def __reduce__(self) -> tuple[Any, ...]:
        return collections.deque, ((), self.maxlen), None, iter(self)


ORDINARY: list[Any] = [
    *(bytes, frozenset, range, slice, io.BytesIO, random.Random, uuid.UUID, pathlib.PurePosixPath),
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone),
    *(decimal.Decimal, fractions.Fraction, (DequeItems, "collections.deque")),
]


def is_only_data(kind: Any) -> bool:
    if kind is None or hasattr(kind, "__setstate__"):
        return False
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_make")
    return is_named_tuple or issubclass(kind, enum.Enum) or dataclasses.is_dataclass(kind)


def stand_in_for(kind: Any) -> type:
    """Collects an object's data. Its pickle makes the object without calling a constructor."""

    class StandIn:
        def __new__(cls, *items: Any) -> Any:
            self = super().__new__(cls)
            vars(self).update(items=items, fields=None)
            return self

        def __setstate__(self, fields: Any) -> None:
            vars(self)["fields"] = fields

        def __reduce__(self) -> tuple[Any, ...]:
            items, fields = vars(self)["items"], vars(self)["fields"]
            if issubclass(kind, enum.Enum):
                (value,) = items
                return kind, (value,)
            if items and not issubclass(kind, tuple):
                raise TypeError(f"GLOBAL {kind.__module__}.{kind.__name__} is called")
            base = tuple if issubclass(kind, tuple) else object
            return vars(copyreg)["_reconstructor"], (kind, base, items), fields

    return StandIn


def classes_of_program(pickled: io.BytesIO) -> list[tuple[type, str]]:
    """For the Enums, dataclasses and named tuples of modules that the program has imported."""
    names = torch.serialization.get_unsafe_globals_in_checkpoint(pickled)
    pickled.seek(0)
    kinds = {name: find_class(":".join(name.rsplit(".", 1))) for name in names}
    return [(stand_in_for(kind), name) for name, kind in kinds.items() if is_only_data(kind)]


def without_code(name: str, pickled: io.BytesIO) -> io.BytesIO:
    """DCP's planners unpickle whatever they get, so they get a new pickle of a checked value."""
    try:
        value = load_weights_only(pickled, ORDINARY + classes_of_program(pickled))
        torch.save(value, checked := io.BytesIO())
    except Exception as error:
        raise UnsupportedError(
            f"{name}: it holds {refused_name(error)}, and unpickling that can run any code; give "
            "the Reader trust=True if you know who made the run"
        ) from error
    checked.seek(0)
    return checked
