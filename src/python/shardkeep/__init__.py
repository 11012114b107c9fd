"""Checkpoints for MPI training jobs. Start with `Checkpointer` and `load`."""

from ._checkpointer import Checkpointer, Pending, Reader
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
from ._options import S3, WarmStart
from ._placement import PerRank, Shard
from ._random import RNG
from ._results import Info, Mirrored, Restored

__all__ = [
    "RNG",
    "S3",
    "AbsentError",
    "BusyError",
    "Checkpointer",
    "DamagedError",
    "DeniedError",
    "Error",
    "Info",
    "Mirrored",
    "MismatchError",
    "MisuseError",
    "NoBucketError",
    "Pending",
    "PerRank",
    "Reader",
    "Restored",
    "Shard",
    "Stepped",
    "StorageError",
    "UnreachableError",
    "UnsupportedError",
    "WarmStart",
    "load",
]
