"""What the Writer and the Reader both need."""

import os
from collections.abc import Sized
from typing import TYPE_CHECKING, NoReturn

import torch

from .._errors import MisuseError

if TYPE_CHECKING:
    from mpi4py import MPI

Location = str | os.PathLike[str]
SAVE_ID = "dcp_save_id"  # The attribute of a version that has the `save_id` of its `storage_meta`.


def finished(result: object) -> torch.futures.Future:
    future = torch.futures.Future()
    future.set_result(result)
    return future


def own_comm() -> "MPI.Intracomm":
    """For a plan of one rank, as with `no_dist`."""
    from mpi4py import MPI

    return MPI.COMM_SELF


def require_same_ranks(plans: Sized, mpi_ranks: int) -> None:
    if len(plans) not in (1, mpi_ranks):
        raise MisuseError(
            f"DCP plans for {len(plans)} of {mpi_ranks} ranks; with a `process_group` of some "
            "ranks, pass those as `comm` too"
        )


class RaisesOnAllRanks:
    """Stands in for one rank's state, so that the collective call raises its error everywhere."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    def state_dict(self, *_: object) -> NoReturn:
        raise self.error

    load_state_dict = state_dict
