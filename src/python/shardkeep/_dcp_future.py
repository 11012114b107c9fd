"""The future of an `async_save`, whose error cannot go unseen."""

import atexit
import os
from concurrent.futures import Future
from typing import Any

from . import _core

UNSEEN: dict["SaveFuture", BaseException] = {}
os.register_at_fork(after_in_child=UNSEEN.clear)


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
        self.exception(timeout)
        return super().result()


@atexit.register
def fail_if_unseen() -> None:
    """Python has joined the saves' threads by now."""
    for error in UNSEEN.values():
        _core.fail_at_exit(f"an async_save failed, and nothing asked for its result: {error}")
