"""Spares DCP's coordinator the unpickling of every rank's plan.

DCP sends each plan there and back, and its usual planner for loads looks at none of them.
"""

import collections
import functools
import pickle
import uuid
import weakref
from typing import Any

SENT: "weakref.WeakValueDictionary[str, Packed]" = weakref.WeakValueDictionary()


class Packed(collections.UserList[Any]):
    """A plan's items. If nothing has looked at them on their way, the sender gets its own back."""

    def __reduce__(self) -> tuple[Any, ...]:
        SENT[token := uuid.uuid4().hex] = self
        return arrive, (token, pickle.dumps(self.data))


class Unopened(collections.UserList[Any]):
    parcel: tuple[str, bytes]

    @functools.cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        return list(pickle.loads(self.parcel[1]))

    def __reduce__(self) -> tuple[Any, ...]:
        return (list, (self.data,)) if "data" in vars(self) else (arrive, self.parcel)


def arrive(token: str, pickled: bytes) -> Any:
    if (own := SENT.get(token)) is not None:
        return own
    items = Unopened.__new__(Unopened)
    items.parcel = token, pickled
    return items
