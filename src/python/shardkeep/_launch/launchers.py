"""What the environment and PyTorch tell of how this job was launched."""

import os
import sys
from typing import TYPE_CHECKING

from .. import _core
from .ancestry import PMI_MARKS, TASK, WORKER, Seat, is_child_in, is_taken
from .mpi_library import loaded_pmix

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


class Inherited:
    """What a forked child has a copy of, and cannot use."""

    group: "ProcessGroup | None" = None
    mpi = False


def note_fork() -> None:
    Inherited.group, Inherited.mpi = process_group() or Inherited.group, _core.mpi_has_started()


os.register_at_fork(after_in_child=note_fork)


def count_in(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdigit() else 0


def process_group() -> "ProcessGroup | None":
    """PyTorch's default group, or None."""
    distributed = sys.modules.get("torch.distributed")
    is_there = distributed and distributed.is_available() and distributed.is_initialized()
    group = distributed.group.WORLD if distributed and is_there else None
    return None if group is Inherited.group else group


def launched_tasks() -> int:
    """How many processes mpirun, mpiexec or srun has started, or 0 if that is not known."""
    # Under mpirun, Slurm's count is that of mpirun's own helpers.
    return (
        count_in("OMPI_COMM_WORLD_SIZE") or count_in("PMI_SIZE") or count_in("SLURM_STEP_NUM_TASKS")
    )


def has_launcher_of_our_mpi() -> bool:
    """Open MPI speaks only PMIx from version 5 on, and MPICH speaks it only if it is built to."""
    if "PMIX_RANK" in os.environ and (_core.IS_OPEN_MPI or loaded_pmix()):
        return True
    has_pmi = any(name in os.environ for name in PMI_MARKS)
    return has_pmi and not (_core.IS_OPEN_MPI and loaded_pmix())


def has_mpi_launcher() -> bool:
    """Whether this process is itself one of several tasks that our MPI can connect."""
    return has_launcher_of_our_mpi() and launched_tasks() != 1 and not is_child_in(TASK)


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def own_seat() -> Seat:
    """A task of mpirun may set torchrun's variables for PyTorch, and is then still a task."""
    is_task = has_launcher_of_our_mpi() and launched_tasks() in (0, count_in("WORLD_SIZE"))
    is_worker = is_under_torchrun() or ("RANK" in os.environ and not is_task)
    return WORKER if is_worker else TASK


def is_child() -> bool:
    """Whether a rank has started this process, which has no process group of its own."""
    return not process_group() and (
        Inherited.mpi or bool(Inherited.group) or is_child_in(own_seat())
    )


def is_apart() -> bool:
    """Whether it is such a child, and cannot join the job in its parent's place either."""
    return not process_group() and (Inherited.mpi or bool(Inherited.group) or is_taken(own_seat()))


def is_unjoined_worker() -> bool:
    """Of torchrun, or of a launcher that sets the same variables."""
    size, group = count_in("WORLD_SIZE"), process_group()
    return (
        size > 1
        and {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
        and own_seat() is WORKER
        and (not group or (is_under_torchrun() and group.size() == size))
        and not is_taken(WORKER)
        and not is_apart()
    )


def processes_outside_mpi() -> int:
    if group := process_group():
        return int(group.size())
    count = max(count_in("WORLD_SIZE"), launched_tasks())
    return 1 if count > 1 and is_apart() else count
