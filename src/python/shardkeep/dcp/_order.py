"""Keeps the saves that are in flight apart, and in the order of the calls.

DCP gives each `async_save` a thread of its own, and calls a writer only there, when the order of
the calls is lost. So this wraps two methods that DCP calls on the caller's thread.
"""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import TYPE_CHECKING, Any

from torch.distributed.checkpoint import _async_thread_executor, staging

from .._launch.communicator import world
from .._messages import say
from ._future import SaveFuture

if TYPE_CHECKING:
    from mpi4py import MPI


class SaveOnThread(threading.local):
    """The save that this thread is making. One Writer may serve several."""

    is_queued = False
    identity = b""
    ranks = 0


HAS_STAGED = "_shardkeep_has_staged"  # Marks a stager.
EXIT_STUCK = 70  # As when the core ends a job that makes no progress.
THIS_SAVE = SaveOnThread()
QUEUED: set[futures.Future[Any]] = set()  # The calls of `async_save` that have not ended.
WRITING = threading.Condition()  # Held by the one save that may use MPI.


def wait_for_queued_saves() -> None:
    """A queued save has waited for those before it, and must not wait for those behind it."""
    if not THIS_SAVE.is_queued:
        futures.wait(QUEUED.copy())


def take_turn(earlier: set[futures.Future[Any]]) -> None:
    THIS_SAVE.is_queued = True
    futures.wait(earlier)


def queue_async_saves(writer_class: type) -> None:
    """A save waits before it plans, since saves may share a process group or a planner."""
    executor = _async_thread_executor._ThreadBasedAsyncCheckpointExecutor
    start = executor.execute_save

    @functools.wraps(start)
    def start_in_turn(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(keywords.get("storage_writer"), writer_class):
            return start(self, *arguments, **keywords)
        self._executor.submit(take_turn, QUEUED.copy())  # It has one thread.
        save = start(self, *arguments, **keywords)
        QUEUED.add(save)
        save.add_done_callback(QUEUED.discard)
        return SaveFuture(save)

    executor.execute_save = start_in_turn
    for stager in staging.AsyncStager.__subclasses__():
        stager.stage = waiting_before_reuse(stager.stage)


def waiting_before_reuse(stage: Callable[..., Any]) -> Callable[..., Any]:
    """A stager that is used again copies into the buffers from which its last save is written."""

    @functools.wraps(stage)
    def stage_when_free(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if HAS_STAGED in vars(self):
            wait_for_queued_saves()
        vars(self)[HAS_STAGED] = True
        return stage(self, *arguments, **keywords)

    return stage_when_free


def note_save(identity: bytes, ranks: int) -> None:
    THIS_SAVE.identity, THIS_SAVE.ranks = identity, ranks


class SaveIdentity:
    """Goes with each plan, and tells the thread that unpickles it which save it is making.

    The plan itself cannot tell, since a planner that caches hands the writer an earlier one.
    """

    def __init__(self, identity: bytes, ranks: int) -> None:
        self._facts = identity, ranks
        note_save(*self._facts)  # With `no_dist` nothing is pickled.

    def __reduce__(self) -> tuple[Any, ...]:
        return note_save, self._facts


@functools.cache
def saving_world() -> "MPI.Intracomm":
    """`async_save` runs on a thread, where a `Dup` could meet the program's own collectives."""
    return world().Create_group(world().group)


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
