"""What the environment and PyTorch tell of how this job was launched."""

import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

JOINED = "SHARDKEEP_JOINED"  # Tells a worker's children that its rank is taken.


def count_in(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdigit() else 0


def process_group() -> "ProcessGroup | None":
    """PyTorch's default group, or None."""
    distributed = sys.modules.get("torch.distributed")
    is_there = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed.group.WORLD if distributed and is_there else None


def has_mpi_launcher() -> bool:
    marks = ("PMIX_RANK", "PMI_RANK", "PMI_FD", "PMI_PORT", "PALS_RANKID", "ALPS_APP_PE")
    return any(name in os.environ for name in marks)


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_unjoined_worker() -> bool:
    """Of torchrun, or of a launcher that sets the same variables."""
    return (
        count_in("WORLD_SIZE") > 1
        and JOINED not in os.environ
        and (is_under_torchrun() or not (has_mpi_launcher() or process_group()))
        and {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    )


def processes_outside_mpi() -> int:
    if group := process_group():
        return int(group.size())
    # Under mpirun, Slurm's count is that of mpirun's own helpers.
    by_mpi = count_in("OMPI_COMM_WORLD_SIZE") or count_in("PMI_SIZE")
    return max(count_in("WORLD_SIZE"), by_mpi or count_in("SLURM_STEP_NUM_TASKS"))
