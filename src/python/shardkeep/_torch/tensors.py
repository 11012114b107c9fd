"""Facts about tensors and arrays. PyTorch is used only if the program has imported it."""

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._errors import MisuseError
from .._placement import Shard
from .imported import is_dtensor, is_lazy, is_plain, is_torch
from .private import is_sharded_tensor
from .subclasses import inner_tensors, is_subclass, local_values, placed_like
from .types import Device, Tensor, TensorOrArray


@dataclass
class Streamed:
    """A tensor that is not in memory, and can only be saved."""

    dtype: str
    shape: Sequence[int]
    read: Callable[[int, memoryview], None]


def is_tensor(value: object) -> bool:
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return type(value) is torch.Tensor or not is_lazy(value)
    return isinstance(value, (np.ndarray, Shard, Streamed)) and not is_structs(value)


def is_structs(value: object) -> bool:
    """Whether it is a structured array, or a Shard of one. Each of its fields is a tensor."""
    array = value.local if isinstance(value, Shard) else value
    return isinstance(array, np.ndarray) and array.dtype.names is not None


def is_dense(tensor: Tensor) -> bool:
    """Whether a tensor of PyTorch is its elements and nothing else."""
    torch, kind = sys.modules["torch"], type(tensor)
    is_wrapper = kind is not torch.Tensor and (
        kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or is_sharded_tensor(tensor)
    )
    return (
        not is_wrapper
        and tensor.layout is torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)
    )


def memory_of(value: object) -> object:
    """The same for a tensor and a detached or viewed one of the same elements, while they live."""
    if isinstance(value, np.ndarray) and value.size:
        return value.ctypes.data, value.dtype, value.shape, value.strides
    if not is_torch(value, "Tensor") or is_lazy(value):
        return id(value)
    if not is_dense(tensor := local_values(value)):
        inner = inner_tensors(tensor)[0].values() if is_subclass(tensor) else ()
        return tuple(map(memory_of, inner)) or id(value)
    address = tensor.data_ptr() or id(tensor.untyped_storage())
    return tensor.device, address, tensor.dtype, tensor.shape, tensor.stride()


def local_elements(value: Tensor) -> "TensorOrArray | None":
    """What this rank has of a tensor, Shard or DTensor, if that is one array or dense tensor."""
    if is_plain(local := value.local if isinstance(value, Shard) else value):
        return local
    if not is_torch(local, "Tensor") or is_lazy(local):
        return local if isinstance(local, np.ndarray) else None
    return local if is_dense(local := local_values(local)) else None


def span_of(tensor: Tensor) -> tuple[int, int]:
    """The addresses that its elements lie between."""
    if isinstance(tensor, np.ndarray):
        start, strides = tensor.ctypes.data, tensor.strides
    else:
        start, strides = tensor.data_ptr(), tuple(one * tensor.itemsize for one in tensor.stride())
    reaches = [(size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True)]
    low = start + sum(reach for reach in reaches if reach < 0)
    return low, low + sum(map(abs, reaches)) + tensor.itemsize


def dtype_name(tensor: TensorOrArray) -> str:
    return name_of_dtype(tensor.dtype)


@functools.lru_cache(maxsize=64)
def name_of_dtype(dtype: object) -> str:
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def empty_like(
    like: Tensor, order: Sequence[int] | None, dtype: object = None, device: "Device | None" = None
) -> Tensor:
    """Placed as it is, and of no subclass. `order` has the axes from the outermost in."""
    if isinstance(like, Shard):
        return replace(like, local=empty_like(like.local, order, dtype, device))
    axes = order if order and sorted(order) == list(range(like.ndim)) else list(range(like.ndim))
    if isinstance(like, np.ndarray):
        memory = np.empty([like.shape[axis] for axis in axes], like.dtype)
        return memory.transpose(np.argsort(axes)) if order else memory
    torch, local = sys.modules["torch"], local_values(like)
    room = torch.empty_permuted(
        local.shape, axes, dtype=dtype or like.dtype, device=device or local.device
    )
    if not is_dtensor(like):
        return room
    return placed_like(like, room, torch.empty_permuted(like.shape, axes, device="meta").stride())


def copy_elements(target: Tensor, source: Tensor) -> None:
    """This rank's, between two that are placed alike."""
    to: Tensor = local_elements(target)
    if isinstance(to, np.ndarray):
        to[...] = local_elements(source)
        return
    with sys.modules["torch"].inference_mode(to.is_inference()):
        given: Tensor = local_elements(source)
        to.detach().copy_(given.detach())


def empty(dtype: str, shape: Sequence[int], with_torch: bool) -> tuple[Tensor, Tensor]:
    """A new tensor or array, and its bytes."""
    if with_torch:
        import torch

        tensor = torch.empty(tuple(shape), dtype=getattr(torch, dtype), device="cpu")
        return tensor, tensor.view(-1).view(torch.uint8)
    if not hasattr(np, dtype):
        raise MisuseError(f"NumPy has no {dtype}; read it with PyTorch, and without numpy=True")
    array = np.empty(shape, dtype)
    return array, array.reshape(-1).view(np.uint8)
