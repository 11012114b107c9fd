"""The future of an `async_save`, whose error cannot go unseen."""

from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Self

from .. import _core

# In a done-callback, the futures whose result it has asked for.
ASKED: ContextVar[list["SaveFuture"]] = ContextVar("asked")


class SaveFuture(Future[object]):
    """Ends as `save` does. It cannot be cancelled, which would leave the other ranks waiting."""

    def __init__(self, save: Future[object]) -> None:
        super().__init__()
        self._unseen = 0  # The core's number for its error.
        self.set_running_or_notify_cancel()
        save.add_done_callback(self._end)

    def _end(self, save: Future[object]) -> None:
        if error := save.exception():
            cause = f"an async_save failed, and nothing asked for its result: {error}"
            self._unseen = _core.fail_at_exit(cause)
            self.set_exception(error)
        else:
            self.set_result(save.result())

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        _core.note_seen_error(self._unseen)
        return error

    def result(self, timeout: float | None = None) -> object:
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
                _core.note_seen_error(future._unseen)

        super().add_done_callback(call)
