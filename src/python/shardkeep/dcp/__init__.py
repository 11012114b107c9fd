"""Storage for `torch.distributed.checkpoint`: give `dcp.save` a Writer, and `dcp.load` a Reader."""

import contextlib
import dataclasses
import io
import os
import uuid
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Unpack

import torch
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint.storage import WriteResult

from .. import Checkpointer, DamagedError, MismatchError, MisuseError, Restored, Run, Shard, load
from .. import Reader as VersionReader
from .._convert.dcp_names import PICKLE, Path, dcp_path, stored_path, tree_of
from .._launch.communicator import world
from .._options import Options, ReaderOptions
from .._tree.kinds import leaves_of
from ._order import (
    THIS_SAVE,
    SaveIdentity,
    queue_async_saves,
    turn_to_write,
    wait_for_queued_saves,
)
from ._plan import Packed
from ._runs import (
    note_loaded,
    note_saved,
    require_later_step,
    require_name_of_run,
    require_same_run,
    versions_of,
)
from ._values import without_code

if TYPE_CHECKING:
    from mpi4py import MPI

__all__ = ["Reader", "Writer"]

Location = str | os.PathLike[str]


def finished(result: Any) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(result)
    return future


def own_comm() -> "MPI.Intracomm":
    """For a plan of one rank, as with `no_dist`."""
    from mpi4py import MPI

    return MPI.COMM_SELF


def require_same_ranks(plans: list[Any], mpi_ranks: int) -> None:
    if len(plans) not in (1, mpi_ranks):
        raise MisuseError(
            f"DCP plans for {len(plans)} of {mpi_ranks} ranks; with a `process_group` of some "
            "ranks, pass those as `comm` too"
        )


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


class Writer(dcp.StorageWriter):  # type: ignore[misc]
    """Each save makes a version of the run. The keywords are those of `Checkpointer`.

    Saves commit in the order of the calls. `step` is by default one more than the current
    version's. If the run or its `load_from` has versions that this job has neither saved nor
    loaded with a `Reader`, a save is refused unless `step` is above theirs. The run is locked only
    during a save.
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
        self._run, self._step, self._metrics = os.fspath(run), step, metrics
        self._may_replace = options.get("save_without_restore", False)
        self._options: Options = {**options, "save_without_restore": True, "provenance": {"adapter": "dcp"}}
        self._comm, self._mpi_ranks = comm, (comm or world()).size

    def __reduce__(self) -> NoReturn:
        raise MisuseError("a Writer cannot go to another process; let async_save use a thread")

    def reset(self, checkpoint_id: Location | None = None) -> None:
        require_same_run(self._run, os.fspath(checkpoint_id or self._run))

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Location) -> bool:
        return "://" not in os.fspath(checkpoint_id)

    def storage_meta(self) -> None:
        """DCP calls this first, before it uses the planner or the process group."""
        wait_for_queued_saves()

    def set_up_storage_writer(self, is_coordinator: bool, *_: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):  # DCP looks for this name of the keywords.
            raise MisuseError("a save is collective, so `use_collectives=False` cannot be used")
        require_name_of_run(self._run, self._step, self._options)

    def prepare_local_plan(self, plan: Any) -> Any:
        return plan

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        require_same_ranks(plans, self._mpi_ranks)
        identity = SaveIdentity(uuid.uuid4().bytes, len(plans))
        return [dataclasses.replace(plan, storage_data=identity) for plan in plans]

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

    def _current(self, ckpt: Checkpointer) -> tuple[int, int]:
        """Collective. The current version and its step, or zeros."""
        try:
            return (info.version, info.step) if (info := ckpt.info()) else (0, 0)
        except DamagedError:
            listed = versions_of(self._run, self._options)
            return max(one.version for one in listed), max(one.step for one in listed)

    def write_data(self, plan: Any, planner: Any) -> Any:
        ranks = own_comm() if THIS_SAVE.ranks == 1 else self._comm
        with (
            turn_to_write(ranks, self._options.get("timeout_seconds", 1800)) as comm,
            Checkpointer(self._run, comm=comm, **self._options) as ckpt,
        ):
            current, last_step = self._current(ckpt)
            try:
                if comm.rank == 0 and not self._may_replace:
                    require_later_step(self._run, self._step, self._options, current, last_step)
                state = self._state(plan, planner)
            except Exception as error:
                state = {"state": RaisesOnAllRanks(error)}
            step = last_step + 1 if self._step is None else self._step
            # Readers that do not know the provenance go by this `extra`.
            version = ckpt.save(state, step, self._metrics, extra={"names": "dcp"})
            note_saved(self._run, version)
        return finished(
            [
                WriteResult(item.index, item.tensor_storage_size() or 0, version)
                for item in plan.items
            ]
        )

    def finish(self, metadata: Any, results: Any) -> None:
        """The version is committed already."""


queue_async_saves(Writer)


class Reader(dcp.StorageReader):  # type: ignore[misc]
    """Loads from a run, a version or a snapshot. The keywords are those of `shardkeep.Reader`.

    DCP pickles all but tensors. Ordinary values load as they are. An object of any other class is
    refused unless `trust` is set, which lets the run's maker run any code.

    After a load, `restored` has the version, its step, and any damaged one that was skipped.
    """

    def __init__(
        self,
        address: Location,
        *,
        trust: bool = False,
        comm: "MPI.Comm | None" = None,
        **options: Unpack[ReaderOptions],
    ) -> None:
        self._address, self._trust, self._options = os.fspath(address), trust, options
        self._comm, self._mpi_ranks = comm, (comm or world()).size
        self._is_alone = False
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
        self._stored.clear()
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
        self._is_alone = False
        return dataclasses.replace(plan, items=self._items)

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        require_same_ranks(plans, self._mpi_ranks)
        self._is_alone = len(plans) == 1
        return plans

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

    def _is_resume(self, wanted: Iterable[Path], comm: "MPI.Comm") -> bool:
        """Collective. Whether any rank loads a tensor, or a value of a version with no tensors."""
        has_tensors = any(path[-1] != PICKLE for path, _ in self._stored.values())
        return bool(comm.allreduce(any(path[-1] != PICKLE or not has_tensors for path in wanted)))

    def read_data(self, plan: Any, planner: Any) -> Any:
        try:
            rooms = self._rooms(plan, planner)
            state = tree_of({path: room for path, (*_, room) in rooms.items()})
        except Exception as error:
            rooms, state = {}, {"state": RaisesOnAllRanks(error)}
        comm = own_comm() if self._is_alone else self._comm or world()
        reader = VersionReader(self._address, comm=comm, **self._options)
        try:
            restored = reader.restore(state)
        except MismatchError:  # Only a part is wanted. It comes second, since it reads twice.
            restored = reader.restore(state, strict=False)
        self.restored, is_resume = restored, self._is_resume(rooms, comm)
        if restored is None or restored.missing:
            lacking = restored.missing[0] if restored else "anything"
            raise MismatchError(
                f"{self._address}: the version that was read does not have {lacking}"
            )
        for item, target, room in rooms.values():
            if target is None:
                pickled, name = io.BytesIO(room.contents.numpy()), item.storage_index.fqn
                planner.load_bytes(item, pickled if self._trust else without_code(name, pickled))
                continue
            if room.local is not target:
                target.copy_(room.local)
            planner.commit_tensor(item, target)
        if comm.rank == 0 and is_resume:
            note_loaded(self._address, self._options.get("s3"))
        return finished(None)
