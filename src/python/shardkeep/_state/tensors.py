"""Hands tensors and arrays to the core."""

import sys
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core import Entries, LocalTensor, Slot, digests
from .._errors import MisuseError
from .._messages import warn
from .._placement import Dealt, LooseShard, PackedShards, Rows, Shard
from .._torch.device import core_device, current_device
from .._torch.dtensor import local_part
from .._torch.imported import is_dtensor, is_plain
from .._torch.packing import packed
from .._torch.private import MemoryLock, is_sharded_tensor, revision
from .._torch.subclasses import local_values
from .._torch.tensors import Streamed, dtype_name, is_dense
from .._torch.types import Storage, Tensor, TensorOrArray
from .._tree.nearest_json import nearest_json


@dataclass
class Watch:
    """Keeps a host tensor whole between an overlapped save and its fence. The core calls it."""

    tensor: Tensor
    storage: Storage

    def revision(self) -> int:
        return revision(self.tensor)

    def lock_memory(self) -> MemoryLock | None:
        return MemoryLock(self.storage) if self.storage.resizable() and len(self.storage) else None


def declare_tensor(entries: Entries, slot: Slot, value: object, watch: bool) -> None:
    try:
        entries.tensor(slot, place(entries, slot, value, watch))
    except (MisuseError, TypeError) as error:
        raise MisuseError(f"{slot.name}: {error}") from error


def place(entries: Entries, slot: Slot, value: Tensor, watch: bool) -> LocalTensor:
    if is_plain(value):
        return of_dense(value, watch)
    if isinstance(value, Streamed):
        return LocalTensor.streamed(value.dtype, value.shape, value)
    if is_sharded_tensor(value) and len(value.local_shards()) > 1:
        value = pack_shards(entries, slot, value)
    if isinstance(value, Shard | Dealt) and value.attributes is not None:
        slot.describe(nearest_json(value.attributes, "attributes"))
    if isinstance(value, Dealt):
        slot.place_dealt()
        value = value.value
    elif isinstance(value, Shard):
        place_shard(slot, value)
        value = value.local
    elif is_dtensor(value):
        shape = tuple(value.shape)
        value, boxes = local_part(value)
        slot.place_boxes(shape, boxes)
    elif is_sharded_tensor(value):
        shards = value.local_shards()
        slot.place_boxes(value.size(), [(one.metadata.shard_offsets, (), ()) for one in shards])
        value = shards[0].tensor if shards else sys.modules["torch"].empty(0, dtype=value.dtype)
    if isinstance(value, np.ndarray):
        return of_array(entries, slot, value, watch)
    return of_torch(local_values(value), watch)


def ids_of(rows: Rows) -> np.ndarray:
    ids = np.asarray(rows.ids.cpu() if hasattr(rows.ids, "cpu") else rows.ids)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise MisuseError("ids must be a sequence of integers")
    return np.ascontiguousarray(ids, np.int64)


def place_shard(slot: Slot, shard: Shard) -> None:
    if is_dtensor(shard.local) or not hasattr(shard.local, "dtype"):
        raise MisuseError("a Shard holds one plain tensor or array")
    if isinstance(shard, Rows):
        ids = ids_of(shard)
        slot.place_rows(shard.count, ids.ctypes.data, len(ids), ids)
    else:
        held = shard.boxes if isinstance(shard, PackedShards) else [(shard.offset, (), ())]
        slot.place_boxes(shard.global_shape, held)
    if shard.has_gaps:
        slot.allow_gaps()
    slot.may_differ |= isinstance(shard, LooseShard)


def pack_shards(entries: Entries, slot: Slot, sharded: Tensor) -> PackedShards:
    shards = [(one.metadata.shard_offsets, one.tensor.detach()) for one in sharded.local_shards()]
    room, views = packed(shards, sharded.size())

    def unpack() -> None:
        for (_, tensor), view in zip(shards, views, strict=True):
            tensor.copy_(view)

    if entries.will_load(slot):
        entries.after_restore(unpack)
    return room


def of_array(entries: Entries, slot: Slot, array: np.ndarray, watch: bool) -> LocalTensor:
    if array.dtype.hasobject or array.dtype.kind in "SUMm" or np.ma.isMaskedArray(array):
        raise MisuseError(f"a {type(array).__name__} of {array.dtype} cannot be stored")
    loads = entries.will_load(slot)
    if loads and not array.flags.writeable:
        raise MisuseError("the array is read-only")
    if not array.dtype.isnative or any(s % array.itemsize for s in array.strides):
        live, array = array, array.astype(array.dtype.newbyteorder("="), order="C")
        if loads:
            entries.after_restore(lambda: np.copyto(live, array))
    strides = [stride // array.itemsize for stride in array.strides]
    local = LocalTensor.in_memory(
        None, array.ctypes.data, dtype_name(array), array.shape, strides, 0, array
    )
    local.unwatched = watch  # An array has no version counter.
    return local


def of_torch(tensor: Tensor, watch: bool) -> LocalTensor:
    if not is_dense(tensor):
        raise MisuseError(
            f"a {type(tensor).__name__} that is sparse, quantised, nested, meta or wraps other "
            "tensors cannot be stored here"
        )
    return of_dense(tensor, watch)


def of_dense(tensor: Tensor, watch: bool) -> LocalTensor:
    storage, device = (
        tensor.untyped_storage(),
        None if tensor.is_cpu else core_device(tensor.device),
    )
    if not storage.nbytes() and tensor.numel():
        raise MisuseError("its storage has been freed")
    local = LocalTensor.in_memory(
        device,
        tensor.data_ptr(),
        dtype_name(tensor),
        tensor.shape,
        tensor.stride(),
        tensor.is_conj() + 2 * tensor.is_neg(),
        storage,
    )
    if device is None and tensor.is_pinned():
        local.pinned_for = current_device()
    elif watch and tensor.is_inference():
        local.unwatched = True
    elif watch and device is None:  # The core checks a device's copy by its contents.
        if MemoryLock.is_possible(storage):
            local.watch_with(Watch(tensor, storage))
        else:
            local.unwatched = True
            warn("overlap needs PyTorch 2.12 for host tensors, so those are copied at the call")
    return local


def fingerprints(tensors: Sequence[TensorOrArray]) -> list[int]:
    """Numbers that change with their bytes. A device computes its own, and is waited for once."""
    of_tensors = iter(
        digests([of_torch(one, False) for one in tensors if not isinstance(one, np.ndarray)])
    )
    return [
        zlib.crc32(np.ascontiguousarray(one).reshape(-1).view(np.uint8))
        if isinstance(one, np.ndarray)
        else next(of_tensors)
        for one in tensors
    ]
