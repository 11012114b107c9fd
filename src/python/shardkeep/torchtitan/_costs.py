"""Adds the cost of each save to torchtitan's metrics."""

import collections
from typing import Any

from torchtitan.components.metrics import BaseLogger

from .. import Saved


class LoggerWithCosts(BaseLogger):  # type: ignore[misc]
    """Stands in for the trainer's logger, and is called only on the training thread.

    Weights & Biases drops a second entry for a step, and any for an earlier one. So a save's cost
    goes to the first step that is still free, or else joins the trainer's own entry.
    """

    def __init__(self, logger: BaseLogger) -> None:
        self.saves: collections.deque[Saved] = collections.deque()  # The I/O thread appends.
        self._logger, self._free_step = logger, 0

    def _write(self, metrics: dict[str, Any], step: int) -> None:
        self._logger.log(metrics, step)
        self._free_step = step + 1

    def log(self, metrics: dict[str, Any], step: int) -> None:
        while self.saves:
            saved = self.saves.popleft()
            if (own_step := max(saved.step, self._free_step)) >= step:
                metrics = metrics | saved.metrics
                break
            self._write(saved.metrics, own_step)
        self._write(metrics, step)

    def close(self) -> None:
        while self.saves:
            saved = self.saves.popleft()
            self._write(saved.metrics, max(saved.step, self._free_step))
        self._logger.close()
