"""The future of an `async_save`, whose error cannot go unseen."""

import atexit
import ctypes
import os
from concurrent.futures import Future
from typing import Any

from ._messages import printable_lines, say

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
        say(printable_lines(f"an async_save has failed, and nothing asked for its result: {error}"))
    if UNSEEN:
        # Python's handlers cannot set the code. This one of C runs after them and MPI_Finalize.
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(1), None)
