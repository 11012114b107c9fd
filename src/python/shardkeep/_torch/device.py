"""Runs the core's queue on a device of PyTorch. `device/device.hpp` says what each call does."""

import array
import collections
import functools
import itertools
import sys
from collections.abc import Callable, Iterator

from .. import _core
from .._errors import MisuseError
from .._messages import warn
from .private import storage_at
from .streams import on_stream
from .types import Device, Stream, Tensor

WORDS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


def next_view(numbers: Iterator[int], device: Device) -> Tensor:
    """It keeps no memory alive."""
    torch = sys.modules["torch"]
    on_host, address, word_bytes, axes = itertools.islice(numbers, 4)
    shape, strides = list(itertools.islice(numbers, axes)), list(itertools.islice(numbers, axes))
    words = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    device = torch.device("cpu") if on_host else device
    view = torch.empty(0, dtype=getattr(torch, WORDS[word_bytes]), device=device)
    return view.set_(storage_at(address, device, words * word_bytes), 0, shape, strides)


@functools.lru_cache(maxsize=16)  # Save after save has the same addresses.
def calls_of(ops: bytes, device: Device) -> list[Callable[[], object]]:
    torch, numbers = sys.modules["torch"], iter(array.array("q", ops))
    calls: list[Callable[[], object]] = []
    for sums_rows in numbers:
        to, source = next_view(numbers, device), next_view(numbers, device)
        if sums_rows:
            calls.append(functools.partial(torch.sum, source, 0, dtype=to.dtype, out=to))
        else:
            calls.append(functools.partial(to.copy_, source, True))
    return calls


class TorchDevice:
    warn = staticmethod(warn)

    def __init__(self, device: Device) -> None:
        self.torch, self.device = sys.modules["torch"], device
        self.entered = functools.partial(self.torch.accelerator.device_index, device.index)
        self.events = collections.defaultdict[int, Tensor](lambda: self.torch.Event(device))

    @functools.cached_property
    def side(self) -> Stream:
        """Making it makes a context."""
        with self.entered():
            return self.torch.Stream(self.device)

    def stream(self, is_side: bool) -> Stream:
        return self.side if is_side else self.torch.accelerator.current_stream(self.device.index)

    def run(self, is_side: bool, ops: bytes) -> None:
        with on_stream(self.stream(is_side)), self.torch.inference_mode():
            for call in calls_of(ops, self.device):
                call()

    def allocate(self, is_side: bool, size: int) -> Tensor:
        with on_stream(self.stream(is_side)):
            return self.torch.empty(size, dtype=self.torch.uint8, device=self.device)

    def allocate_pinned(self, size: int) -> Tensor:
        with self.entered():
            return self.torch.empty(size, dtype=self.torch.uint8, device="cpu", pin_memory=True)

    def record(self, event: int, is_side: bool) -> None:
        with self.entered():
            self.events[event].record(self.stream(is_side))

    def hold(self, is_side: bool, event: int) -> None:
        with self.entered():
            self.stream(is_side).wait_event(self.events[event])

    def has_passed(self, event: int) -> bool:
        with self.entered():
            return bool(self.events[event].query())

    def wait(self, event: int) -> None:
        with self.entered():
            self.events[event].synchronize()

    def in_context(self, work: Callable[[], None]) -> None:
        with self.entered():
            self.side.query()  # A thread gets its context with its first call of the runtime.
            work()


@functools.cache
def core_device(device: Device) -> _core.Device:
    accelerator = sys.modules["torch"].accelerator.current_accelerator()
    if accelerator is None or accelerator.type != device.type:
        raise MisuseError(f"it is on {device}, which is neither the CPU nor PyTorch's accelerator")
    return _core.Device.driven_by(device.index, TorchDevice(device))


def current_device() -> _core.Device:
    torch = sys.modules["torch"]
    kind, index = (
        torch.accelerator.current_accelerator().type,
        torch.accelerator.current_device_index(),
    )
    return core_device(torch.device(kind, index))
