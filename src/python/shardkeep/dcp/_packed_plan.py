"""Spares DCP's coordinator the unpickling of every rank's plan.

DCP sends each plan there and back, and its usual planner for loads looks at none of them.
"""

import collections
import functools
import pickle
import uuid
import weakref

SENT: "weakref.WeakValueDictionary[str, PackedItems]" = weakref.WeakValueDictionary()


class PackedItems(collections.UserList[object]):
    """A plan's items. If nothing has looked at them on their way, the sender gets its own back."""

    def __reduce__(self) -> tuple[object, ...]:
        SENT[token := uuid.uuid4().hex] = self
        return unpack_items, (token, pickle.dumps(self.data))


class PickledItems(collections.UserList[object]):
    """Another rank's items, which are unpickled only if something looks at them."""

    message: tuple[str, bytes]

    @functools.cached_property
    def data(self) -> list[object]:  # type: ignore[override]
        return list(pickle.loads(self.message[1]))

    def __reduce__(self) -> tuple[object, ...]:
        return (list, (self.data,)) if "data" in vars(self) else (unpack_items, self.message)


def unpack_items(token: str, pickled: bytes) -> PackedItems | PickledItems:
    if (own := SENT.get(token)) is not None:
        return own
    items = PickledItems.__new__(PickledItems)
    items.message = token, pickled
    return items
