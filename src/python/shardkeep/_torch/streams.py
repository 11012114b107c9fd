"""Works on a device's streams, and leaves the program's device and stream as they were."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from .imported import is_plain
from .types import Stream, Tensor


def is_on_device(value: object) -> bool:
    tensor: Tensor = value
    return is_plain(tensor) and not tensor.is_cpu


@contextlib.contextmanager
def on_stream(stream: Stream) -> Iterator[None]:
    """Unlike `with stream`, it makes no context on the device that it goes back to, and any number
    of threads may be on one stream.
    """
    accelerator = sys.modules["torch"].accelerator
    with accelerator.device_index(stream.device_index):
        before = accelerator.current_stream(stream.device_index)
        accelerator.set_stream(stream)
        try:
            yield
        finally:
            accelerator.set_stream(before)


class Fetch:
    """Brings small tensors to the host together. Only `result` waits."""

    def __init__(self) -> None:
        self.fresh: dict[tuple[Stream, object, object], dict[int, Tensor]] = {}
        self.stacks: list[tuple[Stream, list[int], Tensor]] = []
        self.count = 0

    def add(self, tensor: Tensor) -> None:
        """It must not change before the next `start`."""
        stream = sys.modules["torch"].accelerator.current_stream(tensor.get_device())
        self.fresh.setdefault((stream, tensor.dtype, tensor.shape), {})[self.count] = tensor
        self.count += 1

    def start(self) -> None:
        torch = sys.modules["torch"]
        while self.fresh:
            (stream, *_), alike = self.fresh.popitem()
            tensors = list(alike.values())
            with on_stream(stream), torch.no_grad():
                stack = tensors[0].new_empty((len(tensors), *tensors[0].shape))
                torch.stack(tensors, out=stack)
                on_host = torch.empty_like(stack, device="cpu", pin_memory=True)
                self.stacks.append((stream, list(alike), on_host.copy_(stack, non_blocking=True)))

    def result(self) -> list[Any]:
        """For each tensor, in order, what `tolist` gives."""
        values: list[Any] = [None] * self.count
        if self.count:
            self.start()
        for stream in {stream for stream, *_ in self.stacks}:
            with on_stream(stream):
                stream.synchronize()
        for _, numbers, stack in self.stacks:
            for number, value in zip(numbers, stack.tolist(), strict=True):
                values[number] = value
        return values


def values_of(tensors: Sequence[Tensor]) -> dict[int, Any]:
    """By `id`, what `tolist` gives for those that are on a device, which is waited for once."""
    fetch, found = Fetch(), list(filter(is_on_device, tensors))
    for tensor in found:
        fetch.add(tensor)
    return dict(zip(map(id, found), fetch.result(), strict=True))
