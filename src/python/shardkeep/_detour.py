"""Lets an object see its old values and the stored ones side by side, as it does in PyTorch.

A restore fills tensors in place, so `load_state_dict` would get the very tensors that it is to
change. Small ones are therefore set back first, and the object gets copies.
"""

import sys
from typing import Any

from ._imported import is_torch
from ._tensors import is_dense, memory_of

LARGEST_BYTES = 1 << 20
TOTAL_BYTES = 32 << 20


class Detour:
    """For one object."""

    def __init__(self) -> None:
        self.free_bytes = TOTAL_BYTES
        self.old: dict[object, tuple[Any, Any]] = {}  # By memory: the tensor and its old values.
        self.new: dict[object, Any] = {}

    def add(self, tensor: Any) -> None:
        """Before the restore."""
        if not is_torch(tensor, "Tensor") or not is_dense(tensor) or tensor.is_inference():
            return
        if tensor.nbytes <= min(LARGEST_BYTES, self.free_bytes):
            self.free_bytes -= tensor.nbytes
            self.old[memory_of(tensor)] = tensor.detach(), tensor.detach().clone()

    def set_back(self) -> None:
        self.new = {memory: live.clone() for memory, (live, _) in self.old.items()}
        for live, old in self.old.values():
            live.copy_(old)

    def stored(self, value: Any) -> Any:
        """What the object is to get in place of this."""
        return self.new.get(memory_of(value), value) if self.new else value

    def is_untouched(self) -> bool:
        equal = sys.modules["torch"].equal if self.old else None
        return bool(equal and all(equal(live, old) for live, old in self.old.values()))

    def fill(self) -> None:
        for memory, (live, _) in self.old.items():
            live.copy_(self.new[memory])
