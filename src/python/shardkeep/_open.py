"""Reads parts of a version's tensors, in one process and without MPI."""

import difflib
import operator
import os
from collections.abc import Iterator, Mapping
from types import EllipsisType
from typing import Any, SupportsIndex

import numpy as np

from . import _core
from ._errors import AbsentError
from ._load import StoredTensor, stored_tensors, wants_torch, warn_of_drift
from ._options import S3
from ._results import Info
from ._torch.tensors import empty
from ._torch.types import Tensor
from ._tree.names import HINTS, ITSELF

Index = SupportsIndex | slice | EllipsisType


class NoSuchTensorError(AbsentError, KeyError):
    """`get` and `in` of a mapping need a KeyError."""


def picked_by(indices: tuple[Index, ...], shape: tuple[int, ...]) -> list[int | range]:
    """One for each axis."""
    dots = [place for place, index in enumerate(indices) if index is ...]
    spare = len(shape) - len(indices) + len(dots)
    if len(dots) > 1 or spare < 0:
        raise IndexError(f"too many indices for the shape {shape}")
    at = dots[0] if dots else len(indices)
    picks: list[int | range] = []
    for axis, index in enumerate([*indices[:at], *[slice(None)] * spare, *indices[at + 1 :]]):
        size = shape[axis]
        if isinstance(index, slice):
            picks.append(range(size)[index])
        # NumPy and PyTorch give a bool, or an array of one element, another meaning.
        elif (
            not isinstance(index, SupportsIndex)
            or getattr(index, "ndim", None)
            or "bool" in str(getattr(index, "dtype", type(index)))
        ):
            raise TypeError(f"an index must be an integer, a slice or ..., and is {index!r}")
        elif -size <= (number := operator.index(index)) < size:
            picks.append(number % size)
        else:
            raise IndexError(f"the index {number} is outside axis {axis}, whose size is {size}")
    return picks


class LazyTensor:
    """A stored tensor. Indexing reads and checks only the blocks that have the wanted elements.

    It takes integers, slices and `...`, so `tensor[...]` is all of it.
    """

    def __init__(self, stored: StoredTensor, with_torch: bool) -> None:
        self._stored, self._with_torch = stored, with_torch

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._stored.shape)

    @property
    def dtype(self) -> str:
        """Its name, such as `"bfloat16"`."""
        return self._stored.dtype

    def __repr__(self) -> str:
        return f"LazyTensor({self.dtype}, {self.shape})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(LazyTensor(self._stored, with_torch=False)[...], dtype)

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape:
            raise TypeError("a scalar has no rows")
        return (self[row] for row in range(self.shape[0]))

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Tensor:
        picks = picked_by(index if isinstance(index, tuple) else (index,), self.shape)
        kept = [pick for pick in picks if isinstance(pick, range)]
        tensor, memory = empty(self.dtype, [len(pick) for pick in kept], self._with_torch)
        if not all(kept):
            return tensor
        ranges = [pick if isinstance(pick, range) else range(pick, pick + 1) for pick in picks]
        slices = [
            (min(one[0], one[-1]), len(one), abs(one.step) if one[1:] else 1) for one in ranges
        ]
        self._stored.contents.read_slices(self._stored.number, slices, memory)
        if backwards := [axis for axis, pick in enumerate(kept) if pick.step < 0]:
            if self._with_torch:
                return tensor.flip(backwards)
            return tensor[tuple(slice(None, None, 1 if pick.step > 0 else -1) for pick in kept)]
        return tensor


def key_of(stored: StoredTensor) -> str:
    path = stored.component if stored.name == ITSELF else f"{stored.component}/{stored.name}"
    return f"{path}[{stored.holder}]" if stored.holder else path


class Contents(Mapping[str, LazyTensor]):
    """One version's tensors, by `component/name`. Per-rank ones end in `[holder]`."""

    def __init__(self, contents: _core.Contents, with_torch: bool) -> None:
        self._contents = contents
        self._tensors = {
            key_of(stored): LazyTensor(stored, with_torch)
            for stored in stored_tensors(contents)
            if not stored.is_json and not stored.name.startswith(HINTS)
        }

    def info(self) -> Info:
        """The version's metadata."""
        return Info(**self._contents.info())

    def __getitem__(self, name: str) -> LazyTensor:
        if name not in self._tensors:
            near = difflib.get_close_matches(str(name), self._tensors, 1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise NoSuchTensorError(f"the version has no tensor {name!r}{hint}")
        return self._tensors[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


def open(address: str | os.PathLike[str], *, numpy: bool = False, s3: S3 | None = None) -> Contents:
    """Needs no MPI. A version's tensors by name, of which no bytes are read until they are indexed.

    `address` and `numpy` are as for `load`. A version in a folder stays readable if it is pruned.
    """
    contents = _core.Contents(os.fspath(address), {"s3": s3})
    warn_of_drift(contents, None)
    return Contents(contents, wants_torch(numpy))
