"""Dataclasses, namespaces and Enums, whose classes are the program's.

No code comes from the checkpoint. Each takes its class from the object that it replaces, or else
from a module that the program has imported itself.
"""

import argparse
import dataclasses
import enum
import types
from typing import Any

from .._errors import MismatchError
from .._torch.imported import find_class

NAMESPACES = (argparse.Namespace, types.SimpleNamespace)


class Fields(dict[str, Any]):
    """Stands for a dataclass whose class is not at hand."""

    class_name = ""


class Member(str):
    """Stands for a member of an Enum whose class is not at hand."""

    __slots__ = ("class_name",)
    class_name: str


def is_record(value: object) -> bool:
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_dataclass or isinstance(value, NAMESPACES)


def fields_of(record: Any) -> dict[str, Any]:
    if hasattr(record, "__dict__"):
        return dict(vars(record))
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def set_fields(record: object, fields: dict[str, object]) -> object:
    """Also of a frozen dataclass."""
    for name, item in fields.items():
        object.__setattr__(record, name, item)
    return record


def make_dataclass(parts: dict[str, Any]) -> object:
    kind = find_class(parts["class"])
    if kind is not None and dataclasses.is_dataclass(kind):
        return set_fields(object.__new__(kind), parts["fields"])
    fields = Fields(parts["fields"])
    fields.class_name = parts["class"]
    return fields


def name_of(member: enum.Enum) -> str:
    """Flags may be combined, and so go by their number."""
    return str(member.value) if isinstance(member, enum.Flag) else member.name


def member_of(kind: type[enum.Enum], name: str) -> enum.Enum:
    if issubclass(kind, enum.Flag):
        return kind(int(name))
    if name not in kind.__members__:
        raise MismatchError(f"{kind.__qualname__} has no member {name}")
    return kind[name]


def make_enum(parts: list[str]) -> object:
    kind = find_class(parts[0])
    if kind is not None and issubclass(kind, enum.Enum):
        return member_of(kind, parts[1])
    member = Member(parts[1])
    member.class_name = parts[0]
    return member
