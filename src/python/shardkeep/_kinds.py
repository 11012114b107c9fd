"""Tells apart the things that a state can hold."""

from collections.abc import Mapping
from typing import Any

from ._optimizer import SavedOptimizer
from ._placement import PerRank
from ._random import RNG
from ._tensors import is_tensor, is_torch
from ._values import DEEPEST


def is_stateful(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether it can be stored as one value, if at all."""
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return depth > DEEPEST or all(is_plain(item, depth + 1) for item in items)
    if value is None or isinstance(value, int | float | str):
        return True
    return not (
        is_tensor(value) or is_stateful(value) or isinstance(value, PerRank | RNG | SavedOptimizer)
    )


def has_string_keys(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(key, str) for key in value)


def unwrap(module: Any) -> Any:
    """DDP would put a prefix before each name."""
    inner = getattr(module, "_orig_mod", module)
    parallel = is_torch(inner, "nn", "parallel", "DistributedDataParallel") or is_torch(
        inner, "nn", "DataParallel"
    )
    return inner.module if parallel else inner


def contents_of(module: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its `state_dict`, and the same without what `torch.compile` adds to the names."""
    original = module.state_dict(keep_vars=True)
    return original, {name.replace("_orig_mod.", ""): item for name, item in original.items()}
