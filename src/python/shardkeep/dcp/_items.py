"""DCP's items as the entries of a version, and back. docs/format.md describes the names.

A tensor that is more than its elements, such as NF4, is pickled chunk by chunk, as DCP's own
storage does it. So it comes back exactly, and is never quantised a second time.
"""

import collections
import io
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.distributed import checkpoint as dcp

from .._convert.dcp_names import PICKLE, DcpPath, dcp_path, stored_path
from .._errors import MismatchError, UnsupportedError, first_line
from .._placement import LooseShard, Shard
from .._torch.packing import packed, room_for_boxes
from .._torch.tensors import local_elements
from .._tree.kinds import leaves_of
from ._safe_pickle import without_code

CHUNKS = ".chunks"  # Has a pickle for each chunk, and `LIKE`.
LIKE = "like"  # A tensor with no elements. It has the dtype, and the shape after its first side.


def bytes_tensor(stream: io.BytesIO) -> torch.Tensor:
    return torch.frombuffer(stream.getbuffer(), dtype=torch.uint8)


def chunk_name(chunk: dcp.ChunkStorageMetadata) -> str:
    """Such as `[0:4,0:6]`."""
    sides = zip(chunk.offsets, chunk.sizes, strict=True)
    return "[" + ",".join(f"{start}:{start + size}" for start, size in sides) + "]"


def chunk_named(name: str) -> dcp.ChunkStorageMetadata:
    sides = [tuple(map(int, side.split(":"))) for side in name[1:-1].split(",") if side]
    offsets, sizes = [start for start, _ in sides], [end - start for start, end in sides]
    return dcp.ChunkStorageMetadata(torch.Size(offsets), torch.Size(sizes))


def entries_to_save(
    plan: dcp.SavePlan, replicas: Iterable[dcp.WriteItem], planner: dcp.SavePlanner
) -> dict[DcpPath, object]:
    """`replicas` are those that the planner has left to other ranks, and the save compares."""
    entries: dict[DcpPath, object] = {}
    shards = collections.defaultdict(list)
    for number, item in enumerate((*plan.items, *replicas)):
        name, data, facts = item.index.fqn, planner.resolve_data(item), item.tensor_data
        path = stored_path((plan.planner_data or {}).get(name, (name,)))
        if facts is None:
            entries[(*path, PICKLE)] = bytes_tensor(data)
        elif (elements := local_elements(data)) is not None:
            shards[path, facts.size].append((facts.chunk.offsets, elements))
        elif number < len(plan.items):
            torch.save(data.detach().cpu(), pickled := io.BytesIO())
            entries[(*path, CHUNKS, chunk_name(facts.chunk), PICKLE)] = bytes_tensor(pickled)
            entries[(*path, CHUNKS, LIKE)] = torch.empty(0, *facts.size, dtype=data.dtype)
    for (path, shape), some in shards.items():
        corner, first = some[0]
        entries[path] = packed(some, shape)[0] if some[1:] else LooseShard(first, shape, corner)
    return entries


@dataclass
class StoredItem:
    """What a version has under one of DCP's names."""

    path: DcpPath
    like: torch.Tensor | None = None  # On the meta device. It is None for a pickled value.
    pickled_chunks: list[dcp.ChunkStorageMetadata] = field(default_factory=list)

    def metadata(self) -> dcp.BytesStorageMetadata | dcp.TensorStorageMetadata:
        if (like := self.like) is None:
            return dcp.BytesStorageMetadata()
        whole = dcp.ChunkStorageMetadata(torch.Size([0] * like.ndim), like.shape)
        properties = dcp.metadata.TensorProperties(like.dtype)
        return dcp.TensorStorageMetadata(properties, like.shape, self.pickled_chunks or [whole])


def stored_items(outline: object) -> dict[str, StoredItem]:
    """By DCP's name. `outline` is a version with its tensors on the meta device."""
    items: dict[str, StoredItem] = {}
    for whole, like in leaves_of(outline):
        if not isinstance(like, torch.Tensor):
            continue
        path = whole[: whole.index(CHUNKS)] if CHUNKS in whole else whole
        item = items.setdefault(".".join(map(str, dcp_path(path))), StoredItem(path))
        if whole[-2:] == (CHUNKS, LIKE):
            item.like = like.new_empty(like.shape[1:])
        elif CHUNKS in whole:
            item.pickled_chunks.append(chunk_named(str(whole[-2])))
        elif path[-1] != PICKLE:
            item.like = like
    return items


class PickledBytes:
    """Takes bytes whose length only the restore learns."""

    contents: Any = None  # A tensor, after the restore.

    def state_dict(self) -> object:
        return self.contents

    def load_state_dict(self, contents: torch.Tensor) -> None:
        self.contents = contents

    def stream(self) -> io.BytesIO:
        return io.BytesIO(self.contents.numpy())


class Reads:
    """A restore fills `entries`, and `deliver` then gives the planner what its plan asked for."""

    def __init__(
        self, plan: dcp.LoadPlan, planner: dcp.LoadPlanner, stored: Mapping[str, StoredItem]
    ) -> None:
        self._planner = planner
        self.entries: dict[DcpPath, Any] = {}
        self._values: list[tuple[dcp.ReadItem, PickledBytes]] = []
        self._chunks: list[tuple[dcp.ReadItem, PickledBytes]] = []
        # Each with the planner's tensor, and the buffer that has its elements if that has not.
        self._tensors: list[tuple[dcp.ReadItem, torch.Tensor, torch.Tensor | None]] = []
        by_name = collections.defaultdict(list)
        for item in plan.items:
            by_name[item.storage_index.fqn].append(item)
        for name, items in by_name.items():
            one = stored[name]
            if one.like is None:
                self._values += [(item, self._pickled(one.path)) for item in items]
            elif one.pickled_chunks:
                self._chunks += self._declare_chunks(one, one.like, items)
            else:
                self._declare_tensor(one.path, one.like, items)

    def _pickled(self, path: DcpPath) -> Any:
        return self.entries.setdefault(path, PickledBytes())

    def _declare_chunks(
        self, stored: StoredItem, like: torch.Tensor, items: list[dcp.ReadItem]
    ) -> Iterator[tuple[dcp.ReadItem, PickledBytes]]:
        self.entries[(*stored.path, CHUNKS, LIKE)] = torch.empty(0, *like.shape, dtype=like.dtype)
        names = {one.offsets: chunk_name(one) for one in stored.pickled_chunks if all(one.sizes)}
        for item in items:
            if name := names.get(item.storage_index.offset):
                yield item, self._pickled((*stored.path, CHUNKS, name, PICKLE))

    def _declare_tensor(self, path: DcpPath, like: torch.Tensor, items: list[dcp.ReadItem]) -> None:
        with torch.no_grad():
            targets = [self._target(item, item.lengths) for item in items]
        elements = local_elements(targets[0].detach())
        if len(items) == 1 and elements is not None and elements.dtype == like.dtype:
            self.entries[path] = Shard(elements, like.shape, items[0].storage_offsets)
            self._tensors.append((items[0], targets[0], None))
        else:
            boxes = [(item.storage_offsets, item.lengths) for item in items]
            self.entries[path], views = room_for_boxes(boxes, like.shape, like.dtype)
            self._tensors += zip(items, targets, views, strict=True)

    def _target(self, item: dcp.ReadItem, shape: torch.Size) -> torch.Tensor:
        if (target := self._planner.resolve_tensor(item)).shape != shape:
            raise MismatchError(
                f"{item.dest_index.fqn}: the plan reads {list(shape)} into {list(target.shape)}"
            )
        return target

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def deliver(self, trust: bool) -> None:
        """It detaches nothing, since a copy into a detached sparse tensor would be lost."""
        planner = self._planner
        for item, pickled in self._values:
            name, stream = item.storage_index.fqn, pickled.stream()
            planner.load_bytes(item, stream if trust else without_code(name, stream))
        for item, pickled in self._chunks:
            part = wanted_part(item, unpickled_tensor(item.storage_index.fqn, pickled, trust))
            (target := self._target(item, part.shape)).copy_(part)
            planner.commit_tensor(item, target)
        for item, target, buffer in self._tensors:
            if buffer is not None:
                target.copy_(buffer.to(target.device))
            planner.commit_tensor(item, target)


def unpickled_tensor(name: str, pickled: PickledBytes, trust: bool) -> torch.Tensor:
    try:
        return torch.load(pickled.stream(), map_location="cpu", weights_only=not trust)
    except Exception as error:
        raise UnsupportedError(
            f"{name}: this tensor is pickled, and does not load ({first_line(error)}); give its "
            "class to torch.serialization.add_safe_globals, as for DCP's own reader"
        ) from error


def wanted_part(item: dcp.ReadItem, chunk: torch.Tensor) -> torch.Tensor:
    """A side that is wanted whole is left alone, since few subclasses can be cut."""
    for axis, (start, length) in enumerate(zip(item.storage_offsets, item.lengths, strict=True)):
        if length != chunk.shape[axis]:
            chunk = chunk.narrow(axis, start, length)
    return chunk
