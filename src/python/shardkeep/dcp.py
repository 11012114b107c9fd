"""Storage for `torch.distributed.checkpoint`: give `dcp.save` a Writer, and `dcp.load` a Reader."""

import contextlib
import dataclasses
import functools
import io
import os
import sys
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Unpack

import torch
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint.storage import WriteResult

from . import Checkpointer, DamagedError, MismatchError, MisuseError, Restored, Run, Shard, load
from . import Reader as VersionReader
from ._dcp_names import FROM_DCP, PICKLE, Path, dcp_path, stored_path, tree_of
from ._dcp_plan import Packed
from ._kinds import leaves_of
from ._launch import world
from ._options import Options, ReaderOptions

if TYPE_CHECKING:
    from mpi4py import MPI

__all__ = ["Reader", "Writer"]

Location = str | os.PathLike[str]
ONE_SAVE_AT_A_TIME = threading.Lock()


@functools.cache
def saving_world() -> "MPI.Intracomm":
    """`async_save` runs on a thread, where a `Dup` could meet the program's own collectives."""
    return world().Create_group(world().group)


def finished(result: Any) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(result)
    return future


class CommunicatorChoice:
    """What a Writer and a Reader share: the MPI ranks must be those that DCP plans for."""

    def __init__(self, comm: "MPI.Comm | None") -> None:
        self._given = self._comm = comm
        self._size = (comm or world()).size

    def prepare_local_plan(self, plan: Any) -> Any:
        self._comm = self._given
        return plan

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        if len(plans) == 1:  # As with `no_dist`.
            self._comm = sys.modules["mpi4py.MPI"].COMM_SELF
        elif len(plans) != self._size:
            raise MisuseError(
                f"DCP plans for {len(plans)} of {self._size} ranks; with a `process_group` of some "
                "ranks, pass those as `comm` too"
            )
        return plans


class PickledBytes:
    """Takes bytes whose length only the restore learns."""

    contents: Any = None

    def state_dict(self) -> Any:
        return self.contents

    def load_state_dict(self, contents: Any) -> None:
        self.contents = contents


class RaisesOnAllRanks:
    """Stands in for one rank's state, so that the collective call raises its error everywhere."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    def state_dict(self, *_: Any) -> NoReturn:
        raise self.error

    load_state_dict = state_dict


class Writer(CommunicatorChoice, dcp.StorageWriter):  # type: ignore[misc]
    """Each save makes a version of the run. The keywords are those of `Checkpointer`.

    `step` is by default one more than the current version's. The run is locked only during a save.
    """

    def __init__(
        self,
        run: Location,
        *,
        step: int | None = None,
        metrics: Mapping[str, Any] | None = None,
        comm: "MPI.Comm | None" = None,
        **options: Unpack[Options],
    ) -> None:
        self._run, self._step, self._metrics = run, step, metrics
        self._options: Options = {"save_without_restore": True, **options}
        super().__init__(comm)

    def __reduce__(self) -> NoReturn:
        raise MisuseError("a Writer cannot go to another process; let async_save use a thread")

    def reset(self, checkpoint_id: Location | None = None) -> None:
        self._run = checkpoint_id or self._run

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Location) -> bool:
        return "://" not in os.fspath(checkpoint_id)

    def set_up_storage_writer(self, is_coordinator: bool, *_: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):  # DCP looks for this name of the keywords.
            raise MisuseError("a save is collective, so `use_collectives=False` cannot be used")

    @staticmethod
    def _state(plan: Any, planner: Any) -> dict[str, Any]:
        leaves: dict[Path, Any] = {}
        for item in plan.items:
            name, data = item.index.fqn, planner.resolve_data(item)
            path = stored_path((plan.planner_data or {}).get(name, (name,)))
            if path in leaves:
                raise MisuseError(f"{name}: a rank can have only one shard of a tensor")
            if item.tensor_data is None:
                leaves[(*path, PICKLE)] = torch.frombuffer(data.getbuffer(), dtype=torch.uint8)
            else:
                leaves[path] = Shard(data, item.tensor_data.size, item.tensor_data.chunk.offsets)
        return tree_of(leaves)

    def _last_step(self, ckpt: Checkpointer) -> int:
        try:
            return info.step if (info := ckpt.info()) else 0
        except DamagedError:
            return max(one.step for one in Run(self._run).list())

    def write_data(self, plan: Any, planner: Any) -> Any:
        try:
            state = self._state(plan, planner)
        except Exception as error:
            state = {"state": RaisesOnAllRanks(error)}
        with ONE_SAVE_AT_A_TIME:
            comm = self._comm or saving_world()
            with Checkpointer(self._run, comm=comm, **self._options) as ckpt:
                step = self._last_step(ckpt) + 1 if self._step is None else self._step
                version = ckpt.save(state, step, self._metrics, extra=FROM_DCP)
        return finished(
            [
                WriteResult(item.index, item.tensor_storage_size() or 0, version)
                for item in plan.items
            ]
        )

    def finish(self, metadata: Any, results: Any) -> None:
        """The version is committed already."""


class Reader(CommunicatorChoice, dcp.StorageReader):  # type: ignore[misc]
    """Loads from a run, a version or a snapshot. The keywords are those of `shardkeep.Reader`.

    After a load, `restored` has the version, its step, and any damaged one that was passed over.
    """

    def __init__(
        self, address: Location, *, comm: "MPI.Comm | None" = None, **options: Unpack[ReaderOptions]
    ) -> None:
        super().__init__(comm)
        self._address, self._options = os.fspath(address), options
        self._stored: dict[str, tuple[Path, Any]] = {}  # By DCP's name.
        self.restored: Restored | None = None

    def reset(self, checkpoint_id: Location | None = None) -> None:
        self._address = os.fspath(checkpoint_id or self._address)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Location) -> bool:
        return True

    def _outline(self) -> dict[str, Any]:
        """Of the newest version that can be opened. The restore then chooses for itself."""
        s3 = self._options.get("s3")
        try:
            return load(self._address, meta=True, s3=s3)
        except DamagedError:
            for one in reversed(Run(self._address, s3=s3).list()):
                if not (one.snapshot or one.abandoned or one.current):
                    with contextlib.suppress(DamagedError):
                        return load(f"{self._address}@{one.version}", meta=True, s3=s3)
            raise

    def read_metadata(self) -> Any:
        """Local."""
        facts, paths = {}, {}
        for path, like in leaves_of(self._outline()):
            if not isinstance(like, torch.Tensor):
                continue
            name = ".".join(map(str, keys := dcp_path(path)))
            self._stored[name], paths[name] = (path, like), keys
            whole = dcp.ChunkStorageMetadata(torch.Size([0] * like.ndim), like.shape)
            facts[name] = (
                dcp.BytesStorageMetadata()
                if path[-1] == PICKLE
                else dcp.TensorStorageMetadata(
                    dcp.metadata.TensorProperties(like.dtype), like.shape, [whole]
                )
            )
        return dcp.Metadata(facts, paths)

    def set_up_storage_reader(
        self, metadata: Any, is_coordinator: bool, *_: Any, **__: Any
    ) -> None:
        pass

    def prepare_local_plan(self, plan: Any) -> Any:
        self._items = Packed(plan.items)  # It must live until the plan is back.
        return dataclasses.replace(super().prepare_local_plan(plan), items=self._items)

    def _rooms(self, plan: Any, planner: Any) -> dict[Path, tuple[Any, Any, Any]]:
        """For each entry: its item, the planner's tensor, and what the restore is to fill."""
        rooms: dict[Path, tuple[Any, Any, Any]] = {}
        for item in plan.items:
            path, like = self._stored[item.storage_index.fqn]
            if path in rooms:
                raise MisuseError(f"{item.dest_index.fqn}: a rank can have only one shard of it")
            if path[-1] == PICKLE:
                rooms[path] = item, None, PickledBytes()
            else:
                target = planner.resolve_tensor(item).detach()
                room = (
                    target
                    if target.dtype == like.dtype
                    else torch.empty_like(target, dtype=like.dtype)
                )
                rooms[path] = item, target, Shard(room, like.shape, item.storage_offsets)
        return rooms

    def read_data(self, plan: Any, planner: Any) -> Any:
        try:
            rooms = self._rooms(plan, planner)
            state = tree_of({path: room for path, (*_, room) in rooms.items()})
        except Exception as error:
            rooms, state = {}, {"state": RaisesOnAllRanks(error)}
        reader = VersionReader(self._address, comm=self._comm, **self._options)
        try:
            restored = reader.restore(state)
        except MismatchError:  # Only a part is wanted. It comes second, since it reads twice.
            restored = reader.restore(state, strict=False)
        self.restored = restored
        if restored is None or restored.missing:
            lacking = restored.missing[0] if restored else "anything"
            raise MismatchError(
                f"{self._address}: the version that was read does not have {lacking}"
            )
        for item, target, room in rooms.values():
            if target is None:
                planner.load_bytes(item, io.BytesIO(room.contents.numpy()))
                continue
            if room.local is not target:
                target.copy_(room.local)
            planner.commit_tensor(item, target)
        return finished(None)
