"""Which boxes of a DTensor a rank has, and how to make one again."""

import functools
import itertools
import sys
from collections.abc import Sequence
from typing import Any

from .._errors import MismatchError, MisuseError
from .imported import class_name, find_class
from .subclasses import local_values
from .types import DTensor, Mesh, Placement, Tensor

Shape = tuple[int, ...]
Box = tuple[Shape, Shape, Shape]  # Its corner in the whole, its shape, and its corner on this rank.


def chunk(runs: list[range], count: int, index: int) -> list[range]:
    """Cuts indices that are given as runs, just as `torch.chunk` would."""
    size = -(-sum(map(len, runs)) // count)
    start, taken = size * index, []
    for run in runs:
        taken.append(run[max(start, 0) : max(start + size, 0)])
        start -= len(run)
    return [run for run in taken if run]


@functools.lru_cache(maxsize=4096)
def boxes_in_mesh(
    shape: Shape, placements: tuple[Placement, ...], mesh: Shape, place: Shape
) -> tuple[Shape, list[Box]]:
    """The local shape, and its boxes."""
    held = [[range(size)] for size in shape]
    for placement, count, index in zip(placements, mesh, place, strict=True):
        if placement.is_replicate():
            continue
        if not hasattr(placement, "dim") or placement.is_partial():
            raise MisuseError(f"a DTensor that is {placement} must be redistributed first")
        # FSDP over tensor parallelism takes its share of each of several parts.
        parts = int(getattr(placement, "split_factor", 1))
        runs = held[placement.dim]
        held[placement.dim] = [
            run for part in range(parts) for run in chunk(chunk(runs, parts, part), count, index)
        ]
    axes = [
        list(zip(runs, itertools.accumulate(map(len, runs), initial=0), strict=False))
        for runs in held
    ]
    boxes = [
        (
            tuple(run.start for run, _ in box),
            tuple(len(run) for run, _ in box),
            tuple(at for _, at in box),
        )
        for box in itertools.product(*axes)
    ]
    return tuple(sum(map(len, runs)) for runs in held), boxes


def local_part(tensor: DTensor) -> tuple[Tensor, list[Box]]:
    """A DTensor's local tensor and its boxes. A rank outside the mesh has none."""
    local, mesh = local_values(tensor), tensor.device_mesh
    place = mesh.get_coordinate()
    if place is None:
        return local.new_empty((0,) * max(tensor.ndim, 1)), []
    shape, boxes = boxes_in_mesh(tensor.shape, tensor.placements, tuple(mesh.shape), tuple(place))
    if shape != local.shape and (boxes or local.numel()):
        raise MisuseError(
            f"its placements call for a local {list(shape)}, and it has {list(local.shape)}"
        )
    return local, boxes


def describe_layout(tensor: DTensor) -> dict[str, Any]:
    """A DTensor's placements and the names of its mesh, which hold at any rank count."""
    facts = ("dim", "split_factor", "norm_type")
    return {
        "mesh": list(tensor.device_mesh.mesh_dim_names or ()),
        "placements": [
            [
                class_name(one),
                {name: getattr(one, name) for name in facts if hasattr(one, name)}
                or ({"reduce_op": one.reduce_op} if one.is_partial() else {}),
            ]
            for one in tensor.placements
        ],
    }


def find_layout(
    layout: dict[str, Any], meshes: Sequence[Mesh], name: str
) -> tuple[Mesh, list[Placement]]:
    """The one mesh that a described layout can mean, and its placements."""
    from torch.distributed import tensor

    fitting = {
        mesh
        for mesh in meshes
        if mesh.ndim == len(layout["placements"])
        and list(mesh.mesh_dim_names or ()) == layout["mesh"]
    } or {mesh for mesh in meshes if mesh.ndim == len(layout["placements"]) == 1}
    kinds: list[Any] = [find_class(kind) for kind, _ in layout["placements"]]
    if len(fitting) != 1 or not all(kind and issubclass(kind, tensor.Placement) for kind in kinds):
        raise MismatchError(
            f"{name} was a DTensor on a mesh of {len(kinds)} dimensions, and the state does not "
            "show where it belongs now; make it before the restore, as a first step does"
        )
    return fitting.pop(), [
        kind(**facts) for kind, (_, facts) in zip(kinds, layout["placements"], strict=True)
    ]


def new_dtensor(
    dtype: str, shape: list[int], layout: dict[str, Any], meshes: Sequence[Mesh], name: str
) -> DTensor:
    from torch.distributed import tensor

    mesh, placements = find_layout(layout, meshes, name)
    kind = getattr(sys.modules["torch"], dtype)
    return tensor.empty(shape, dtype=kind, device_mesh=mesh, placements=placements)
