"""Keeps a stop signal from killing a DataLoader's workers."""

import functools
import os
import sys
from collections.abc import Collection
from typing import Any

from .. import _core

WORKERS = "torch.utils.data._utils.worker"
REPLACED: dict[str, Any] = {}


def shield_loader_workers(signals: Collection[int]) -> None:
    """Makes the DataLoader workers that start from now on outlive these signals.

    A batch system signals every process of a job. A worker that died of that would raise an error
    in the middle of a step, where the state cannot be saved. PyTorch gives its workers a handler
    of its own and has no option for this, so their main function is wrapped.
    """
    workers: Any = sys.modules.get(WORKERS)
    if workers is None or not (signals or REPLACED):
        return
    loop = REPLACED.setdefault("loop", workers._worker_loop)
    shielded = functools.partial(run_worker, os.getpid(), sorted(signals))
    workers._worker_loop = shielded if signals else loop


def run_worker(owner: int, signals: list[int], *arguments: Any) -> None:
    from torch.utils.data._utils import signal_handling, worker

    handling: Any = signal_handling
    set_handlers = handling._set_worker_signal_handlers

    def set_ours_too() -> None:
        set_handlers()
        _core.obey_only(owner, signals)

    _core.obey_only(owner, signals)
    handling._set_worker_signal_handlers = set_ours_too
    REPLACED.get("loop", worker._worker_loop)(*arguments)
