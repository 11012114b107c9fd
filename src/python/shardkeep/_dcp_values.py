"""The values that DCP has pickled, for a load that does not trust the run."""

import collections
import datetime
import decimal
import fractions
import io
import pathlib
import random
import uuid
from typing import Any

import torch

from ._errors import UnsupportedError
from ._unpickle import load_weights_only, refused_name


class DequeItems(list[Any]):
    """Stands for a deque, since `weights_only` appends only to lists. It is pickled as a deque."""

    def __init__(self, items: Any = (), maxlen: int | None = None) -> None:
        super().__init__(items)
        self.maxlen = maxlen

    def __reduce__(self) -> tuple[Any, ...]:
        return collections.deque, ((), self.maxlen), None, iter(self)


ORDINARY = [
    *(bytes, frozenset, range, slice, io.BytesIO, random.Random, uuid.UUID, pathlib.PurePosixPath),
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone),
    *(decimal.Decimal, fractions.Fraction, (DequeItems, "collections.deque")),
]


def without_code(name: str, pickled: io.BytesIO) -> io.BytesIO:
    """DCP's planners unpickle whatever they get, so they get a new pickle of a checked value."""
    try:
        value = load_weights_only(pickled, ORDINARY)
    except Exception as error:
        raise UnsupportedError(
            f"{name}: it holds {refused_name(error)}, and unpickling that can run any code; give "
            "the Reader trust=True if you know who made the run"
        ) from error
    torch.save(value, checked := io.BytesIO())
    checked.seek(0)
    return checked
