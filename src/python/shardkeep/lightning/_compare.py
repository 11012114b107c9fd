"""Compares the states of a program's objects, whatever devices their tensors are on."""

import copy
from typing import Any

import numpy as np
import torch

from .._tree.compare import is_same
from .._tree.kinds import SCALARS, leaves_of

Path = tuple[Any, ...]


def is_equal(one: object, other: object) -> bool:
    if type(one) in SCALARS and type(other) in SCALARS:
        return one == other or (one != one and other != other)
    if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
        other = other.to(one.device)
    return is_same(one, other)


def differences(one: dict[Path, object], other: dict[Path, object]) -> set[Path]:
    both = one.keys() & other.keys()
    return (one.keys() ^ other.keys()) | {at for at in both if not is_equal(one[at], other[at])}


def differ(one: object, other: object) -> bool:
    return bool(differences(dict(leaves_of(one)), dict(leaves_of(other))))


def is_float(leaf: object) -> bool:
    if isinstance(leaf, torch.Tensor):
        return bool(leaf.is_floating_point())
    if isinstance(leaf, np.ndarray | np.generic):
        return bool(leaf.dtype.kind == "f")
    return isinstance(leaf, float)


def exact_leaves(tree: object) -> dict[Path, object]:
    """Copies of the leaves that could be a place in the data, which statistics are not."""
    return copy.deepcopy({at: leaf for at, leaf in leaves_of(tree) if not is_float(leaf)})
