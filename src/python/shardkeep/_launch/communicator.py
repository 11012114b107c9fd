"""Finds the job's communicator, whoever has launched the job."""

import sys
import weakref
from typing import TYPE_CHECKING

from .. import _core
from .._errors import MisuseError
from .ancestry import take_seats
from .bootstrap import CONNECTED, connect
from .joining import join_job
from .launchers import (
    Inherited,
    has_mpi_launcher,
    is_apart,
    is_child,
    process_group,
    processes_outside_mpi,
)
from .mpi_library import require_same_library
from .own_io import watch_own_io

if TYPE_CHECKING:
    from mpi4py import MPI
    from torch.distributed import ProcessGroup

OF_GROUP: "weakref.WeakKeyDictionary[ProcessGroup, MPI.Intracomm]" = weakref.WeakKeyDictionary()


class Served:
    group_of_one = False  # The others of a later group then wait to be told why they cannot join.


def all_ranks() -> "MPI.Intracomm":
    """Collective the first time, when it starts MPI. `import shardkeep` does not."""
    imported_before = "mpi4py.MPI" in sys.modules
    if not _core.mpi_has_started():
        join_job()
    from mpi4py import MPI

    require_same_library(MPI)
    if Inherited.mpi and not MPI.Is_finalized() and MPI.COMM_WORLD.size > 1:
        raise MisuseError(
            "this process was forked from a rank that had started MPI, and so cannot use MPI. It "
            'can read; for more, start it with multiprocessing\'s "spawn" or with subprocess'
        )
    watch_own_io(MPI, imported_before)
    if not is_apart():
        take_seats()
    return MPI.COMM_WORLD


def ranks_in(group: "ProcessGroup", everyone: "MPI.Intracomm") -> "MPI.Intracomm":
    """Collective for the group's members. MPI's other ranks are not asked."""
    # The workers of a launcher are replaced all at once, and those of a mere group one by one.
    is_first_group = not CONNECTED or CONNECTED[0].group is None or CONNECTED[0].group() is group
    if group.size() == everyone.size and is_first_group:
        return everyone
    ranks = connect(group, everyone.rank)
    return everyone.Create_group(everyone.group.Incl(ranks))


def world() -> "MPI.Intracomm":
    """The members of PyTorch's default group, or without one all of MPI's ranks.

    It is collective the first time for each group.
    """
    everyone, group = all_ranks(), process_group()
    from mpi4py import MPI

    if MPI.Is_finalized():
        return everyone
    Served.group_of_one |= bool(group and group.size() == 1)
    if (group.size() if group and Served.group_of_one else everyone.size) == 1:
        return MPI.COMM_SELF if processes_outside_mpi() <= 1 else everyone
    if group and group not in OF_GROUP:
        OF_GROUP[group] = ranks_in(group, everyone)
    return OF_GROUP[group] if group else everyone


def require_connected() -> None:
    from mpi4py import MPI

    if (
        not MPI.Is_finalized()
        and MPI.COMM_WORLD.size == 1
        and (count := processes_outside_mpi()) > 1
    ):
        raise MisuseError(
            f"this job has {count} processes, but MPI sees only one, so each would write as "
            "rank 0. Under torchrun, import shardkeep before mpi4py.MPI. Under any other launcher, "
            "make PyTorch's process group before either MPI or shardkeep is first used, and "
            'start workers of your own with "spawn". Otherwise launch the '
            f"job with `mpirun -n {count} python -m mpi4py SCRIPT` or `srun --mpi=pmix`, of the "
            "MPI that shardkeep was built for"
        )


def group_size(comm: "MPI.Comm | None") -> int:
    """Of the process group whose members a new Checkpointer takes, or else 0."""
    group = process_group()
    return group.size() if group and comm is None else 0


def check_launch(first_group_size: int) -> None:
    """For a Checkpointer, which may be older than the process group."""
    require_connected()
    if (group := process_group()) and first_group_size not in (0, group.size()):
        raise MisuseError(
            f"this Checkpointer was made for a process group of {first_group_size}, and the "
            f"group now has {group.size()} members. Close it before destroy_process_group, and "
            "make a new one in the new group"
        )


def spans_job(comm: "MPI.Comm | None") -> bool:
    """Whether no process that shares MPI with these ranks is left out."""
    return (world() if comm is None else comm).size == all_ranks().size


def given_or_world(comm: "MPI.Comm | None") -> "MPI.Comm":
    everyone = all_ranks()
    if comm is not None and not isinstance(comm, type(everyone)):
        raise MisuseError(f"comm must be an mpi4py communicator, and is a {type(comm).__name__}")
    return world() if comm is None else comm


def handle_of(comm: "MPI.Comm | None") -> int:
    """For a new Checkpointer."""
    chosen = given_or_world(comm)
    require_connected()
    return chosen.py2f()


def is_only_process() -> bool:
    """As far as that is known without MPI."""
    if _core.mpi_has_started():
        return not process_group() and not _core.progress_mpi()
    return processes_outside_mpi() <= 1 and not has_mpi_launcher()


def handle_to_read(comm: "MPI.Comm | None") -> int | None:
    """None for a process that is alone, which then starts no MPI."""
    group = process_group()
    if comm is None and (group.size() == 1 if group else is_child() or is_only_process()):
        return None
    chosen = given_or_world(comm)
    if comm is None or comm is all_ranks():
        require_connected()
    return None if chosen and chosen.size == 1 else chosen.py2f()


def place_in_job() -> tuple[int, int]:
    """This rank and the number of ranks. It starts MPI only if nothing else can tell."""
    if group := process_group():
        return group.rank(), group.size()
    return (0, 1) if is_apart() or is_only_process() else (world().rank, world().size)


def end_without_abort() -> None:
    """For the exit after a stop, which all ranks have agreed on.

    `python -m mpi4py` answers any exit code but 0 with MPI_Abort, which could end other ranks
    before they have closed their files. An exception must still do that.
    """
    if not hasattr(sys, "last_value"):
        sys.modules["mpi4py.MPI"]._set_abort_status(0)
