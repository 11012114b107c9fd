"""Metrics and configs as the nearest plain JSON, which other tools read."""

import collections
import enum
import os
import random
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._errors import MisuseError
from .._torch.imported import is_dtensor, is_lazy, is_torch
from .._torch.streams import is_on_device
from . import records
from .size import check_size
from .values import Above, inside, refuse

PLAIN_TYPES = frozenset({type(None), bool, int, float, str, bytes})


def is_flat(values: dict[Any, Any]) -> bool:
    return PLAIN_TYPES.issuperset(map(type, values.values())) and {str}.issuperset(
        map(type, values)
    )


def nearest_json(
    value: Any,
    key: str,
    collective: bool = True,
    later: Callable[[Any], object] | None = None,
    above: Above = (),
) -> Any:
    """It has no tags. Only a `collective` call can gather a DTensor. `later` gives what stands for
    a tensor on a device, which is otherwise waited for.
    """
    if type(value) in PLAIN_TYPES:
        return value
    if type(value) is dict and is_flat(value):  # The metrics of every step.
        return dict(value)
    if not above:
        check_size(value, key, spelled_out=True)
    above = inside(above, value, key)
    if isinstance(value, enum.Enum):
        return value.name or records.name_of(value)
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, int):  # Such as a `Saved`.
        return int(value)
    if not isinstance(value, dict) and records.is_record(value):
        value = records.fields_of(value)
    if isinstance(value, Mapping):
        return {
            str(name.name if isinstance(name, enum.Enum) else name): nearest_json(
                item, f"{key}/{name}", collective, later, above
            )
            for name, item in value.items()
        }
    if isinstance(value, list | tuple | collections.deque | range | set | frozenset):
        items = [
            nearest_json(item, f"{key}/{i}", collective, later, above)
            for i, item in enumerate(value)
        ]
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
    if is_dtensor(value):
        value = whole_of(value, key, collective)
    if is_torch(value, "Tensor") and (value.is_quantized or "sparse" in str(value.layout)):
        value = value.dequantize() if value.is_quantized else value.to_dense()
    if later and is_on_device(value):
        torch = sys.modules["torch"]
        torch.empty((), dtype=value.dtype, device="cpu").tolist()  # It may have no numbers.
        return later(torch.view_as_real(value.resolve_conj()) if value.is_complex() else value)
    if hasattr(value, "tolist") and not is_lazy(value):
        return nearest_json(value.tolist(), key, collective, later, above)
    return describe(value, key)


def whole_of(tensor: Any, key: str, collective: bool) -> Any:
    if not collective and not all(one.is_replicate() for one in tensor.placements):
        raise MisuseError(
            f"{key}: this call is local, and cannot gather a DTensor; call full_tensor() on all "
            "ranks, or make it a metric of `step`"
        )
    with sys.modules["torch"].no_grad():
        whole = tensor.full_tensor()
    return whole.wait() if hasattr(whole, "wait") else whole  # Only its stream waits.


def describe(value: Any, key: str) -> Any:
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.dtype) or is_torch(value, "dtype") or is_torch(value, "device"):
        return str(value)
    if is_torch(value, "Generator"):
        return f"Generator(seed={value.initial_seed()})"
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return str(value)
    if type(value) is random.Random or is_lazy(value):
        return type(value).__name__
    raise refuse(key, value)
