"""Tells apart the things that a tree can hold, and has the table of those that have a tag."""

import argparse
import collections
import enum
import itertools
import pathlib
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .._errors import MismatchError
from .._placement import Dealt, PerRank
from .._random import RNG, numpy_state
from .._torch.imported import class_name, is_torch
from .._torch.tensors import is_structs
from .records import NAMESPACES, fields_of, is_record, make_dataclass, make_enum, name_of

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
FEW = 8  # For so few items, a look at all of them at once costs more than it saves.
LONGEST_ROW = 64
Function = Callable[..., object]
CONTAINERS = (dict, list, tuple, Mapping)


@dataclass
class SavedOptimizer:
    """The `state_dict` of an optimizer, from another format."""

    state: dict[Any, dict[str, Any]]
    param_groups: list[dict[str, Any]]
    knows_groups: bool = True  # Or they are only the parameters that have the same options.


def is_stateful(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def is_object(value: object) -> bool:
    """Whether it is more than data, and is restored by rules of its own."""
    is_marked = isinstance(value, (PerRank, Dealt, RNG, SavedOptimizer))
    return is_marked or is_stateful(value) or is_structs(value)


def is_container(value: object) -> bool:
    return isinstance(value, CONTAINERS) and not is_object(value)


def is_flat_optimizer(value: Any) -> bool:
    """Whether it has only `state.NAME.FIELD` and `param_groups.NAME.OPTION`, as DCP flattens."""
    return (
        has_string_keys(value)
        and all(key.startswith(("state.", "param_groups.")) for key in value)
        and any(key.startswith("param_groups.") for key in value)
    )


def has_string_keys(value: object) -> bool:
    return isinstance(value, Mapping) and all(issubclass(one, str) for one in {*map(type, value)})


def items_of(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def values_of(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, Mapping) else iter(container)


def has_only_scalars(container: object) -> bool:
    """It runs no Python code for each item, so it is the way past a million numbers."""
    return SCALARS.issuperset(map(type, values_of(container)))


def cells_of(rows: Iterable[Any], kind: type) -> Iterable[Any]:
    return itertools.chain.from_iterable(map(dict.values, rows) if kind is dict else rows)


def row_type_of(container: Any) -> type | None:
    """If it is a table, such as a history: many short lists, tuples or dicts of scalars.

    It runs no Python code for each row. Long rows may be one row many times over, and are left to
    a walk that notices that.
    """
    if len(container) <= FEW or len(types := set(map(type, values_of(container)))) > 1:
        return None
    if (kind := types.pop()) not in (list, tuple, dict):
        return None
    is_table = (
        max(map(len, values_of(container))) <= LONGEST_ROW
        and has_only_scalars(cells_of(values_of(container), kind))
        and (kind is not dict or has_only_scalars(cells_of(values_of(container), list)))
    )
    return kind if is_table else None


def is_plain(container: object) -> bool:
    """A quick yes for a container that has nothing but scalars, or is a table of them."""
    return has_only_scalars(container) or row_type_of(container) is not None


def leaves_of(tree: object, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(tree, CONTAINERS):
        for key, item in items_of(tree):
            yield from leaves_of(item, (*path, key))
    else:
        yield path, tree


def bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    kind = getattr(np.random, state["bit_generator"], None)
    if not (isinstance(kind, type) and issubclass(kind, np.random.BitGenerator)):
        raise MismatchError(f"NumPy has no generator {state['bit_generator']}")
    return kind()


def make_dtype(torch: ModuleType, name: str) -> object:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise MismatchError(f"this PyTorch has no dtype {name}")
    return dtype


def set_torch_state(generator: Any, parts: list[bytes]) -> None:
    torch = sys.modules["torch"]
    generator.set_state(torch.frombuffer(bytearray(parts[1]), dtype=torch.uint8))


class Kind(NamedTuple):
    """A type that is stored as a tag and parts, which are made of simpler types."""

    matches: Callable[[Any], bool]
    parts_of: Function
    make: Function
    set_state: Function | None = None  # Of a generator, from the parts.

    def join(self, parts: object) -> object:
        made = self.make(parts)
        if self.set_state and made is not parts:
            self.set_state(made, parts)
        return made


def of(*classes: type) -> Callable[[object], bool]:
    return lambda value: isinstance(value, classes)


def of_torch(
    name: str, parts_of: Function, make: Function, set_state: Function | None = None
) -> Kind:
    """In a program without PyTorch, the parts stand for the object."""
    return Kind(
        lambda value: is_torch(value, *name.split(".")),
        parts_of,
        lambda parts: make(sys.modules["torch"], parts) if "torch" in sys.modules else parts,
        set_state,
    )


KINDS = {
    "enum": Kind(of(enum.Enum), lambda one: [class_name(one), name_of(one)], make_enum),
    "path": Kind(of(pathlib.PurePath), str, pathlib.Path),
    "deque": Kind(
        of(collections.deque),
        lambda one: {"items": list(one), "maxlen": one.maxlen},
        lambda parts: collections.deque(parts["items"], parts["maxlen"]),
    ),
    "namespace": Kind(of(*NAMESPACES), fields_of, lambda fields: argparse.Namespace(**fields)),
    "dataclass": Kind(
        is_record, lambda one: {"class": class_name(one), "fields": fields_of(one)}, make_dataclass
    ),
    "range": Kind(
        of(range), lambda one: [one.start, one.stop, one.step], lambda ends: range(*ends)
    ),
    "numpy_dtype": Kind(
        lambda one: isinstance(one, np.dtype) and one.names is None, lambda one: one.str, np.dtype
    ),
    "numpy_generator": Kind(
        of(np.random.Generator),
        lambda one: numpy_state(one.bit_generator.state),
        lambda state: np.random.Generator(bit_generator(state)),
        lambda one, state: setattr(one.bit_generator, "state", state),
    ),
    "numpy_random_state": Kind(
        of(np.random.RandomState),
        lambda one: numpy_state(one.get_state(legacy=False)),
        lambda state: np.random.RandomState(bit_generator(state)),
        lambda one, state: one.set_state(state),
    ),
    "random": Kind(
        lambda one: type(one) is random.Random,
        random.Random.getstate,
        lambda _: random.Random(),
        random.Random.setstate,
    ),
    "dtype": of_torch("dtype", lambda one: str(one).removeprefix("torch."), make_dtype),
    "device": of_torch("device", str, lambda torch, name: torch.device(name)),
    "generator": of_torch(
        "Generator",
        lambda one: [str(one.device), one.get_state().numpy().tobytes()],
        lambda torch, parts: torch.Generator(parts[0]),
        set_torch_state,
    ),
    "uninitialized": of_torch(
        "nn.parameter.UninitializedTensorMixin",
        lambda _: None,
        lambda torch, _: torch.nn.UninitializedParameter(),
    ),
}


def tag_of(value: object) -> str | None:
    return next((tag for tag, kind in KINDS.items() if kind.matches(value)), None)


def take_apart(value: object) -> tuple[str, object] | None:
    """The tag and the parts, or None for a type that is not in the table."""
    return (tag, KINDS[tag].parts_of(value)) if (tag := tag_of(value)) else None
