"""Gives a load of DCP the entries of a version."""

import contextlib
import dataclasses
import io
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Unpack

import torch
from torch.distributed import checkpoint as dcp

from .. import DamagedError, MismatchError, MisuseError, Restored, Run, Shard, _core, load
from .. import Reader as VersionReader
from .._convert.dcp_names import PICKLE, DcpPath, dcp_path, tree_of
from .._launch.communicator import world
from .._options import S3, ReaderOptions
from .._torch.private import mend_dcp_failures
from .._torch.release import is_older_than
from .._tree.kinds import leaves_of
from ._common import Location, RaisesOnAllRanks, finished, own_comm, require_same_ranks
from ._packed_plan import PackedItems
from ._run_checks import note_loaded, run_of
from ._safe_pickle import without_code

if TYPE_CHECKING:
    from mpi4py import MPI


class PickledBytes:
    """Takes bytes whose length only the restore learns."""

    contents: Any = None  # A tensor, after the restore.

    def state_dict(self) -> object:
        return self.contents

    def load_state_dict(self, contents: torch.Tensor) -> None:
        self.contents = contents


# An item of a plan, the planner's tensor for it if it has one, and what the restore is to fill.
Read = tuple[dcp.ReadItem, torch.Tensor | None, Shard | PickledBytes]


class Reader(dcp.StorageReader):  # type: ignore[misc]
    """Loads from a run, a version or a snapshot. The keywords are those of `shardkeep.Reader`.

    DCP pickles all but tensors. Ordinary values load as they are. An object of any other class is
    refused unless `trust` is set, which lets the run's maker run any code.

    `load_from` is the run's mirror, as for a Writer. A load reads from there if that copy has come
    further than the folder.

    `lowest_rank` is as for a Checkpointer's `restore`.

    After a load, `restored` has the version, its step, and any damaged one that was skipped.
    """

    def __init__(
        self,
        address: Location,
        *,
        trust: bool = False,
        lowest_rank: bool = False,
        load_from: str | None = None,
        load_from_s3: S3 | None = None,
        comm: "MPI.Comm | None" = None,
        **options: Unpack[ReaderOptions],
    ) -> None:
        self._address, self._trust, self._options = os.fspath(address), trust, options
        self._load_from, self._load_from_s3 = load_from, load_from_s3
        self._comm, self._mpi_ranks = comm, (comm or world()).size
        self._lowest_rank, self._is_alone = lowest_rank, False
        self._stored: dict[str, tuple[DcpPath, torch.Tensor]] = {}  # By DCP's name.
        self._metadata_error = ""  # Of the last `read_metadata`.
        self.restored: Restored | None = None

    def reset(self, checkpoint_id: Location | None = None) -> None:
        self._address = os.fspath(checkpoint_id or self._address)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Location) -> bool:
        return True

    def _choose_copy(self) -> tuple[str, S3 | None]:
        """Version numbers cannot tell which copy has come further, since a switch adds none."""
        run, s3 = run_of(self._address), self._load_from_s3
        if self._load_from and _core.is_ahead(self._load_from, run, {"s3": s3}):
            return self._load_from.rstrip("/") + self._address.removeprefix(run), s3
        return self._address, self._options.get("s3")

    def has_checkpoint(self) -> bool:
        """Local. Whether the run or its `load_from` has saved anything."""
        address, s3 = self._choose_copy()
        return bool(Run(run_of(address), s3=s3).list())

    def _outline(self, address: str, s3: S3 | None) -> dict[str, object]:
        """Of the newest version that can be opened. The restore then chooses for itself."""
        try:
            return load(address, meta=True, s3=s3)
        except DamagedError:
            for one in reversed(Run(address, s3=s3).list()):
                if not (one.snapshot or one.abandoned or one.current):
                    with contextlib.suppress(DamagedError):
                        return load(f"{address}@{one.version}", meta=True, s3=s3)
            raise

    def read_metadata(self) -> dcp.Metadata:
        """Local."""
        self._metadata_error = ""
        try:
            return self._read_metadata()
        except Exception as error:
            self._metadata_error = str(error)
            raise

    def _read_metadata(self) -> dcp.Metadata:
        facts, paths = {}, {}
        self._stored.clear()
        self._copy = self._choose_copy()
        for path, like in leaves_of(self._outline(*self._copy)):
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

    def set_up_storage_reader(self, *_: object, **__: object) -> None:
        pass

    def prepare_local_plan(self, plan: dcp.LoadPlan) -> dcp.LoadPlan:
        self._items = PackedItems(plan.items)  # It must live until the plan is back.
        self._is_alone = False
        return dataclasses.replace(plan, items=self._items)

    def prepare_global_plan(self, plans: list[dcp.LoadPlan]) -> list[dcp.LoadPlan]:
        require_same_ranks(plans, self._mpi_ranks)
        self._is_alone = len(plans) == 1
        return plans

    def _reads(self, plan: dcp.LoadPlan, planner: dcp.LoadPlanner) -> dict[DcpPath, Read]:
        reads: dict[DcpPath, Read] = {}
        for item in plan.items:
            path, like = self._stored[item.storage_index.fqn]
            if path in reads:
                raise MisuseError(f"{item.dest_index.fqn}: a rank can have only one shard of it")
            if path[-1] == PICKLE:
                reads[path] = item, None, PickledBytes()
                continue
            buffer = target = planner.resolve_tensor(item).detach()
            if target.dtype != like.dtype:
                buffer = torch.empty_like(target, dtype=like.dtype)
            reads[path] = item, target, Shard(buffer, like.shape, item.storage_offsets)
        return reads

    def _is_resume(self, wanted: Iterable[DcpPath], comm: "MPI.Comm") -> bool:
        """Collective. Whether any rank loads a tensor, or a value of a version with no tensors."""
        has_tensors = any(path[-1] != PICKLE for path, _ in self._stored.values())
        return bool(comm.allreduce(any(path[-1] != PICKLE or not has_tensors for path in wanted)))

    def read_data(self, plan: dcp.LoadPlan, planner: dcp.LoadPlanner) -> torch.futures.Future:
        try:
            reads = self._reads(plan, planner)
            state = tree_of({path: buffer for path, (*_, buffer) in reads.items()})
        except Exception as error:
            reads, state = {}, {"state": RaisesOnAllRanks(error)}
        comm = own_comm() if self._is_alone else self._comm or world()
        address, s3 = self._copy
        reader = VersionReader(address, comm=comm, **self._options | {"s3": s3 or {}})
        try:
            restored = reader.restore(state, lowest_rank=self._lowest_rank)
        except MismatchError:  # Only a part is wanted. It comes second, since it reads twice.
            restored = reader.restore(state, strict=False, lowest_rank=self._lowest_rank)
        self.restored, is_resume = restored, self._is_resume(reads, comm)
        if restored is None or restored.missing:
            lacking = restored.missing[0] if restored else "anything"
            raise MismatchError(f"{address}: the version that was read does not have {lacking}")
        for item, target, buffer in reads.values():
            if isinstance(buffer, PickledBytes):
                pickled, name = io.BytesIO(buffer.contents.numpy()), item.storage_index.fqn
                planner.load_bytes(item, pickled if self._trust else without_code(name, pickled))
            elif target is not None:
                if buffer.local is not target:
                    target.copy_(buffer.local)
                planner.commit_tensor(item, target)
        if comm.rank == 0 and is_resume:
            note_loaded(address, s3)
        return finished(None)


if is_older_than((2, 14)):
    mend_dcp_failures(lambda reader: reader._metadata_error if isinstance(reader, Reader) else "")
