"""Metrics that stay on their device until a save needs them, so that no step waits for it."""

from typing import Any

from .._torch.streams import Fetch
from .._torch.types import Tensor

# So many wait on the device, before they start for the host together.
MOST_TENSORS, MOST_BYTES = 256, 1 << 20


class Unread(list[Any]):
    """Stands for a tensor's values. Until those are known it passes for an empty list."""

    __slots__ = ("value",)
    value: Any


class UnreadTensors:
    def __init__(self, are_kept: bool) -> None:
        """Only rank 0 needs the values."""
        self.are_kept, self.fetch = are_kept, Fetch()
        self.waiting: list[Unread] = []
        self.on_device = self.bytes_on_device = 0

    def add(self, tensor: Tensor) -> Unread:
        if not self.are_kept:
            return Unread()
        self.fetch.add(tensor.detach().clone())
        self.waiting.append(Unread())
        self.on_device += 1
        self.bytes_on_device += tensor.nbytes
        if self.on_device >= MOST_TENSORS or self.bytes_on_device >= MOST_BYTES:
            self.fetch.start()
            self.on_device = self.bytes_on_device = 0
        return self.waiting[-1]

    def filled(self, tree: Any) -> Any:
        """With the values in the place of each `Unread`. It reads all that are waiting."""
        if type(tree) is dict:
            return {key: self.filled(item) for key, item in tree.items()}
        if type(tree) is list:
            return [self.filled(item) for item in tree]
        if type(tree) is not Unread or not self.are_kept:
            return tree
        if not hasattr(tree, "value"):
            for unread, value in zip(self.waiting, self.fetch.result(), strict=True):
                unread.value = value
            self.waiting, self.fetch = [], Fetch()
        return tree.value
