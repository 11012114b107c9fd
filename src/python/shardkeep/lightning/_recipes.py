"""Makes a resumed fit's loader as of the moment when the unbroken fit made it.

A recipe has what `train_dataloader()` could read then: the epoch and the random streams, and for
some programs the step and the data module's state.
"""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._random import current_streams, load_streams
from ._sources import Sources, of_data_module

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

Recipe = dict[str, Any]


def recipe_of(sources: Sources) -> Recipe:
    trainer, data = sources.trainer, of_data_module(sources.states())
    progress = {"step": trainer.global_step, "sources": data}
    return {"epoch": trainer.current_epoch, "streams": current_streams(), "progress": progress}


def set_epoch(trainer: "Trainer", epoch: int) -> None:
    progress = trainer.fit_loop.epoch_progress
    for counts in (progress.total, progress.current):
        counts.reset()
        counts.increment_by(epoch)


@contextlib.contextmanager
def following(recipe: Recipe, sources: Sources) -> Iterator[None]:
    """Afterwards the epoch and the step are as before. The caller sees to the rest."""
    trainer, batches = sources.trainer, sources.trainer.fit_loop.epoch_loop
    steps = batches.manual_optimization.optim_step_progress.total
    if trainer.lightning_module.automatic_optimization:
        steps = batches.automatic_optimization.optim_progress.optimizer.step.total
    epoch, step = trainer.current_epoch, steps.completed
    set_epoch(trainer, recipe["epoch"])
    if progress := recipe.get("progress"):
        steps.completed = progress["step"]
        sources.load_changed(progress["sources"])
    if "streams" in recipe:
        load_streams(recipe["streams"])
    yield
    set_epoch(trainer, epoch)
    steps.completed = step
