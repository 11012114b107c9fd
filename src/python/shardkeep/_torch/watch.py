"""Keeps a tensor whole between an overlapped save and its fence."""

import sys
from typing import Any


class MemoryLock:
    """While it lives it owns a storage's memory. The storage borrows that, so cannot be resized."""

    def __init__(self, storage: Any) -> None:
        self.storage = storage
        self.owner = sys.modules["torch"]._C._construct_storage_from_data_pointer(
            storage.data_ptr(), storage.device, storage.nbytes()
        )
        storage._swap_data_ptr_(self.owner)

    def __del__(self) -> None:
        if self.storage.data_ptr() == self.owner.data_ptr():
            self.storage._swap_data_ptr_(self.owner)


class Watch:
    def __init__(self, tensor: Any, storage: Any) -> None:
        self.tensor = tensor
        self.storage = storage

    @staticmethod
    def is_possible(tensor: Any, storage: Any) -> bool:
        return not tensor.is_inference() and hasattr(storage, "_swap_data_ptr_")

    def revision(self) -> int:
        return int(self.tensor._version)

    def lock_memory(self) -> MemoryLock | None:
        return MemoryLock(self.storage) if self.storage.resizable() and len(self.storage) else None
