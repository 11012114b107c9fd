"""Keeps the calls of `async_save` in their order.

DCP gives each a thread of its own, and calls a writer only there, when the order of the calls is
lost. So this wraps two methods that DCP calls on the caller's thread.
"""

import functools
from collections.abc import Callable
from concurrent import futures
from typing import Any

from torch.distributed.checkpoint import staging

from .._torch.private import async_executor_class, thread_of
from ._future import SaveFuture
from ._turns import THIS_SAVE

HAS_STAGED = "_shardkeep_has_staged"  # Marks a stager.
QUEUED: set[futures.Future[object]] = set()  # The calls of `async_save` that have not ended.


def wait_for_queued_saves() -> None:
    """A queued save has waited for those before it, and must not wait for those behind it."""
    if not THIS_SAVE.is_queued:
        futures.wait(QUEUED.copy())


def take_turn(earlier: set[futures.Future[object]]) -> None:
    THIS_SAVE.is_queued = True
    futures.wait(earlier)


def queue_async_saves(writer_class: type) -> None:
    """A save waits before it plans, since saves may share a process group or a planner."""
    executor = async_executor_class()
    start = executor.execute_save

    @functools.wraps(start)
    def start_in_turn(self: Any, *arguments: object, **keywords: object) -> object:
        if not isinstance(keywords.get("storage_writer"), writer_class):
            return start(self, *arguments, **keywords)
        thread_of(self).submit(take_turn, QUEUED.copy())
        save = start(self, *arguments, **keywords)
        QUEUED.add(save)
        save.add_done_callback(QUEUED.discard)
        return SaveFuture(save)

    executor.execute_save = start_in_turn
    for stager in staging.AsyncStager.__subclasses__():
        stager.stage = waiting_before_reuse(stager.stage)


def waiting_before_reuse(stage: Callable[..., object]) -> Callable[..., object]:
    """A stager that is used again copies into the buffers from which its last save is written."""

    @functools.wraps(stage)
    def stage_when_free(
        self: staging.AsyncStager, *arguments: object, **keywords: object
    ) -> object:
        if HAS_STAGED in vars(self):
            wait_for_queued_saves()
        vars(self)[HAS_STAGED] = True
        return stage(self, *arguments, **keywords)

    return stage_when_free
