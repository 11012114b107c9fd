"""The tensors of an export, whose bytes are read only when they are written."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial

import torch

from .._errors import MismatchError
from .._load import StoredTensor
from .._torch.tensors import empty

CHUNK_BYTES = 8 << 20


def bytes_of(tensor: torch.Tensor) -> memoryview:
    return memoryview(tensor.detach().contiguous().view(-1).view(torch.uint8).numpy())


@dataclass(frozen=True)
class Weight:
    like: torch.Tensor  # On the meta device.
    read: Callable[[int, memoryview], None]  # From an offset in bytes.
    place: str = ""  # As a stored tensor's.

    @staticmethod
    def stored(tensor: StoredTensor) -> "Weight":
        read = partial(tensor.contents.read, tensor.number)
        return Weight(tensor.on_meta_device(), read, tensor.place)

    @staticmethod
    def computed(like: torch.Tensor, compute: Callable[[], memoryview]) -> "Weight":
        def read(offset: int, out: memoryview) -> None:
            out[:] = compute()[offset : offset + len(out)]

        return Weight(like.to("meta"), read)

    @property
    def dtype(self) -> str:
        return str(self.like.dtype).removeprefix("torch.")

    def whole(self) -> torch.Tensor:
        tensor, memory = empty(self.dtype, list(self.like.shape), True)
        if tensor.numel():
            self.read(0, memory)
        return tensor

    def equals(self, other: "Weight") -> bool:
        if (self.dtype, self.like.shape) != (other.dtype, other.like.shape):
            return False
        if self.place and self.place == other.place:
            return True
        for at in range(0, self.like.nbytes, CHUNK_BYTES):
            ours, theirs = (bytearray(min(CHUNK_BYTES, self.like.nbytes - at)) for _ in "ab")
            self.read(at, memoryview(ours))
            other.read(at, memoryview(theirs))
            if ours != theirs:
                return False
        return True

    def cast(self, dtype: torch.dtype, name: str) -> "Weight":
        """Integers and quantised floats stay as they are."""
        old = self.like.dtype
        if old == dtype or not old.is_floating_point or old.itemsize < 2:
            return self

        def read(offset: int, out: memoryview) -> None:
            part = torch.empty(len(out) // dtype.itemsize, dtype=old)
            self.read(offset // dtype.itemsize * old.itemsize, bytes_of(part))
            converted = part.to(dtype)
            if not torch.equal(converted.isinf(), part.isinf()):
                raise MismatchError(f"{name} has values that are too large for {dtype}")
            out[:] = bytes_of(converted)

        return Weight(self.like.to(dtype), read)


Weights = dict[str, Weight]


def renamed(weights: Weights, names: Iterable[str]) -> Weights:
    """`names` has the new one for each."""
    old_names: dict[str, str] = {}
    for old, new in zip(weights, names, strict=True):
        if old_names.setdefault(new, old) != old:
            raise MismatchError(f"both {old_names[new]} and {old} would be named {new}")
    return {new: weights[old] for new, old in old_names.items()}


def some(names: Collection[str]) -> str:
    most = 8
    return ", ".join(list(names)[:most]) + (
        f" and {len(names) - most} more" if len(names) > most else ""
    )
