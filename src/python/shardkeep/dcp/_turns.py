"""Has all ranks write the same save at a time, in whatever order their threads have come."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .._launch.communicator import world
from .._messages import say

if TYPE_CHECKING:
    from mpi4py import MPI


class SaveOnThread(threading.local):
    """The save that this thread is making. One Writer may serve several."""

    is_queued = False
    identity = b""
    save_id = ""  # For the planner, which hears of it before the ranks have an identity.
    ranks = 0


EXIT_STUCK = 70  # As when the core ends a job that makes no progress.
THIS_SAVE = SaveOnThread()
COPIES: dict[int, "MPI.Intracomm"] = {}  # A new process group has another communicator.
WRITING = threading.Condition()  # Held by the one save that may use MPI.


def note_save(identity: bytes, ranks: int) -> None:
    THIS_SAVE.identity, THIS_SAVE.ranks = identity, ranks


class SaveIdentity:
    """Goes with each plan, and tells the thread that unpickles it which save it is making.

    The plan itself cannot tell, since a planner that caches hands the writer an earlier one.
    """

    def __init__(self, identity: bytes, ranks: int) -> None:
        self._facts = identity, ranks
        note_save(*self._facts)  # With `no_dist` nothing is pickled.

    def __reduce__(self) -> tuple[object, ...]:
        return note_save, self._facts


def saving_world() -> "MPI.Intracomm":
    """`async_save` runs on a thread, where a `Dup` could meet the program's own collectives."""
    job = world()
    if job.handle not in COPIES:
        COPIES[job.handle] = job.Create_group(job.group)
    return COPIES[job.handle]


def saves_of_ranks(comm: "MPI.Comm", timeout_seconds: float) -> list[bytes]:
    """Collective. A rank whose planner has failed at its last step never comes."""
    size = len(THIS_SAVE.identity)
    gathered, start = bytearray(size * comm.size), time.monotonic()
    request = comm.Iallgather(THIS_SAVE.identity, gathered)
    while not request.Test():
        if 0 < timeout_seconds < time.monotonic() - start:  # The core refuses a bad timeout.
            say(
                f"rank {comm.rank} has waited {timeout_seconds:g} s to write a save: another rank "
                "is stuck or dead, or its planner has failed (see timeout_seconds)"
            )
            os._exit(EXIT_STUCK)
        time.sleep(0.0002)
    return [bytes(gathered[at : at + size]) for at in range(0, len(gathered), size)]


@contextlib.contextmanager
def turn_to_write(comm: "MPI.Comm | None", timeout_seconds: float) -> Iterator["MPI.Comm"]:
    """Collective. The program's own threads may come in any order, and rank 0's then counts."""
    with WRITING:
        comm = comm or saving_world()
        while len(set(saves := saves_of_ranks(comm, timeout_seconds))) > 1:
            if saves[0] != THIS_SAVE.identity:
                WRITING.wait()
        try:
            yield comm
        finally:
            WRITING.notify_all()
