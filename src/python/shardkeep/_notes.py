"""The metrics, the epoch and the extra of one call, on their way to the core."""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ._errors import MisuseError
from ._tree.nearest_json import nearest_json
from ._tree.unread import UnreadTensors

Metrics = Mapping[str, Any] | None
Converters = tuple[Callable[[], object], ...]


def whole_epoch(epoch: int | None) -> int | None:
    if epoch is not None and not (hasattr(epoch, "__index__") and abs(int(epoch)) < 2**63):
        raise MisuseError(f"the epoch must be a whole number, and is {epoch!r}")
    return None if epoch is None else operator.index(epoch)


class Notes:
    """The core makes the conversions, so that what one raises on one rank comes out on all."""

    __slots__ = ("converted", "has_unread", "unread")

    def __init__(self, unread: UnreadTensors) -> None:
        self.unread, self.has_unread = unread, False
        self.converted: dict[str, object] = {}

    def later(self, tensor: object) -> object:
        self.has_unread = True
        return self.unread.add(tensor)

    def convert(self, value: object, key: str, collective: bool = True) -> object:
        self.converted[key] = nearest_json(value, key, collective, self.later)
        return self.converted[key]

    def reader(self, *keys: str) -> Callable[[], object] | None:
        """It gives what was converted, with the values that were still on a device."""
        if not self.has_unread:
            return None
        return partial(self.unread.filled, [self.converted.get(key) for key in keys])

    def of_step(self, metrics: Metrics, epoch: int | None, extra: object) -> Converters:
        return (
            partial(self.convert, metrics, "metrics"),
            partial(whole_epoch, epoch),
            partial(self.convert, extra, "extra"),
            partial(self.reader, "metrics", "extra"),
        )

    def of_save(self, metrics: Metrics, epoch: int | None, extra: object) -> Converters:
        return (
            lambda: self.unread.filled(self.convert(metrics, "metrics")),
            partial(whole_epoch, epoch),
            lambda: self.unread.filled(self.convert(extra, "extra")),
            lambda: None,
        )
