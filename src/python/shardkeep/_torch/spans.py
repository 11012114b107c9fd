"""Which addresses some tensors have, so that a view of one is known too."""

import bisect

from .imported import is_lazy, is_torch
from .subclasses import inner_tensors, is_subclass, local_values
from .tensors import local_elements, span_of
from .types import Tensor


def spans_of(tensor: Tensor) -> list[tuple[int, int]]:
    if (local := local_elements(tensor)) is not None:
        return [span_of(local)] if local.nbytes else []
    if (
        not is_torch(tensor, "Tensor")
        or is_lazy(tensor)
        or not is_subclass(local := local_values(tensor))
    ):
        return []
    return [span for one in inner_tensors(local)[0].values() for span in spans_of(one)]


class Spans:
    def __init__(self) -> None:
        self.edges: list[int] = []  # The start and the end of each, in rising order.

    def add(self, tensor: Tensor) -> None:
        for start, end in spans_of(tensor):
            low, high = bisect.bisect_left(self.edges, start), bisect.bisect_right(self.edges, end)
            self.edges[low:high] = [start] * (1 - low % 2) + [end] * (1 - high % 2)

    def overlaps(self, tensor: Tensor) -> bool:
        for start, end in spans_of(tensor) if self.edges else ():
            after = bisect.bisect_right(self.edges, start)
            if after % 2 or after < bisect.bisect_left(self.edges, end):
                return True
        return False
