"""Gives a load of DCP the entries of a version."""

import contextlib
import dataclasses
import os
import uuid
from typing import TYPE_CHECKING, Unpack

import torch
from torch.distributed import checkpoint as dcp

from .. import DamagedError, MismatchError, Restored, Run, _core, load
from .. import Reader as VersionReader
from .._convert.dcp_names import dcp_path, tree_of
from .._launch.communicator import world
from .._options import S3, ReaderOptions
from .._torch.private import mend_dcp_failures
from .._torch.release import is_older_than
from ._common import SAVE_ID, Location, RaisesOnAllRanks, finished, own_comm, require_same_ranks
from ._items import Reads, StoredItem, stored_items
from ._packed_plan import PackedItems
from ._run_checks import note_loaded, run_of

if TYPE_CHECKING:
    from mpi4py import MPI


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
        self._stored: dict[str, StoredItem] = {}  # By DCP's name.
        self.load_id = str(uuid.uuid4())
        self._metadata_error = ""  # Of the last `read_metadata`.
        self.restored: Restored | None = None

    def reset(self, checkpoint_id: Location | None = None) -> None:
        self._address = os.fspath(checkpoint_id or self._address)
        self.load_id = str(uuid.uuid4())

    @property
    def checkpoint_id(self) -> str:
        return self._address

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

    def _outline(self, address: str, s3: S3 | None) -> tuple[str, dict[str, object]]:
        """The address and outline of the newest version that opens. A restore chooses anew."""
        try:
            return address, load(address, meta=True, s3=s3)
        except DamagedError:
            for one in reversed(Run(address, s3=s3).list()):
                if not (one.snapshot or one.abandoned or one.current):
                    with contextlib.suppress(DamagedError):
                        older = f"{address}@{one.version}"
                        return older, load(older, meta=True, s3=s3)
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
        self._stored = {}
        _, s3 = self._copy = self._choose_copy()
        address, outline = self._outline(*self._copy)
        self._stored = stored_items(outline)
        attributes = _core.Contents(address, {"s3": s3}).info()["attributes"]
        return dcp.Metadata(
            {name: item.metadata() for name, item in self._stored.items()},
            {name: dcp_path(item.path) for name, item in self._stored.items()},
            storage_meta=dcp.metadata.StorageMeta(address, attributes.get(SAVE_ID), self.load_id),
        )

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

    def _is_resume(self, plan: dcp.LoadPlan, comm: "MPI.Comm") -> bool:
        """Collective. Whether any rank loads a tensor, or a value of a version with no tensors."""
        has_tensors = any(item.like is not None for item in self._stored.values())
        wanted = (self._stored[item.storage_index.fqn] for item in plan.items)
        return bool(comm.allreduce(any(one.like is not None or not has_tensors for one in wanted)))

    def read_data(self, plan: dcp.LoadPlan, planner: dcp.LoadPlanner) -> torch.futures.Future:
        try:
            reads = Reads(plan, planner, self._stored)
            state = tree_of(reads.entries)
        except Exception as error:
            state = {"state": RaisesOnAllRanks(error)}
        comm = own_comm() if self._is_alone else self._comm or world()
        address, s3 = self._copy
        reader = VersionReader(address, comm=comm, **self._options | {"s3": s3 or {}})
        try:
            restored = reader.restore(state, lowest_rank=self._lowest_rank)
        except MismatchError:  # Only a part is wanted. It comes second, since it reads twice.
            restored = reader.restore(state, strict=False, lowest_rank=self._lowest_rank)
        self.restored, is_resume = restored, self._is_resume(plan, comm)
        if restored is None or restored.missing:
            lacking = restored.missing[0] if restored else "anything"
            raise MismatchError(f"{address}: the version that was read does not have {lacking}")
        reads.deliver(self._trust)
        if comm.rank == 0 and is_resume:
            note_loaded(address, s3)
        return finished(None)


if is_older_than((2, 14)):
    mend_dcp_failures(lambda reader: reader._metadata_error if isinstance(reader, Reader) else "")
