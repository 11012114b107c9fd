"""Takes each save's cost from the I/O thread to the Trainer's loggers."""

import collections
from collections.abc import Callable
from typing import TYPE_CHECKING

from .. import Saved

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


class Costs:
    def __init__(self, trainer: "Trainer", programs_hook: Callable[[Saved], object] | None) -> None:
        self.trainer, self.programs_hook = trainer, programs_hook
        self.unlogged = collections.deque[Saved]()

    def add(self, saved: Saved) -> None:
        self.unlogged.append(saved)
        if self.programs_hook:
            self.programs_hook(saved)

    def log(self) -> None:
        """At the current step, since some loggers drop what comes for an earlier one."""
        while self.unlogged:
            metrics = self.unlogged.popleft().metrics
            for logger in self.trainer.loggers if self.trainer.is_global_zero else ():
                logger.log_metrics(metrics, self.trainer.fit_loop.epoch_loop._batches_that_stepped)
                logger.save()
