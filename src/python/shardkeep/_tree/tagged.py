"""Objects of ordinary types, as a tag and contents from which they can be made again.

No code comes from the checkpoint. An Enum or a dataclass takes its class from the object that it
replaces, or else from a module that the program has imported itself.
"""

import argparse
import collections
import dataclasses
import enum
import pathlib
import random
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import MismatchError
from .._torch.imported import class_name, find_class, is_lazy, is_torch

NAMESPACES = (argparse.Namespace, types.SimpleNamespace)


class Fields(dict[str, Any]):
    """Stands for a dataclass whose class is not at hand."""

    class_name = ""


class Member(str):
    """Stands for a member of an Enum whose class is not at hand."""

    __slots__ = ("class_name",)
    class_name: str


def is_dataclass(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def fields_of(value: Any) -> dict[str, Any]:
    """Of a dataclass or a namespace."""
    if hasattr(value, "__dict__"):
        return dict(vars(value))
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def is_record(value: object) -> bool:
    return isinstance(value, NAMESPACES) or is_dataclass(value)


def numpy_state(state: dict[str, Any]) -> dict[str, Any]:
    return {
        key: numpy_state(item) if isinstance(item, dict) else np.asarray(item).tolist()
        for key, item in state.items()
    }


def name_of(member: enum.Enum) -> str:
    """Flags may be combined, and so go by their number."""
    return str(member.value) if isinstance(member, enum.Flag) else member.name


def take_apart(value: Any) -> tuple[str, Any] | None:
    """The tag and the contents, or None for another type."""
    if isinstance(value, enum.Enum):
        return "enum", [class_name(value), name_of(value)]
    if isinstance(value, pathlib.PurePath):
        return "path", str(value)
    if isinstance(value, collections.deque):
        return "deque", {"items": list(value), "maxlen": value.maxlen}
    if isinstance(value, NAMESPACES):
        return "namespace", fields_of(value)
    if is_dataclass(value):
        return "dataclass", {"class": class_name(value), "fields": fields_of(value)}
    if isinstance(value, range):
        return "range", [value.start, value.stop, value.step]
    if isinstance(value, np.dtype) and value.names is None:
        return "numpy_dtype", value.str
    if isinstance(value, np.random.Generator):
        return "numpy_generator", numpy_state(dict(value.bit_generator.state))
    if isinstance(value, np.random.RandomState):
        return "numpy_random_state", numpy_state(dict(value.get_state(legacy=False)))
    if type(value) is random.Random:
        return "random", value.getstate()
    if is_torch(value, "dtype"):
        return "dtype", str(value).removeprefix("torch.")
    if is_torch(value, "device"):
        return "device", str(value)
    if is_torch(value, "Generator"):
        return "generator", [str(value.device), value.get_state().numpy().tobytes()]
    return ("uninitialized", None) if is_lazy(value) else None


def member_of(kind: Any, name: str) -> Any:
    if issubclass(kind, enum.Flag):
        return kind(int(name))
    if name not in kind.__members__:
        raise MismatchError(f"{kind.__qualname__} has no member {name}")
    return kind[name]


def make_enum(content: list[str]) -> Any:
    kind = find_class(content[0])
    if kind is not None and issubclass(kind, enum.Enum):
        return member_of(kind, content[1])
    member = Member(content[1])
    member.class_name = content[0]
    return member


def set_fields(record: Any, fields: dict[str, Any]) -> Any:
    """Also of a frozen dataclass."""
    for name, item in fields.items():
        object.__setattr__(record, name, item)
    return record


def make_dataclass(content: dict[str, Any]) -> Any:
    kind = find_class(content["class"])
    if kind is not None and dataclasses.is_dataclass(kind):
        return set_fields(object.__new__(kind), content["fields"])
    fields = Fields(content["fields"])
    fields.class_name = content["class"]
    return fields


def bit_generator(state: dict[str, Any]) -> Any:
    kind = getattr(np.random, state["bit_generator"], None)
    if not (isinstance(kind, type) and issubclass(kind, np.random.BitGenerator)):
        raise MismatchError(f"NumPy has no generator {state['bit_generator']}")
    return kind()


def make_numpy_generator(state: dict[str, Any]) -> Any:
    generator = np.random.Generator(bit_generator(state))
    generator.bit_generator.state = state
    return generator


def make_random_state(state: dict[str, Any]) -> Any:
    generator = np.random.RandomState(bit_generator(state))
    generator.set_state(state)
    return generator


def make_random(state: Any) -> Any:
    generator = random.Random()
    generator.setstate(state)
    return generator


def with_torch(make: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    """In a program without PyTorch, the contents stand for the object."""
    return lambda content: (
        make(sys.modules["torch"], content) if "torch" in sys.modules else content
    )


def make_dtype(torch: Any, name: str) -> Any:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise MismatchError(f"this PyTorch has no dtype {name}")
    return dtype


def make_generator(torch: Any, content: list[Any]) -> Any:
    state = torch.frombuffer(bytearray(content[1]), dtype=torch.uint8)
    return torch.Generator(content[0]).set_state(state)


MAKERS: dict[str, Callable[[Any], Any]] = {
    "enum": make_enum,
    "path": pathlib.Path,
    "deque": lambda content: collections.deque(content["items"], content["maxlen"]),
    "namespace": lambda fields: argparse.Namespace(**fields),
    "dataclass": make_dataclass,
    "range": lambda parts: range(*parts),
    "numpy_dtype": np.dtype,
    "numpy_generator": make_numpy_generator,
    "numpy_random_state": make_random_state,
    "random": make_random,
    "dtype": with_torch(make_dtype),
    "device": with_torch(lambda torch, name: torch.device(name)),
    "generator": with_torch(make_generator),
    "uninitialized": with_torch(lambda torch, _: torch.nn.UninitializedParameter()),
}


def copy_generator(live: Any, new: Any) -> bool:
    """Whether they are generators of one kind, and `live` now has the state of `new`."""
    if type(live) is not type(new):
        return False
    if isinstance(live, np.random.Generator):
        live.bit_generator.state = new.bit_generator.state
    elif isinstance(live, np.random.RandomState):
        live.set_state(new.get_state(legacy=False))
    elif isinstance(live, random.Random):
        live.setstate(new.getstate())
    elif is_torch(live, "Generator"):
        live.set_state(new.get_state())
    else:
        return False
    return True
