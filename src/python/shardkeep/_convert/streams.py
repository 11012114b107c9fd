"""Lets an import read a source's tensors one at a time."""

import ctypes
import functools
import mmap
from collections.abc import Callable

import torch

from .._torch.tensors import Streamed, dtype_name

MADV_PAGEOUT = 21
LIBC = ctypes.CDLL(None)
Progress = Callable[[int, int], None]  # Takes the bytes that are done, and their total.


class Streams:
    """Stands in for a source's tensors, of which one at a time is in memory."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.done = self.total = 0

    @staticmethod
    @functools.lru_cache(maxsize=1)
    def bytes_of(fetch: Callable[[], torch.Tensor]) -> torch.Tensor:
        return fetch().detach().resolve_conj().resolve_neg().contiguous().view(-1).view(torch.uint8)

    def add(self, like: torch.Tensor, fetch: Callable[[], torch.Tensor]) -> Streamed:
        def read(offset: int, out: memoryview) -> None:
            part = self.bytes_of(fetch)[offset : offset + len(out)]
            out[:] = part.numpy()
            # The pages of a mapped file would otherwise count as ours until the end.
            start = part.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
            LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(len(out)), MADV_PAGEOUT)
            self.done += len(out)
            self.progress(self.done, self.total)

        self.total += like.nbytes
        return Streamed(dtype_name(like), tuple(like.shape), read)
