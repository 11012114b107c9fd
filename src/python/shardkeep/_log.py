"""The core's messages go to the logger `shardkeep`, and are printed while that has no handler."""

import atexit
import logging
import os
import sys

from . import _core

LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)  # As the core numbers them.
EVERYTHING = 1
LOGGER = logging.getLogger("shardkeep")


def log(level: int, text: str, name: str = LOGGER.name) -> None:
    """`name` has the rank if all ranks log."""
    chosen = logging.root.level  # Up to WARNING it may be a default, and not the program's choice.
    if LOGGER.level == EVERYTHING and level < chosen > logging.WARNING:
        return
    if LOGGER.hasHandlers():
        rank = name.removeprefix(LOGGER.name).strip()
        LOGGER.log(level, "%s", f"{rank}: {text}" if rank else text)
    elif LOGGER.isEnabledFor(level) and sys.stderr:
        sys.stderr.write(f"[{name} {logging.getLevelName(level).lower()}] {text}\n")
        sys.stderr.flush()


def deliver(level_number: int, name: str, text: str) -> None:
    log(LEVELS[level_number], text, name)


if LOGGER.level == logging.NOTSET:
    LOGGER.setLevel(EVERYTHING)  # `log_level` has chosen the messages already.
_core.start_logging(deliver)
os.register_at_fork(after_in_child=lambda: _core.start_logging(deliver))
atexit.register(_core.stop_logging)
