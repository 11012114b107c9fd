"""Makes a version of each save of DCP."""

import dataclasses
import os
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, NoReturn, Unpack

import torch
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint.storage import WriteResult

from .. import Checkpointer, DamagedError, MisuseError
from .._convert.dcp_names import tree_of
from .._launch.communicator import world
from .._options import Options
from ._common import SAVE_ID, Location, RaisesOnAllRanks, finished, own_comm, require_same_ranks
from ._items import entries_to_save
from ._queue import queue_async_saves, wait_for_queued_saves
from ._run_checks import (
    note_saved,
    require_later_step,
    require_name_of_run,
    require_same_run,
    versions_of,
)
from ._turns import THIS_SAVE, SaveIdentity, turn_to_write

if TYPE_CHECKING:
    from mpi4py import MPI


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
        metrics: Mapping[str, object] | None = None,
        comm: "MPI.Comm | None" = None,
        **options: Unpack[Options],
    ) -> None:
        self._run, self._step, self._metrics = os.fspath(run), step, metrics
        self._may_replace = options.get("save_without_restore", False)
        self._options: Options = {
            **options,
            "save_without_restore": True,
            "provenance": {"adapter": "dcp"},
        }
        self._comm, self._mpi_ranks = comm, (comm or world()).size
        self.save_id: str | None = None  # Of the save that has started last.

    def __reduce__(self) -> NoReturn:
        raise MisuseError("a Writer cannot go to another process; let async_save use a thread")

    def reset(self, checkpoint_id: Location | None = None) -> None:
        require_same_run(self._run, os.fspath(checkpoint_id or self._run))

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Location) -> bool:
        return "://" not in os.fspath(checkpoint_id)

    @property
    def checkpoint_id(self) -> str:
        return self._run

    def storage_meta(self) -> dcp.metadata.StorageMeta:
        """DCP calls this first, before it uses the planner or the process group."""
        wait_for_queued_saves()
        self.save_id = THIS_SAVE.save_id = str(uuid.uuid4())
        return dcp.metadata.StorageMeta(self._run, THIS_SAVE.save_id)

    def set_up_storage_writer(self, is_coordinator: bool, *_: object, **kwargs: object) -> None:
        if not kwargs.get("use_collectives", True):  # DCP looks for this name of the keywords.
            raise MisuseError("a save is collective, so `use_collectives=False` cannot be used")
        require_name_of_run(self._run, self._step, self._options)

    def prepare_local_plan(self, plan: dcp.SavePlan) -> dcp.SavePlan:
        """The planner will leave each replica to one rank, and the save must compare them all."""
        tensors = [item for item in plan.items if item.tensor_data is not None]
        return dataclasses.replace(plan, storage_data=tensors)

    def prepare_global_plan(self, plans: list[dcp.SavePlan]) -> list[dcp.SavePlan]:
        require_same_ranks(plans, self._mpi_ranks)
        identity = SaveIdentity(uuid.uuid4().bytes, len(plans))
        written = {item.index for plan in plans for item in plan.items}

        def replicas_in(plan: dcp.SavePlan) -> list[dcp.WriteItem]:
            own = {item.index for item in plan.items}
            return [
                one
                for one in plan.storage_data or ()
                if one.index in written and one.index not in own
            ]

        return [
            dataclasses.replace(plan, storage_data=(identity, replicas_in(plan))) for plan in plans
        ]

    def _current(self, ckpt: Checkpointer) -> tuple[int, int]:
        """Collective. The current version and its step, or zeros."""
        try:
            return (info.version, info.step) if (info := ckpt.info()) else (0, 0)
        except DamagedError:
            listed = versions_of(self._run, self._options)
            return max(one.version for one in listed), max(one.step for one in listed)

    def write_data(self, plan: dcp.SavePlan, planner: dcp.SavePlanner) -> torch.futures.Future:
        ranks = own_comm() if THIS_SAVE.ranks == 1 else self._comm
        attributes = {SAVE_ID: THIS_SAVE.save_id}
        metadata = [*self._options.get("metadata", ()), lambda: attributes]
        with (
            turn_to_write(ranks, self._options.get("timeout_seconds", 1800)) as comm,
            Checkpointer(self._run, comm=comm, **self._options | {"metadata": metadata}) as ckpt,
        ):
            current, last_step = self._current(ckpt)
            try:
                if comm.rank == 0 and not self._may_replace:
                    require_later_step(self._run, self._step, self._options, current, last_step)
                # A planner that caches may hand out a plan that it has made for other storage.
                replicas = plan.storage_data[1] if isinstance(plan.storage_data, tuple) else ()
                state = tree_of(entries_to_save(plan, replicas, planner))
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

    def finish(self, metadata: dcp.Metadata, results: list[list[WriteResult]]) -> None:
        """The version is committed already."""
        metadata.storage_meta = dcp.metadata.StorageMeta(self._run, THIS_SAVE.save_id)


queue_async_saves(Writer)
