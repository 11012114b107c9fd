"""Finds the job's communicator, and refuses a launch in which every process would be rank 0."""

import os
import sys
from typing import TYPE_CHECKING

from ._errors import MisuseError

if TYPE_CHECKING:
    from mpi4py import MPI


def processes_outside_mpi() -> int:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_world_size())
    counts = (
        os.environ.get(name, "")
        for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
    )
    # Under mpirun, Slurm's count is that of mpirun's own helpers.
    torch_count, slurm_count, mpirun_count, pmi_count = (
        int(count) if count.isdigit() else 0 for count in counts
    )
    return max(torch_count, mpirun_count or pmi_count or slurm_count)


def check_launch() -> None:
    from mpi4py import MPI

    if (
        not MPI.Is_finalized()
        and MPI.COMM_WORLD.size == 1
        and (count := processes_outside_mpi()) > 1
    ):
        raise MisuseError(
            f"this job has {count} processes, but MPI sees only one, so each would write as "
            f"rank 0. Launch it with `mpirun -n {count} python -m mpi4py SCRIPT` or "
            "`srun --mpi=pmix`, and not with torchrun; then give init_process_group the rank and "
            "size of MPI.COMM_WORLD"
        )


def spans_job(comm: "MPI.Comm | None") -> bool:
    return comm is None or comm.size == sys.modules["mpi4py.MPI"].COMM_WORLD.size


def handle_of(comm: "MPI.Comm | None") -> int:
    from mpi4py import MPI  # This starts MPI, so `import shardkeep` does not do it.

    check_launch()
    if comm is not None and not isinstance(comm, MPI.Intracomm):
        raise MisuseError(f"comm must be an mpi4py communicator, and is a {type(comm).__name__}")
    return (MPI.COMM_WORLD if comm is None else comm).py2f()
