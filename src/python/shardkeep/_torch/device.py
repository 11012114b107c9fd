"""Bytes that only PyTorch can reach: on a device, or lazily conjugated or negated."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

from .types import Device, Tensor

CHUNK_BYTES = 8 << 20


@functools.cache
def side_stream(device: Device) -> Any:
    return sys.modules["torch"].Stream(device)


def boxes_of(tensor: Tensor, first: int, end: int) -> Iterator[Tensor]:
    """A few views that have the row-major elements from `first` to `end`, in order."""
    if tensor.is_contiguous() or tensor.ndim == 1:
        yield (tensor if tensor.ndim == 1 else tensor.view(-1))[first:end]
        return
    row = tensor.numel() // len(tensor)
    while first < end:
        index, offset = divmod(first, row)
        if offset or end - first < row:
            count = min(row - offset, end - first)
            yield from boxes_of(tensor[index], offset, offset + count)
        else:
            count = (end - first) // row * row
            yield tensor[index : index + count // row]
        first += count


class CopiedPiece:
    """Moves the bytes that the core asks for, in chunks through pinned memory on a side stream.

    Copies see all the work that was queued on the current stream when this was made, and none
    waits for later work. Any thread may use it.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach()
        self.side = None
        if not tensor.is_cpu:
            self.side = side_stream(tensor.device)
            current = sys.modules["torch"].accelerator.current_stream(tensor.device)
            self.ready = current.record_event()

    def read(self, offset: int, out: memoryview) -> None:
        self.move(offset, out, to_host=True)

    def write(self, offset: int, data: memoryview) -> None:
        self.move(offset, data, to_host=False)

    def move(self, offset: int, memory: memoryview, to_host: bool) -> None:
        torch, tensor = sys.modules["torch"], self.tensor
        # PyTorch may resolve a lazy conjugation or negation on the host, which cannot be queued.
        queued = not tensor.is_conj() and not tensor.is_neg()
        with torch.inference_mode(), self.side or contextlib.nullcontext():
            if self.side:
                self.side.wait_event(self.ready)
            host = torch.frombuffer(memory, dtype=torch.uint8)
            bounce = torch.empty(  # PyTorch reuses pinned memory.
                min(len(host), CHUNK_BYTES),
                dtype=torch.uint8,
                device="cpu",
                pin_memory=self.side is not None,
            )
            first = offset // tensor.element_size()
            for chunk in host.split(CHUNK_BYTES):
                staged = bounce[: len(chunk)]
                if not to_host:
                    staged.copy_(chunk)
                rest = staged.view(tensor.dtype)
                for box in boxes_of(tensor, first, first + len(rest)):
                    part, rest = rest[: box.numel()].view(box.shape), rest[box.numel() :]
                    target, source = (part, box) if to_host else (box, part)
                    target.copy_(source, non_blocking=queued)
                    first += box.numel()
                if self.side:
                    self.side.synchronize()
                if to_host:
                    chunk.copy_(staged)
