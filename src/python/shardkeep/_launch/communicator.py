"""Finds the job's communicator, whoever has launched the job."""

import os
import sys
from datetime import timedelta
from typing import TYPE_CHECKING

from .. import _core
from .._errors import MisuseError, UnreachableError
from .._messages import warn
from .bootstrap import connect
from .launchers import (
    JOINED,
    count_in,
    has_mpi_launcher,
    is_under_torchrun,
    is_unjoined_worker,
    process_group,
    processes_outside_mpi,
)
from .mpi_library import require_same_library
from .own_io import watch_own_io

if TYPE_CHECKING:
    from mpi4py import MPI
    from torch.distributed import Store


def store_of_launcher(seconds: float) -> tuple["Store", int, int]:
    import torch.distributed

    rank = count_in("RANK")
    store = torch.distributed.TCPStore(
        os.environ["MASTER_ADDR"],
        count_in("MASTER_PORT"),
        is_master=rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True",
        timeout=timedelta(seconds=seconds),
        wait_for_workers=False,
        multi_tenant=True,  # A process group shares it, whichever is made first.
    )
    return store, rank, count_in("WORLD_SIZE")


def join_workers() -> None:
    """Collective. It leaves a job of mpirun or srun to MPI itself."""
    if _core.mpi_has_started():
        return
    sys.meta_path = [finder for finder in sys.meta_path if finder is not FINDER]
    if is_unjoined_worker():
        connect(store_of_launcher)
        os.environ[JOINED] = "1"
    elif (group := process_group()) and group.size() > 1 and not has_mpi_launcher():
        connect(lambda _: (group.get_group_store(), group.rank(), group.size()))


class JoinBeforeImport:
    """Importing `mpi4py.MPI` starts MPI, which under torchrun would make each worker a job."""

    def __init__(self) -> None:
        self.worker = os.getpid()

    def find_spec(self, name: str, *_: object) -> None:
        if name == "mpi4py.MPI" and os.getpid() == self.worker:
            try:
                join_workers()
            except UnreachableError as error:  # One rank alone may want h5py, and no MPI job.
                warn(f"MPI starts with this process alone, since {error}")


FINDER = JoinBeforeImport()
if is_under_torchrun() and is_unjoined_worker():
    sys.meta_path.insert(0, FINDER)


def check_launch() -> None:
    from mpi4py import MPI

    if (
        not MPI.Is_finalized()
        and MPI.COMM_WORLD.size == 1
        and (count := processes_outside_mpi()) > 1
    ):
        raise MisuseError(
            f"this job has {count} processes, but MPI sees only one, so each would write as "
            "rank 0. Under torchrun, import shardkeep before mpi4py.MPI. With a process group of "
            "your own, make it before either MPI or shardkeep is first used. Otherwise launch the "
            f"job with `mpirun -n {count} python -m mpi4py SCRIPT` or `srun --mpi=pmix`, of the "
            "MPI that shardkeep was built for"
        )


def world() -> "MPI.Intracomm":
    """Collective the first time, when it starts MPI. `import shardkeep` does not."""
    imported_before = "mpi4py.MPI" in sys.modules
    join_workers()
    from mpi4py import MPI

    require_same_library(MPI)
    watch_own_io(MPI, imported_before)
    return MPI.COMM_WORLD


def spans_job(comm: "MPI.Comm | None") -> bool:
    return comm is None or comm.size == world().size


def handle_of(comm: "MPI.Comm | None") -> int:
    everyone = world()
    check_launch()
    if comm is not None and not isinstance(comm, type(everyone)):
        raise MisuseError(f"comm must be an mpi4py communicator, and is a {type(comm).__name__}")
    return (everyone if comm is None else comm).py2f()


def end_without_abort() -> None:
    """For the exit after a stop, which all ranks have agreed on.

    `python -m mpi4py` answers any exit code but 0 with MPI_Abort, which could end other ranks
    before they have closed their files. An exception must still do that.
    """
    if not hasattr(sys, "last_value"):
        sys.modules["mpi4py.MPI"]._set_abort_status(0)
