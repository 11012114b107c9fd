"""Which part of a global tensor a rank has."""

import functools
import itertools
import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from ._errors import MisuseError

Shape = tuple[int, ...]
Box = tuple[Shape, Shape, Shape]  # Its corner in the whole, its shape, and its corner on this rank.


@dataclass
class Shard:
    """`local` is the box of a tensor of `global_shape` that starts at `offset`."""

    local: Any
    global_shape: Sequence[int]
    offset: Sequence[int]


@dataclass
class PerRank:
    """Each rank has its own `value`, which is anything that a state can hold.

    Ranks with one `id` share it. With `on_resize="keep"` the ranks may change: survivors get their
    own, and new ranks keep what they have.
    """

    value: Any
    _: KW_ONLY
    id: str = ""
    on_resize: Literal["refuse", "keep"] = "refuse"


def is_dtensor(value: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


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
    shape: Shape, placements: tuple[Any, ...], mesh: Shape, place: Shape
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


def local_part(tensor: Any) -> tuple[Any, list[Box]]:
    """A DTensor's local tensor and its boxes. A rank outside the mesh has none."""
    local, mesh = tensor._local_tensor, tensor.device_mesh
    place = mesh.get_coordinate()
    if place is None:
        return local.new_empty((0,) * max(tensor.ndim, 1)), []
    shape, boxes = boxes_in_mesh(
        tuple(tensor.shape), tensor.placements, tuple(mesh.shape), tuple(place)
    )
    if shape != local.shape and (boxes or local.numel()):
        raise MisuseError(
            f"its placements call for a local {list(shape)}, and it has {list(local.shape)}"
        )
    return local, boxes
