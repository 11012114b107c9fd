"""Checkpoints for MPI training jobs. Start with `Checkpointer` and `load`."""

# First, since it explains why the core does not load.
from ._launch import mpi_library as _mpi_library  # noqa: F401  # isort: skip
from . import _log  # noqa: F401
from ._checkpointer import Checkpointer, Pending
from ._core import Stepped
from ._errors import (
    AbsentError,
    BusyError,
    DamagedError,
    DeniedError,
    Error,
    MismatchError,
    MisuseError,
    NoBucketError,
    StorageError,
    UnreachableError,
    UnsupportedError,
)
from ._load import load
from ._open import Contents, LazyTensor, open
from ._options import S3, WarmStart
from ._placement import Dealt, PerRank, Rows, Shard
from ._process_group import init_process_group
from ._random import RNG
from ._reader import Reader, Run
from ._results import Damage, Info, Listing, Mirrored, Restored, Saved, Verification
from ._sampler import Sampler

__all__ = [
    "RNG",
    "S3",
    "AbsentError",
    "BusyError",
    "Checkpointer",
    "Contents",
    "Damage",
    "DamagedError",
    "Dealt",
    "DeniedError",
    "Error",
    "Info",
    "LazyTensor",
    "Listing",
    "Mirrored",
    "MismatchError",
    "MisuseError",
    "NoBucketError",
    "Pending",
    "PerRank",
    "Reader",
    "Restored",
    "Rows",
    "Run",
    "Sampler",
    "Saved",
    "Shard",
    "Stepped",
    "StorageError",
    "UnreachableError",
    "UnsupportedError",
    "Verification",
    "WarmStart",
    "init_process_group",
    "load",
    "open",
]
