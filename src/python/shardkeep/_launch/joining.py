"""Starts MPI where MPI's own start, by its launcher's variables, would make the wrong job."""

import os
import sys

from .. import _core
from .._errors import UnreachableError
from .._messages import warn
from .ancestry import TASK, is_child_in, name_of
from .bootstrap import connect, start_alone
from .launchers import (
    has_mpi_launcher,
    is_apart,
    is_under_torchrun,
    is_unjoined_worker,
    launched_tasks,
    process_group,
)


def join_job() -> None:
    """Collective. It leaves the tasks of mpirun or srun to MPI itself, if they are the job."""
    sys.meta_path = [finder for finder in sys.meta_path if finder is not FINDER]
    group = process_group()
    is_below_only_task = launched_tasks() == 1 and is_child_in(TASK)  # It may have siblings.
    if is_unjoined_worker():
        connect(None)
    elif group and has_mpi_launcher() and launched_tasks() in (0, group.size()):
        return
    elif group and group.size() > 1:
        connect(group)
    elif name_of(TASK) and (group or is_apart() or is_under_torchrun() or is_below_only_task):
        start_alone()


class JoinBeforeImport:
    """Importing `mpi4py.MPI` starts MPI, which under torchrun would make each worker a job.

    In the child of a task it would start that task a second time, which ends the whole job.
    """

    def __init__(self) -> None:
        self.worker = os.getpid()

    def find_spec(self, name: str, *_: object) -> None:
        if name != "mpi4py.MPI" or _core.mpi_has_started():
            return
        is_worker = is_under_torchrun() and os.getpid() == self.worker
        if not (is_worker if is_unjoined_worker() else is_child_in(TASK)):
            return
        try:
            join_job()
        except UnreachableError as error:  # One rank alone may want h5py, and no MPI job.
            warn(f"MPI starts with this process alone, since {error}")
            start_alone()


FINDER = JoinBeforeImport()
if is_under_torchrun() or name_of(TASK):
    sys.meta_path.insert(0, FINDER)
