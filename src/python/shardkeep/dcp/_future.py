"""The future of an `async_save`, whose error cannot go unseen."""

import atexit
import os
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, Self

from .. import _core

UNSEEN: dict["SaveFuture", BaseException] = {}
os.register_at_fork(after_in_child=UNSEEN.clear)
# In a done-callback, the futures whose result it has asked for.
ASKED: ContextVar[list["SaveFuture"]] = ContextVar("asked")


class SaveFuture(Future[Any]):
    """Ends as `save` does. It cannot be cancelled, which would leave the other ranks waiting."""

    def __init__(self, save: Future[Any]) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()
        save.add_done_callback(self._end)

    def _end(self, save: Future[Any]) -> None:
        if error := save.exception():
            UNSEEN[self] = error
            self.set_exception(error)
        else:
            self.set_result(save.result())

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        UNSEEN.pop(self, None)
        return error

    def result(self, timeout: float | None = None) -> Any:
        if (asked := ASKED.get(None)) is None:
            self.exception(timeout)
        elif super().exception(timeout):
            asked.append(self)
        return super().result()

    def add_done_callback(self, fn: Callable[[Self], object]) -> None:
        """What a callback raises is lost, so it has seen an error only if it returns."""

        def call(_: object) -> None:
            asked: list[SaveFuture] = []
            outer = ASKED.set(asked)
            try:
                fn(self)
            finally:
                ASKED.reset(outer)
            for future in asked:
                UNSEEN.pop(future, None)

        super().add_done_callback(call)


@atexit.register
def fail_if_unseen() -> None:
    """Python has joined the saves' threads by now."""
    for error in UNSEEN.values():
        _core.fail_at_exit(f"an async_save failed, and nothing asked for its result: {error}")
