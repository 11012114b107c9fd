"""The tensors that a restore fills or may fill, and which of them share memory between objects."""

from .._torch.tensors import local_elements, memory_of, span_of
from .._torch.types import Tensor


class Loads:
    def __init__(self) -> None:
        self.tensors: dict[object, tuple[Tensor, object]] = {}
        self.shared: set[object] | None = None

    def add(self, key: object, tensor: Tensor, owner: object) -> None:
        """`owner` is the object that has it, if any. A second walk replaces the first's."""
        self.tensors[key] = tensor, owner
        self.shared = None

    def is_shared(self, memory: object) -> bool:
        """Whether the tensor with this `memory_of` may overlap that of another owner."""
        if self.shared is None:
            self.shared = {
                memory_of(tensor)
                for group in self.overlapping()
                if len({id(owner) for _, owner in group}) > 1
                for tensor, _ in group
            }
        return memory in self.shared

    def overlapping(self) -> list[list[tuple[Tensor, object]]]:
        spans = [
            (span_of(local), local, owner)
            for tensor, owner in self.tensors.values()
            if (local := local_elements(tensor)) is not None and local.nbytes
        ]
        groups: list[list[tuple[Tensor, object]]] = []
        reached = 0
        for (start, end), local, owner in sorted(spans, key=lambda one: one[0]):
            if start >= reached:
                groups.append([])
            groups[-1].append((local, owner))
            reached = max(reached, end)
        return groups
