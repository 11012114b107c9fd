"""Python only prints an exception in `atexit`, a finaliser or a thread, and then exits with 0."""

import functools
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from .. import _core
from .._errors import Error


def note_if_from_checkpointer(error: BaseException | None) -> None:
    if not isinstance(error, Error) or hasattr(sys, "ps1"):  # At a prompt a person has seen it.
        return
    frames = traceback.walk_tb(error.__traceback__)
    if any(frame.f_globals.get("__name__") == "shardkeep._checkpointer" for frame, _ in frames):
        _core.fail_at_exit(str(error))


def noting(hook: Callable[..., Any], error_in: Callable[..., Any]) -> Callable[..., Any]:
    def noting_hook(*arguments: Any) -> Any:
        note_if_from_checkpointer(error_in(*arguments))
        return hook(*arguments)

    return noting_hook


@functools.cache
def watch_swallowed_errors() -> None:
    """A Checkpointer's error that ends in one of Python's hooks has not reached the program."""
    sys.unraisablehook = noting(sys.unraisablehook, lambda event: event.exc_value)
    threading.excepthook = noting(threading.excepthook, lambda event: event.exc_value)
    sys.excepthook = noting(sys.excepthook, lambda _, error, __: error)
