"""Tensor subclasses round plain tensors.

One that only wraps its values, as the weights of float8 training do, is stored as those values.
Any other is stored as its inner tensors, and where FSDP2 has cut it, as the whole of each.
"""

import contextlib
import copy
import dataclasses
import math
import sys
from collections.abc import Callable
from typing import Any

from .._errors import MismatchError
from .imported import is_dtensor
from .private import local_tensor
from .types import DTensor, Tensor

WRAPS_VALUES: dict[tuple[type, str], bool] = {}  # By class and context.
CUT_PARTS: dict[tuple[type, object], set[str] | None] = {}  # By class and shapes.


def is_subclass(value: Tensor) -> bool:
    return hasattr(value, "__tensor_flatten__") and not is_dtensor(value) and not value.is_nested


def inner_tensors(tensor: Tensor) -> tuple[dict[str, Tensor], Any]:
    """By name, and the context."""
    names, context = tensor.__tensor_flatten__()
    return {name: getattr(tensor, name) for name in names}, context


def make(kind: Any, inner: dict[str, Tensor], context: object, shape: Any) -> Tensor:
    meta = sys.modules["torch"].empty(shape, device="meta")
    return kind.__tensor_unflatten__(inner, context, meta.shape, meta.stride())


def gives_its_values(kind: type, name: str, context: object, like: Tensor) -> bool:
    torch, shape = sys.modules["torch"], (2,) * like.ndim
    with contextlib.suppress(Exception), torch.no_grad():
        values = (torch.arange(2**like.ndim, device=like.device) * -1.7 + 3).view(shape)
        made = make(kind, {name: (values := values.to(like.dtype)).clone()}, context, shape)
        return bool(torch.equal(torch.empty_like(values).copy_(made), values))
    return False


def wrapping_of(tensor: Tensor) -> tuple[str, Any] | None:
    """The name of the inner tensor that has its values, and the context, if it only wraps that."""
    if type(tensor) is sys.modules["torch"].Tensor or not is_subclass(tensor):
        return None
    inner, context = inner_tensors(tensor)
    if not any((one.shape, one.dtype) == (tensor.shape, tensor.dtype) for one in inner.values()):
        return None
    if len(inner) > 1 and type(detached := tensor.detach()) is type(tensor):
        inner, context = inner_tensors(detached)  # What that drops is no part of a `state_dict`.
    if len(inner) > 1 or is_subclass(values := inner[name := min(inner)]) or is_dtensor(values):
        return None
    if (key := (type(tensor), repr(context))) not in WRAPS_VALUES:
        WRAPS_VALUES[key] = gives_its_values(type(tensor), name, context, values)
    return (name, context) if WRAPS_VALUES[key] else None


def local_values(tensor: Tensor) -> Tensor:
    """This rank's tensor, without a DTensor or a mere wrapper round it."""
    local = local_tensor(tensor) if is_dtensor(tensor) else tensor
    return getattr(local, wrapping[0]) if (wrapping := wrapping_of(local)) else local


def placed_like(like: DTensor, local: Tensor, strides: Any = None) -> DTensor:
    return type(like).from_local(
        local, like.device_mesh, like.placements, shape=like.shape, stride=strides or like.stride()
    )


def count_of_shards(tensor: DTensor) -> int | None:
    """If it is cut into equal runs of rows."""
    from torch.distributed.tensor import Replicate, Shard

    if not set(tensor.placements) <= {Replicate(), Shard(0)}:
        return None
    sizes = zip(tensor.device_mesh.shape, tensor.placements, strict=True)
    count = math.prod(size for size, placement in sizes if placement.is_shard())
    return count if tensor.ndim and tensor.numel() and tensor.shape[0] % count == 0 else None


def find_cut_parts(local: Tensor, inner: dict[str, Tensor], mesh: object) -> set[str] | None:
    """Those that shrink when it is cut again, or else those that FSDP2 gathers."""
    torch = sys.modules["torch"]
    rows = len(local)
    count = next((one for one in range(2, rows + 1) if rows % one == 0), 0)
    with contextlib.suppress(Exception), torch.no_grad():
        parts = inner_tensors(torch.chunk(local, count)[0])[0]
        cut = {name for name, one in parts.items() if one.shape != inner[name].shape}
        if all(inner[one].shape == (count * len(parts[one]), *parts[one].shape[1:]) for one in cut):
            return cut or None
    with contextlib.suppress(Exception):
        names = {id(one): name for name, one in inner.items()}
        return {names[id(one)] for one in local.fsdp_pre_all_gather(mesh)[0]}
    return None


def cut_parts(tensor: DTensor) -> set[str] | None:
    """The inner tensors of which each shard has its own rows, or None if that cannot be told."""
    local = local_tensor(tensor)
    if not is_subclass(local) or not (count := count_of_shards(tensor)):
        return None
    inner = inner_tensors(local)[0]
    if any(hasattr(one, "__tensor_flatten__") for one in inner.values()):
        return None
    key = type(local), (local.shape, *(one.shape for one in inner.values()))
    if count > 1 and key not in CUT_PARTS:
        CUT_PARTS[key] = find_cut_parts(local, inner, tensor.device_mesh)
    return CUT_PARTS[key] if count > 1 else set()


def reshaped(context: Any, old: Any, new: Any) -> Any:
    """A context for another shape, and for any rank's device."""
    torch = sys.modules["torch"]
    if isinstance(context, torch.device):
        return torch.device(context.type)
    if isinstance(context, dict):
        return {key: reshaped(item, old, new) for key, item in context.items()}
    if isinstance(context, list | tuple):
        is_shape = list(context) == list(old)
        items = list(new) if is_shape else [reshaped(item, old, new) for item in context]
        return getattr(context, "_make", type(context))(items)
    if dataclasses.is_dataclass(context) and not isinstance(context, type):
        context = copy.copy(context)
        for field in dataclasses.fields(context):
            object.__setattr__(
                context, field.name, reshaped(getattr(context, field.name), old, new)
            )
    return context


def whole_parts(tensor: DTensor, cut: set[str]) -> tuple[dict[str, DTensor], Any]:
    """The inner tensors of the whole as DTensors, and its context."""
    from torch.distributed.tensor import DTensor, Replicate

    local, mesh = local_tensor(tensor), tensor.device_mesh
    inner, context = inner_tensors(local)
    whole = {
        name: DTensor.from_local(
            one.detach(), mesh, tensor.placements if name in cut else [Replicate()] * mesh.ndim
        )
        for name, one in inner.items()
    }
    return whole, reshaped(context, local.shape, tensor.shape)


def from_values(like: DTensor, cut: set[str], values: Tensor) -> DTensor:
    """The shards agree on what they share, such as a mean, only if the whole is converted."""
    torch, local = sys.modules["torch"], local_tensor(like)
    parts, context = whole_parts(like, cut)
    inner = {
        name: torch.empty(one.shape, dtype=one.dtype, device=one.device)
        for name, one in parts.items()
    }
    whole = make(type(local), inner, context, like.shape)
    whole.copy_(values.to(local.device))
    own = {
        name: share_of(one, parts[name]).to_local() for name, one in inner_tensors(whole)[0].items()
    }
    return placed_like(like, make(type(local), own, inner_tensors(local)[1], local.shape))


def share_of(whole: Tensor, like: DTensor) -> DTensor:
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None)


def values_of(tensor: Tensor) -> Tensor:
    """As a plain tensor. Subclasses differ in which of these they can."""
    torch = sys.modules["torch"]
    ways: list[Callable[[], Tensor]] = [
        lambda: tensor.to(tensor.dtype),
        lambda: torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(tensor),
        lambda: tensor.dequantize().to(tensor.dtype),
    ]
    for way in ways:
        with contextlib.suppress(Exception):
            if type(values := way()) is torch.Tensor:
                return values.detach()
    raise MismatchError(f"it is stored as a {type(tensor).__name__}, which gives no plain values")
