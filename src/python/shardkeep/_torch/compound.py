"""Tensors that are made of other tensors, as a tag and parts from which they can be made again."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from .._errors import MismatchError
from .dtensor import describe_layout, find_layout
from .imported import class_name, find_class, is_dtensor, is_torch
from .tensors import is_dense, is_sharded_tensor

COMPRESSED = {
    "torch.sparse_csr": ("crow_indices", "col_indices"),
    "torch.sparse_bsr": ("crow_indices", "col_indices"),
    "torch.sparse_csc": ("ccol_indices", "row_indices"),
    "torch.sparse_bsc": ("ccol_indices", "row_indices"),
}


def is_unplaced(value: Any) -> bool:
    """Whether it is a DTensor whose local tensors are not boxes of one whole."""
    return is_dtensor(value) and (
        any(one.is_partial() for one in value.placements) or not is_dense(value._local_tensor)
    )


def take_apart(tensor: Any) -> tuple[str, dict[str, Any]] | None:
    """The tag and the parts, or None for any other tensor."""
    if not is_torch(tensor, "Tensor") or is_dense(tensor) or is_sharded_tensor(tensor):
        return None
    shape = list(tensor.shape) if not tensor.is_nested else []
    if is_dtensor(tensor):
        if not is_unplaced(tensor):
            return None
        facts = {"layout": describe_layout(tensor), "shape": shape, "strides": tensor.stride()}
        return "dtensor", {"local": tensor._local_tensor, **facts}
    if hasattr(tensor, "__tensor_flatten__") and not tensor.is_nested:
        names, context = tensor.__tensor_flatten__()
        inner = {name: getattr(tensor, name) for name in names}
        facts = {"class": class_name(tensor), "shape": shape, "strides": tensor.stride()}
        return "subclass", {"context": context, "inner": inner, **facts}
    if tensor.is_sparse:  # Coalescing would change the order of later sums.
        parts = {"indices": tensor._indices(), "values": tensor._values()}
        return "sparse", {"coalesced": tensor.is_coalesced(), "shape": shape, **parts}
    if indices := COMPRESSED.get(str(tensor.layout)):
        parts = {"parts": [getattr(tensor, name)() for name in (*indices, "values")]}
        return "compressed", {"layout": str(tensor.layout), "shape": shape, **parts}
    return ("quantised", quantised_parts(tensor)) if tensor.is_quantized else None


def quantised_parts(tensor: Any) -> dict[str, Any]:
    if "per_tensor" in str(tensor.qscheme()):
        return {"parts": [tensor.int_repr(), tensor.q_scale(), tensor.q_zero_point()]}
    scales, zeros = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    return {"parts": [tensor.int_repr(), scales, zeros, tensor.q_per_channel_axis()]}


def makers(
    meshes: Callable[[], Sequence[Any]], live: Any = None
) -> dict[str, Callable[[Any], Any]]:
    """`live` is the tensor that the new one replaces, if any."""
    torch = sys.modules["torch"]

    def dtensor(parts: dict[str, Any]) -> Any:
        from torch.distributed.tensor import DTensor

        known = [live.device_mesh] if is_dtensor(live) else meshes()
        mesh, placements = find_layout(parts["layout"], known, "it")
        shape, strides = torch.Size(parts["shape"]), tuple(parts["strides"])
        return DTensor.from_local(parts["local"], mesh, placements, shape=shape, stride=strides)

    def subclass(parts: dict[str, Any]) -> Any:
        kind = type(live) if class_name(live) == parts["class"] else find_class(parts["class"])
        if kind is None or not issubclass(kind, torch.Tensor):
            raise MismatchError(f"it is a {parts['class']}, which the program has not imported")
        return kind.__tensor_unflatten__(
            parts["inner"], parts["context"], torch.Size(parts["shape"]), parts["strides"]
        )

    def quantised(parts: dict[str, Any]) -> Any:
        if len(parts["parts"]) == 3:
            return torch._make_per_tensor_quantized_tensor(*parts["parts"])
        return torch._make_per_channel_quantized_tensor(*parts["parts"])

    return {
        "dtensor": dtensor,
        "subclass": subclass,
        "quantised": quantised,
        "sparse": lambda parts: torch.sparse_coo_tensor(
            parts["indices"],
            parts["values"],
            parts["shape"],
            is_coalesced=parts["coalesced"],
            check_invariants=True,
        ),
        "compressed": lambda parts: torch.sparse_compressed_tensor(
            *parts["parts"],
            parts["shape"],
            layout=getattr(torch, parts["layout"].removeprefix("torch.")),
            check_invariants=True,
        ),
    }
