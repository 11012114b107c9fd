"""Hands tensors and arrays to the core. PyTorch is used only if the program has imported it."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core import Entries, LocalTensor, Slot
from .._errors import MisuseError
from .._placement import Shard
from .device import CopiedPiece
from .dtensor import local_part
from .imported import is_dtensor, is_lazy, is_of, is_torch
from .watch import Watch


@dataclass(frozen=True)
class Mode:
    watch: bool = False  # Changes before a fence are to be noticed.
    cast: bool = False  # The restore converts between floating-point types.
    strict: bool = True  # The restore refuses what is missing.


@dataclass
class Streamed:
    """A tensor that is not in memory, and can only be saved."""

    dtype: str
    shape: Sequence[int]
    read: Callable[[int, memoryview], None]


def is_tensor(value: object) -> bool:
    if is_torch(value, "Tensor"):
        return not is_lazy(value)
    return isinstance(value, np.ndarray | Shard | Streamed)


def is_dense(tensor: Any) -> bool:
    """Whether a tensor of PyTorch is its elements and nothing else."""
    torch = sys.modules["torch"]
    return (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not is_sharded_tensor(tensor)
        and tensor.layout == torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)
    )


def is_sharded_tensor(value: object) -> bool:
    """What the first FSDP gives as a sharded `state_dict`."""
    return is_of(value, "torch.distributed._shard.sharded_tensor", "ShardedTensor")


def memory_of(value: Any) -> object:
    """The same for a tensor and a detached or viewed one of the same elements, while they live."""
    if isinstance(value, np.ndarray) and value.size:
        return value.ctypes.data, value.dtype, value.shape, value.strides
    tensor = value._local_tensor if is_dtensor(value) else value
    if not is_torch(tensor, "Tensor") or is_lazy(tensor) or not is_dense(tensor):
        return id(value)
    address = tensor.data_ptr() or id(tensor.untyped_storage())
    return tensor.device, address, tensor.dtype, tensor.shape, tensor.stride()


def dtype_name(tensor: Any) -> str:
    return (
        tensor.dtype.name
        if isinstance(tensor, np.ndarray)
        else str(tensor.dtype).removeprefix("torch.")
    )


class Declarer:
    """Declares the tensors of one component, in one save or restore."""

    def __init__(self, entries: Entries, mode: Mode) -> None:
        self.entries = entries
        self.mode = mode

    def declare(self, slot: Slot, value: Any) -> None:
        try:
            self.entries.tensor(slot, self.place(slot, value))
        except (MisuseError, TypeError) as error:
            raise MisuseError(f"{slot.name}: {error}") from error

    def place(self, slot: Slot, value: Any) -> LocalTensor:
        if isinstance(value, Streamed):
            return LocalTensor.behind_piece(value.dtype, value.shape, value)
        if isinstance(value, Shard):
            if is_dtensor(value.local) or not hasattr(value.local, "dtype"):
                raise MisuseError("a Shard holds one plain tensor or array")
            slot.place_boxes(value.global_shape, [(value.offset, (), ())])
            value = value.local
        elif is_dtensor(value):
            shape = tuple(value.shape)
            value, boxes = local_part(value)
            slot.place_boxes(shape, boxes)
        elif is_sharded_tensor(value):
            shards = value.local_shards()
            if len(shards) > 1:
                raise MisuseError("a ShardedTensor can have one shard on each rank")
            slot.place_boxes(value.size(), [(one.metadata.shard_offsets, (), ()) for one in shards])
            value = shards[0].tensor if shards else sys.modules["torch"].empty(0, dtype=value.dtype)
        return self.of_array(slot, value) if isinstance(value, np.ndarray) else self.of_torch(value)

    def of_array(self, slot: Slot, array: Any) -> LocalTensor:
        if array.dtype.hasobject or array.dtype.kind in "SUMm" or np.ma.isMaskedArray(array):
            raise MisuseError(f"a {type(array).__name__} of {array.dtype} cannot be stored")
        loads = self.entries.will_load(slot)
        if loads and not array.flags.writeable:
            raise MisuseError("the array is read-only")
        if not array.dtype.isnative or any(s % array.itemsize for s in array.strides):
            live, array = array, array.astype(array.dtype.newbyteorder("="), order="C")
            if loads:
                self.entries.after_restore(lambda: np.copyto(live, array))
        strides = [stride // array.itemsize for stride in array.strides]
        local = LocalTensor.in_host_memory(
            dtype_name(array), array.shape, array.ctypes.data, strides, array
        )
        local.unwatched = self.mode.watch  # An array has no version counter.
        return local

    def of_torch(self, tensor: Any) -> LocalTensor:
        if not is_dense(tensor):
            raise MisuseError(
                f"a {type(tensor).__name__} that is sparse, quantised, nested, meta or wraps other "
                "tensors cannot be stored here"
            )
        storage, dtype = tensor.untyped_storage(), dtype_name(tensor)
        if not storage.nbytes() and tensor.numel():
            raise MisuseError("its storage has been freed")
        address, reading = tensor.data_ptr(), tensor.is_conj() + 2 * tensor.is_neg()
        if tensor.is_cpu and not reading:
            local = LocalTensor.in_host_memory(
                dtype, tensor.shape, address, tensor.stride(), storage
            )
        else:
            local = LocalTensor.behind_piece(dtype, tensor.shape, CopiedPiece(tensor))
            local.locate(tensor.get_device() + 1, address, tensor.stride(), reading)
        if self.mode.watch and Watch.is_possible(tensor, storage):
            local.watch_with(Watch(tensor, storage))
        else:
            local.unwatched = self.mode.watch
        return local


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
