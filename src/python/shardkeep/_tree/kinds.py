"""Tells apart the things that a state can hold."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .._placement import PerRank
from .._random import RNG
from .._torch.imported import is_torch
from .._torch.tensors import is_tensor
from .tagged import take_apart
from .values import Above, inside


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
    return is_stateful(value) or isinstance(value, PerRank | RNG | SavedOptimizer)


def is_optimizer(value: object) -> bool:
    """Wrappers count too, which need not derive from PyTorch's class."""
    if isinstance(value, SavedOptimizer) or is_torch(value, "optim", "Optimizer"):
        return True
    groups = getattr(value, "param_groups", None) if is_stateful(value) else None
    return isinstance(groups, list) and all(
        isinstance(one, dict) and "params" in one for one in groups
    )


def items_of(container: Any) -> Iterable[tuple[Any, Any]]:
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def leaves_of(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(tree, Mapping | list | tuple):
        for key, item in items_of(tree):
            yield from leaves_of(item, (*path, key))
    else:
        yield path, tree


def is_plain(value: Any, key: str = "", above: Above = ()) -> bool:
    """Whether it can be stored as one value, if at all. `key` names it in a refusal."""
    if value is None or isinstance(value, int | float | str):
        return True
    if isinstance(value, Mapping | list | tuple):
        above = inside(above, value, key)
        return all(
            isinstance(item, int | float | str)
            or is_plain(item, f"{key}/{name}".lstrip("/"), above)
            for name, item in items_of(value)
        )
    if is_tensor(value) or is_object(value):
        return False
    parts = take_apart(value)
    return parts is None or is_plain(parts[1], key, inside(above, value, key))


def has_string_keys(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(key, str) for key in value)
