"""Tensors that are made of other tensors, as a tag and parts from which they can be made again."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from .._errors import MismatchError
from .dtensor import describe_layout, find_layout
from .imported import class_name, find_class, is_dtensor
from .private import is_sharded_tensor, local_tensor, make_quantised, uncoalesced_parts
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
        any(one.is_partial() for one in value.placements) or not is_dense(local_tensor(value))
    )


def take_apart(tensor: Tensor) -> tuple[str, dict[str, object]] | None:
    """The tag and the parts, or None for any other tensor, array or Shard."""
    if is_dtensor(tensor):
        if not is_unplaced(tensor):
            return None
        shape = list(tensor.shape)
        facts = {"layout": describe_layout(tensor), "shape": shape, "strides": tensor.stride()}
        return "dtensor", {"local": local_tensor(tensor), **facts}
    if not hasattr(tensor, "layout") or is_dense(tensor) or is_sharded_tensor(tensor):
        return None
    shape = list(tensor.shape) if not tensor.is_nested else []
    if hasattr(tensor, "__tensor_flatten__") and not tensor.is_nested:
        names, context = tensor.__tensor_flatten__()
        inner = {name: getattr(tensor, name) for name in names}
        facts = {"class": class_name(tensor), "shape": shape, "strides": tensor.stride()}
        return "subclass", {"context": context, "inner": inner, **facts}
    if tensor.is_sparse:  # Coalescing would change the order of later sums.
        parts = uncoalesced_parts(tensor)
        return "sparse", {"coalesced": tensor.is_coalesced(), "shape": shape, **parts}
    if indices := COMPRESSED.get(str(tensor.layout)):
        parts = {"parts": [getattr(tensor, name)() for name in (*indices, "values")]}
        return "compressed", {"layout": str(tensor.layout), "shape": shape, **parts}
    return ("quantised", quantised_parts(tensor)) if tensor.is_quantized else None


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
        kind: Any = type(live) if class_name(live) == parts["class"] else find_class(parts["class"])
        if kind is None or not issubclass(kind, torch.Tensor):
            raise MismatchError(f"it is a {parts['class']}, which the program has not imported")
        return kind.__tensor_unflatten__(
            parts["inner"], parts["context"], torch.Size(parts["shape"]), parts["strides"]
        )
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
