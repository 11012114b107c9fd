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
import pickle
import random
import types
import uuid
import zoneinfo
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self, TypeGuard

import numpy as np
import torch

from .._convert.unpickle import load_weights_only, refused_name
from .._errors import UnsupportedError
from .._torch.imported import find_class

FACTORY = "shardkeep.default_factory"


@dataclasses.dataclass(frozen=True, slots=True)
class DequeMark:
    """The first item of a list that stands for a deque."""

    maxlen: int | None


def deque_items(items: Iterable[object] = (), maxlen: int | None = None) -> list[object]:
    """Stands for a deque, since `weights_only` appends only to a list, and not to a subclass."""
    return [DequeMark(maxlen), *items]


def defaultdict_items(factory: object = None) -> object:
    """Stands for a defaultdict, since `weights_only` refuses to set the items of one."""
    items: object = collections.OrderedDict()
    vars(items)[FACTORY] = factory
    return items


def zone(key: str, _from_cache: bool) -> zoneinfo.ZoneInfo:
    return zoneinfo.ZoneInfo(key)


def refusal(kind: type, *attribute: str) -> TypeError:
    """In PyTorch's words, which `refused_name` reads."""
    return TypeError("GLOBAL " + ".".join((kind.__module__, kind.__qualname__, *attribute)))


def is_only_data(kind: type) -> bool:
    sets_fields = vars(dataclasses)["_dataclass_setstate"]  # Of a frozen one with slots.
    if getattr(kind, "__setstate__", sets_fields) is not sets_fields:
        return False
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_make")
    return is_named_tuple or issubclass(kind, enum.Enum) or dataclasses.is_dataclass(kind)


class StandIn:
    """Collects an object's data. Its pickle makes the object without calling a constructor."""

    kind: ClassVar[type]
    nested: ClassVar[dict[str, type["StandIn"]]]

    def __new__(cls, *items: object) -> Self:
        if not is_only_data(cls.kind):
            raise refusal(cls.kind)
        self = super().__new__(cls)
        vars(self).update(items=items, fields=None)
        return self

    def __setstate__(self, fields: object) -> None:
        vars(self)["fields"] = fields

    def __reduce__(self) -> tuple[object, ...]:
        kind, items, fields = self.kind, vars(self)["items"], vars(self)["fields"]
        if issubclass(kind, enum.Enum):
            (value,) = items
            return kind, (value,)
        if items and not issubclass(kind, tuple):
            raise refusal(kind)
        base = tuple if issubclass(kind, tuple) else object
        return vars(copyreg)["_reconstructor"], (kind, base, items), fields


def is_stand_in(value: object) -> TypeGuard[type[StandIn]]:
    return isinstance(value, type) and issubclass(value, StandIn)


def stand_in_for(kind: type) -> type[StandIn]:
    nested = {
        name: stand_in_for(inner)
        for name, inner in vars(kind).items()
        if isinstance(inner, type) and inner.__qualname__ == f"{kind.__qualname__}.{name}"
    }
    return type("StandIn", (StandIn,), {"kind": kind, "nested": nested})


def attribute(owner: object, name: str) -> object:
    """Stands for `getattr`, by which a pickle names a nested class or ZoneInfo's constructor."""
    if owner is zoneinfo.ZoneInfo and name == "_unpickle":
        return zone
    if not is_stand_in(owner):
        raise refusal(owner if isinstance(owner, type) else type(owner), name)
    if (inner := owner.nested.get(name)) is None:
        raise refusal(owner.kind, name)
    return inner


ORDINARY: list[object] = [
    *(bool, int, float, str, list, tuple, dict),  # As the factories of defaultdicts.
    *(bytes, frozenset, range, slice, io.BytesIO, random.Random, uuid.UUID, pathlib.PurePosixPath),
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone),
    *(decimal.Decimal, fractions.Fraction, collections.ChainMap, zoneinfo.ZoneInfo, zone),
    # Not the structured dtype, whose pickle could pass bytes off as pointers to objects.
    *(np.dtypes.DateTime64DType, np.dtypes.TimeDelta64DType, np.dtypes.BytesDType),
    torch.torch_version.TorchVersion,
    (..., "builtins.Ellipsis"),
    (deque_items, "collections.deque"),
    (defaultdict_items, "collections.defaultdict"),
    (attribute, "builtins.getattr"),
]


def with_nested(stand_in: type[StandIn], name: str) -> Iterator[tuple[type, str]]:
    yield stand_in, name
    for inner_name, inner in stand_in.nested.items():
        yield from with_nested(inner, f"{name}.{inner_name}")


def classes_of_program(pickled: io.BytesIO) -> Iterator[tuple[type, str]]:
    """For the Enums, dataclasses and named tuples of modules that the program has imported."""
    names = torch.serialization.get_unsafe_globals_in_checkpoint(pickled)
    pickled.seek(0)
    for name in names:
        if (kind := find_class(":".join(name.rsplit(".", 1)))) is not None:
            stand_in = stand_in_for(kind)
            if is_only_data(kind) or stand_in.nested:
                yield from with_nested(stand_in, name)


class StrayMarkError(Exception):
    """A pickler has taken what stands for a deque for a list."""


def reduction_of(value: Any) -> Any:
    if type(value) is list and value and isinstance(value[0], DequeMark):
        return collections.deque, ((), value[0].maxlen), None, iter(value[1:])
    if isinstance(value, DequeMark):
        raise StrayMarkError
    if value is deque_items:  # The class itself, as the factory of a defaultdict.
        return type, (collections.deque(),)
    if is_stand_in(value):
        raise refusal(value.kind)
    fields = {} if isinstance(value, type) else getattr(value, "__dict__", {})
    if "__reduce_ex__" in fields:  # With it, the run could name a module for pickle to import.
        raise refusal(type(value), "__reduce_ex__")
    if FACTORY in fields:
        return collections.defaultdict, (fields[FACTORY],), None, None, iter(value.items())
    return NotImplemented


def repickled(value: object, base: type) -> io.BytesIO:
    pickler = type("Repickler", (base,), {"reducer_override": staticmethod(reduction_of)})
    module = types.SimpleNamespace(__name__="pickle", Pickler=pickler)
    torch.save(value, pickled := io.BytesIO(), pickle_module=module)
    pickled.seek(0)
    return pickled


def without_code(name: str, pickled: io.BytesIO) -> io.BytesIO:
    """DCP's planners unpickle whatever they get, so they get a new pickle of a checked value."""
    try:
        value = load_weights_only(pickled, [*ORDINARY, *classes_of_program(pickled)])
        try:
            return repickled(value, pickle.Pickler)
        except StrayMarkError:  # Only the slower pickler, in Python, asks how to reduce a list.
            return repickled(value, pickle._Pickler)
    except Exception as error:
        raise UnsupportedError(
            f"{name}: it holds {refused_name(error)}, and unpickling that can run any code; give "
            "the Reader trust=True if you know who made the run"
        ) from error
