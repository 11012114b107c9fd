"""Hands tensors and arrays to the core. PyTorch is used only if the program has imported it."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._core import Entries, Slot
from ._errors import MisuseError
from ._placement import Shard, is_dtensor, local_part

# DLPack and NumPy lack some dtypes, so all cross as one that has the same size.
SAME_SIZE = {1: "uint8", 2: "int16", 4: "int32", 8: "int64", 16: "complex128"}


@dataclass(frozen=True)
class Mode:
    watch: bool = False  # Changes before a fence are to be noticed.
    cast: bool = False  # The restore converts between floating-point types.


@dataclass
class Streamed:
    """A tensor that is not in memory, and can only be saved."""

    dtype: str
    shape: Sequence[int]
    read: Callable[[int, memoryview], None]


def is_torch(value: object, *path: str) -> bool:
    """Whether the value is of a class of PyTorch, such as `"nn", "Module"`."""
    found: Any = sys.modules.get("torch")
    for name in path:
        found = getattr(found, name, None)
    return found is not None and isinstance(value, found)


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray | Shard | Streamed) or is_torch(value, "Tensor")


def dtype_name(tensor: Any) -> str:
    return (
        tensor.dtype.name
        if isinstance(tensor, np.ndarray)
        else str(tensor.dtype).removeprefix("torch.")
    )


class Declarer:
    """Declares the tensors of one component, in one save or restore."""

    def __init__(self, entries: Entries, restoring: bool, mode: Mode) -> None:
        self.entries = entries
        self.restoring = restoring
        self.mode = mode
        self.copies: dict[object, Any] = {}

    def declare(self, slot: Slot, value: Any) -> None:
        try:
            self.place(slot, value)
        except (MisuseError, TypeError, BufferError) as error:
            raise MisuseError(f"{slot.name}: {error}") from error

    def place(self, slot: Slot, value: Any) -> None:
        if isinstance(value, Streamed):
            self.entries.streamed(slot, value.dtype, value.shape, value.read, value)
            return
        if isinstance(value, Shard):
            if is_dtensor(value.local) or not hasattr(value.local, "dtype"):
                raise MisuseError("a Shard holds one plain tensor or array")
            slot.place_boxes(value.global_shape, [(value.offset, (), ())])
            value = value.local
        elif is_dtensor(value):
            shape = tuple(value.shape)
            value, boxes = local_part(value)
            slot.place_boxes(shape, boxes)
        if isinstance(value, np.ndarray):
            self.entries.tensor(slot, self.memory_of_array(slot, value), dtype_name(value), None)
        else:
            watched = self.mode.watch and not value.is_inference()
            revision = (lambda: value._version) if watched else None
            self.entries.tensor(
                slot, self.memory_of_tensor(slot, value), dtype_name(value), revision
            )

    def memory_of_array(self, slot: Slot, array: Any) -> Any:
        if (
            array.dtype.hasobject
            or array.dtype.kind in "SUMm"
            or array.itemsize not in SAME_SIZE
            or np.ma.isMaskedArray(array)
        ):
            raise MisuseError(f"a {type(array).__name__} of {array.dtype} cannot be stored")
        loads = self.restoring and self.entries.will_load(slot)
        if loads and not array.flags.writeable:
            raise MisuseError("the array is read-only")
        if not array.dtype.isnative or any(s < 0 or s % array.itemsize for s in array.strides):
            live, array = array, array.astype(array.dtype.newbyteorder("="), order="C")
            if loads:
                self.entries.after_restore(lambda: np.copyto(live, array))
        return np.asarray(array).view(SAME_SIZE[array.itemsize])

    def memory_of_tensor(self, slot: Slot, tensor: Any) -> Any:
        torch = sys.modules["torch"]
        if (
            tensor.layout != torch.strided
            or tensor.is_quantized
            or tensor.is_nested
            or tensor.is_meta
        ):
            raise MisuseError("a sparse, quantised, nested or meta tensor cannot be stored")
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise MisuseError(f"a {type(tensor).__name__} cannot be stored")
        live = memory = tensor.detach()
        if not live.is_cpu or live.is_conj() or live.is_neg():
            key = (
                live.device,
                live.data_ptr(),
                live.shape,
                live.stride(),
                live.dtype,
                live.is_conj(),
                live.is_neg(),
            )
            if key not in self.copies:  # Tied tensors stay tied.
                self.copies[key] = live.cpu().resolve_conj().resolve_neg()
            memory = self.copies[key]
            if self.restoring and self.entries.will_load(slot):
                self.entries.after_restore(lambda: live.copy_(memory))
        return memory.view(getattr(torch, SAME_SIZE[memory.element_size()]))


def empty(dtype: str, shape: Sequence[int], with_torch: bool) -> tuple[Any, Any]:
    """A new tensor or array, and its bytes."""
    if with_torch:
        import torch

        tensor = torch.empty(tuple(shape), dtype=getattr(torch, dtype), device="cpu")
        return tensor, tensor.view(-1).view(torch.uint8)
    if not hasattr(np, dtype):
        raise MisuseError(f"NumPy has no {dtype}; install PyTorch")
    array = np.empty(shape, dtype)
    return array, array.reshape(-1).view(np.uint8)
