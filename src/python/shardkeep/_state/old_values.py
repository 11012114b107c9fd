"""Lets an object see its old values and the stored ones side by side, as it does in PyTorch.

A restore fills tensors in place, so `load_state_dict` would get the very tensors that it is to
change. Small ones are therefore set back first, and the object gets copies.
"""

import sys
from collections.abc import Callable

import numpy as np

from .._errors import MisuseError
from .._torch.imported import is_torch
from .._torch.tensors import is_dense, memory_of
from .._torch.types import Tensor
from .loads import Loads

LARGEST_BYTES = 1 << 20
TOTAL_BYTES = 32 << 20


def copy_of(tensor: Tensor) -> Tensor:
    return tensor.copy() if isinstance(tensor, np.ndarray) else tensor.clone()


def is_equal(one: Tensor, other: Tensor) -> bool:
    equal = np.array_equal if isinstance(one, np.ndarray) else sys.modules["torch"].equal
    return bool(equal(one, other))


def sample_of(tensor: Tensor) -> set[bytes]:
    """The values of a few hundred elements from all over it."""
    count = max(round(256 ** (1 / max(tensor.ndim, 1))), 2)
    some = tensor[tuple(slice(None, None, max(size // count, 1) | 1) for size in tensor.shape)]
    if not isinstance(some, np.ndarray):
        flat = some.resolve_conj().resolve_neg().cpu().clone().reshape(-1)
        some = flat.view(sys.modules["torch"].uint8).numpy().view(f"V{flat.element_size()}")
    return {one.tobytes() for one in some.reshape(-1)}


class OldValues:
    """For one object."""

    def __init__(self) -> None:
        self.free_bytes = TOTAL_BYTES
        self.old: dict[object, tuple[Tensor, Tensor]] = {}  # By memory: live, and old values.
        self.new: dict[object, Tensor] = {}
        self.large: dict[str, Tensor] = {}
        self.samples: dict[str, set[bytes]] = {}

    def add(self, name: str, tensor: Tensor) -> None:
        """Before the restore."""
        if is_torch(tensor, "Tensor") and is_dense(tensor) and not tensor.is_inference():
            tensor = tensor.detach()
        elif not isinstance(tensor, np.ndarray):
            return
        if tensor.nbytes > min(LARGEST_BYTES, self.free_bytes):
            self.large[name] = tensor
        elif tensor.nbytes:
            self.free_bytes -= tensor.nbytes
            self.old[memory_of(tensor)] = tensor, copy_of(tensor)

    def set_back(self, loads: Loads) -> None:
        """Before the object loads. What has been loaded for others too keeps the stored values."""
        self.samples = {name: sample_of(tensor) for name, tensor in self.large.items()}
        self.new = {memory: copy_of(live) for memory, (live, _) in self.old.items()}
        for memory, (live, old) in self.old.items():
            if loads.is_shared(memory):
                old[...] = live
            else:
                live[...] = old

    def stored(self, value: object) -> object:
        """What the object is to get in place of this."""
        return self.new.get(memory_of(value), value) if self.new else value

    def check_large(self) -> None:
        """After the object has loaded."""
        for name, tensor in self.large.items():
            before, now = self.samples[name], sample_of(tensor)
            if len(now) == 1 and now != before and (len(before) > 1 or not any(min(now))):
                raise MisuseError(
                    f"{name}: load_state_dict cleared it, but a large tensor is loaded in place, "
                    "so that cleared the stored values too; copy without clearing first"
                )

    def settle(self, now: dict[str, object], is_elsewhere: Callable[[object], bool]) -> list[str]:
        """Keeps tensors in place, given the leaves that the object has after it has loaded.

        Returns the names of those that still have their old values, and not the stored ones.
        """
        names = {memory_of(leaf): name for name, leaf in now.items()}
        for memory, (live, _) in self.old.items():
            copy = self.new[memory]
            # It has kept the copy. Others may refer to the tensor that it had, so they become one.
            if memory_of(copy) in names and memory not in names and not is_elsewhere(memory):
                live[...] = copy
                if not isinstance(copy, np.ndarray):
                    copy.data = live
        return [
            names[memory]
            for memory, (live, old) in self.old.items()
            if memory in names and is_equal(live, old) and not is_equal(live, self.new[memory])
        ]

    def is_untouched(self, now: dict[str, object]) -> bool:
        kept = self.old.keys() <= {memory_of(leaf) for leaf in now.values()}
        return kept and all(is_equal(live, old) for live, old in self.old.values())

    def fill(self) -> None:
        for memory, (live, _) in self.old.items():
            live[...] = self.new[memory]
