"""Several boxes of one tensor in one buffer, since the core takes one memory for each name."""

import itertools
import sys
from collections.abc import Sequence

from .._placement import PackedShards
from .types import Tensor

Box = tuple[Sequence[int], Sequence[int]]  # Its corner in the whole, and its shape.


def room_for_boxes(
    boxes: Sequence[Box], global_shape: Sequence[int], dtype: object
) -> tuple[PackedShards, list[Tensor]]:
    """On the host, with a view for each box. Equal boxes get the same view."""
    torch, keys = sys.modules["torch"], [(tuple(corner), tuple(shape)) for corner, shape in boxes]
    distinct = list(dict.fromkeys(keys))
    if len(distinct) == 1:  # Also a scalar, which has no rows to stack.
        buffer = torch.empty(keys[0][1], dtype=dtype, device="cpu")
        return PackedShards(buffer, global_shape, (), [(keys[0][0], (), ())]), [buffer] * len(keys)
    *starts, rows = itertools.accumulate((shape[0] for _, shape in distinct), initial=0)
    _, *widths = map(max, zip(*(shape for _, shape in distinct), strict=True))
    buffer = torch.empty([rows, *widths], dtype=dtype, device="cpu")
    places = dict(zip(distinct, starts, strict=True))
    views = [buffer[places[key] :][tuple(map(slice, key[1]))] for key in keys]
    placed = [(*key, (start, *[0] * len(widths))) for key, start in places.items()]
    return PackedShards(buffer, global_shape, (), placed), views


def packed(
    shards: Sequence[tuple[Sequence[int], Tensor]], global_shape: Sequence[int]
) -> tuple[PackedShards, list[Tensor]]:
    """A copy of these tensors, each of which comes after its corner in the whole."""
    boxes = [(corner, tensor.shape) for corner, tensor in shards]
    room, views = room_for_boxes(boxes, global_shape, shards[0][1].dtype)
    for view, (_, tensor) in zip(views, shards, strict=True):
        view.copy_(tensor.detach())
    return room, views
