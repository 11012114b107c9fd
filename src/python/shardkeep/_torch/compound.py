"""Tensors that are made of other tensors, as a tag and parts from which they can be made again."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from .._errors import MismatchError
from .dtensor import describe_layout, find_layout
from .imported import class_name, find_class, is_dtensor
from .private import is_sharded_tensor, local_tensor, make_quantised, uncoalesced_parts
from .subclasses import (
    cut_parts,
    inner_tensors,
    is_subclass,
    local_values,
    placed_like,
    reshaped,
    whole_parts,
)
from .tensors import is_dense
from .types import Mesh, Tensor

TAGS = ("dtensor", "subclass", "sparse", "compressed", "quantised")
COMPRESSED = {
    "torch.sparse_csr": ("crow_indices", "col_indices"),
    "torch.sparse_bsr": ("crow_indices", "col_indices"),
    "torch.sparse_csc": ("ccol_indices", "row_indices"),
    "torch.sparse_bsc": ("ccol_indices", "row_indices"),
}


def is_unplaced(value: Tensor) -> bool:
    """Whether it is a DTensor whose local tensors are not boxes of one whole."""
    return is_dtensor(value) and (
        any(one.is_partial() for one in value.placements) or not is_dense(local_values(value))
    )


def take_apart(tensor: Tensor, stored_as: str = "") -> tuple[str, dict[str, object]] | None:
    """The tag and the parts, or None for any other tensor, array or Shard.

    A subclass can be taken apart in several ways. `stored_as` is the tag that a checkpoint has.
    """
    if is_dtensor(tensor):
        if not is_unplaced(tensor) and not (
            stored_as == "dtensor" and is_subclass(local_tensor(tensor))
        ):
            return None
        shape = list(tensor.shape)
        if stored_as != "dtensor" and (cut := cut_parts(tensor)) is not None:
            return subclass_parts(tensor, *whole_parts(tensor, cut))
        facts = {"layout": describe_layout(tensor), "shape": shape, "strides": tensor.stride()}
        return "dtensor", {"local": local_tensor(tensor), **facts}
    if not hasattr(tensor, "layout") or is_dense(tensor) or is_sharded_tensor(tensor):
        return None
    shape = list(tensor.shape) if not tensor.is_nested else []
    if is_subclass(tensor):
        return (
            None
            if local_values(tensor) is not tensor and stored_as != "subclass"
            else subclass_parts(tensor, *inner_tensors(tensor))
        )
    if tensor.is_sparse:  # Coalescing would change the order of later sums.
        parts = uncoalesced_parts(tensor)
        return "sparse", {"coalesced": tensor.is_coalesced(), "shape": shape, **parts}
    if indices := COMPRESSED.get(str(tensor.layout)):
        parts = {"parts": [getattr(tensor, name)() for name in (*indices, "values")]}
        return "compressed", {"layout": str(tensor.layout), "shape": shape, **parts}
    return ("quantised", quantised_parts(tensor)) if tensor.is_quantized else None


def subclass_parts(tensor: Tensor, inner: object, context: object) -> tuple[str, dict[str, object]]:
    kind = class_name(local_tensor(tensor) if is_dtensor(tensor) else tensor)
    facts = {"class": kind, "shape": list(tensor.shape), "strides": tensor.stride()}
    return "subclass", {"context": context, "inner": inner, **facts}


def make_subclass(parts: Any, live: Tensor) -> Tensor:
    """If `live` is a DTensor, the parts are those of its whole. A context of None is its own."""
    torch, local = sys.modules["torch"], local_tensor(live) if is_dtensor(live) else live
    kind: Any = type(local) if class_name(local) == parts["class"] else find_class(parts["class"])
    if kind is None or not issubclass(kind, torch.Tensor):
        raise MismatchError(f"it is a {parts['class']}, which the program has not imported")
    inner, shape = parts["inner"], torch.Size(parts["shape"])
    if not is_dtensor(live):
        return kind.__tensor_unflatten__(inner, parts["context"], shape, parts["strides"])
    if shape != live.shape or not all(map(is_dtensor, inner.values())):
        raise MismatchError(f"a {kind.__name__} of {list(shape)} cannot be cut into these shards")
    context = reshaped(parts["context"], shape, local.shape)
    if parts["context"] is None and type(local) is kind:
        context = inner_tensors(local)[1]
    own = {name: local_tensor(one) for name, one in inner.items()}
    return placed_like(live, kind.__tensor_unflatten__(own, context, local.shape, local.stride()))


def quantised_parts(tensor: Tensor) -> dict[str, object]:
    if "per_tensor" in str(tensor.qscheme()):
        return {"parts": [tensor.int_repr(), tensor.q_scale(), tensor.q_zero_point()]}
    scales, zeros = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    return {"parts": [tensor.int_repr(), scales, zeros, tensor.q_per_channel_axis()]}


def put_together(
    tag: str, parts: Any, live: Tensor, meshes: Callable[[], Sequence[Mesh]]
) -> "Tensor | None":
    """Returns None for another tag. `live` is the tensor that the new one replaces, if any."""
    torch = sys.modules["torch"]
    if tag == "dtensor":
        from torch.distributed.tensor import DTensor

        known = [live.device_mesh] if is_dtensor(live) else meshes()
        mesh, placements = find_layout(parts["layout"], known, "it")
        shape, strides = torch.Size(parts["shape"]), tuple(parts["strides"])
        return DTensor.from_local(parts["local"], mesh, placements, shape=shape, stride=strides)
    if tag == "subclass":
        return make_subclass(parts, live)
    if tag == "sparse":
        given = parts["indices"], parts["values"], parts["shape"]
        return torch.sparse_coo_tensor(
            *given, is_coalesced=parts["coalesced"], check_invariants=True
        )
    if tag == "compressed":
        layout = getattr(torch, parts["layout"].removeprefix("torch."))
        return torch.sparse_compressed_tensor(
            *parts["parts"], parts["shape"], layout=layout, check_invariants=True
        )
    return make_quantised(parts["parts"]) if tag == "quantised" else None
