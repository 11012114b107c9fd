"""The modules and optimizers in a wrapper, which tell what its `state_dict` does not."""

import functools
import re

from .._torch.tensors import is_tensor, memory_of
from .._torch.types import Tensor
from .._tree.flatten import Flat
from .inherited import inherited_tensors
from .reachable import modules_in, optimizers_in

FIELD = re.compile(r"[^./]*$")


class Members:
    def __init__(self, owner: object) -> None:
        self.owner = owner

    @functools.cached_property
    def buffers(self) -> set[object]:
        return {memory_of(one) for module in modules_in(self.owner) for one in module.buffers()}

    def has_buffer(self, tensor: Tensor) -> bool:
        return bool(self.buffers) and memory_of(tensor) in self.buffers

    def inherited_in(self, contents: Flat) -> set[str]:
        """The leaves that are optimizer state which this rank has not changed since its restore."""
        if contents.is_value:
            return set()
        stale = {
            memory_of(one) for each in optimizers_in(self.owner) for one in inherited_tensors(each)
        }
        leaves = contents.leaves if stale else {}
        states = {FIELD.sub("", name) for name, one in leaves.items() if memory_of(one) in stale}
        return {
            name
            for name, one in leaves.items()
            if FIELD.sub("", name) in states and (not is_tensor(one) or memory_of(one) in stale)
        }
