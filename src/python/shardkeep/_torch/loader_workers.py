"""Keeps a stop signal from killing a DataLoader's workers."""

import os
from collections.abc import Collection
from functools import partial

from .. import _core
from .private import prepare_loader_workers


def shield_loader_workers(signals: Collection[int]) -> None:
    """Makes the DataLoader workers that start from now on outlive these signals.

    A batch system signals every process of a job. A worker that died of that would raise an error
    in the middle of a step, where the state cannot be saved.
    """
    prepare_loader_workers(partial(shield, os.getpid(), sorted(signals)) if signals else None)


def shield(owner: int, signals: list[int]) -> None:
    """A worker that is spawned gets this by pickle, which the core's functions do not allow."""
    _core.obey_only(owner, signals)
