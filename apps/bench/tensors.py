"""The tensors of a benchmark, as one rank holds them. ours/workload.hpp has the same values."""

import math
from typing import Any

import numpy as np
import xxhash
from mpi4py import MPI

COMM = MPI.COMM_WORLD


def weight_bits(numbers: Any) -> Any:
    numbers *= np.uint32(2654435761)
    numbers ^= numbers >> 15
    numbers *= np.uint32(2246822519)
    numbers &= 0x81FFFFFF
    numbers |= 0x3C000000
    return numbers


class Part:
    """One rank's box of a tensor."""

    def __init__(self, number: int, shape: list[int], layout: str) -> None:
        self.number, self.shape, self.name = number, shape, f"t{number}"
        self.replicated = layout == "replicated"
        self.axis = {"rows": 0, "columns": len(shape) - 1}.get(layout)
        box = [slice(0, size) for size in shape]
        if self.axis is not None:
            each = math.ceil(shape[self.axis] / COMM.size)
            box[self.axis] = slice(each * COMM.rank, min(each * (COMM.rank + 1), shape[self.axis]))
        self.box = tuple(box)
        numbers = np.arange(box[-1].start, box[-1].stop, dtype=np.uint32)
        numbers += np.uint32(number * 40_000_003 % 2**32)
        if len(shape) == 2:
            numbers = (
                numbers + np.arange(box[0].start, box[0].stop, dtype=np.uint32)[:, None] * shape[1]
            )
        self.array = weight_bits(numbers).view(np.float32)
        self.digest = xxhash.xxh3_64_digest(self.array)

    def is_right(self) -> bool:
        return bool(xxhash.xxh3_64_digest(self.array) == self.digest)


def parts_of(shapes: list[list[int]], layout: str) -> list[Part]:
    """No peer has flat ranges, so for `flat` a tensor lies whole on the rank where it starts."""
    parts = []
    start, total = 0, sum(map(math.prod, shapes))
    for number, shape in enumerate(shapes):
        if layout != "flat" or start * COMM.size // total == COMM.rank:
            parts.append(Part(number, shape, layout))
        start += math.prod(shape)
    return parts
