"""`Trainer(callbacks=[Checkpoint(run)])` makes `fit` save to a run, and resume from it."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any, Unpack

from .. import Checkpointer, Restored, UnsupportedError
from .._launch.launchers import has_mpi_launcher
from .._options import Options
from ._fit import Fit

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer

__all__ = ["Checkpoint"]

# Lightning has two names, and a Trainer takes only the callbacks of its own.
_is_old = "pytorch_lightning" in sys.modules and "lightning" not in sys.modules
_lightning: Any = importlib.import_module("pytorch_lightning" if _is_old else "lightning.pytorch")

# A Trainer starts MPI to see whether mpirun has launched it, which would leave each process alone.
if not has_mpi_launcher():
    _environments = importlib.import_module(f"{_lightning.__name__}.plugins.environments")
    _environments.MPIEnvironment.detect = staticmethod(lambda: False)


class Checkpoint(_lightning.callbacks.Checkpoint):  # type: ignore[misc]
    """Takes the place of Lightning's own checkpoints. The keywords are those of `Checkpointer`.

    With none of `every_steps`, `every_seconds`, `every_minutes` and `mtbf_seconds`, it saves after
    each epoch. With `keep_best` it also saves after each validation, and it always saves when `fit`
    ends. `restored` is what the last `fit` resumed from.

    A resume skips the epoch's batches that are done, unless the loader has a state of its
    own. `skip_batches=False` is for a data module that finds its place itself.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        *,
        skip_batches: bool | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._run, self._skip_batches = run, skip_batches
        self._options: Options = {**options, "provenance": {"adapter": "lightning"}}
        self.best_model_path = ""  # A Trainer asks only its first checkpoint callback.
        self._ckpt: Checkpointer | None = None
        self._has_validated = False  # Since the last batch.
        self.restored: Restored | None = None

    def setup(self, trainer: "Trainer", module: "LightningModule", stage: str) -> None:
        kinds = _lightning.callbacks.BaseFinetuning, _lightning.callbacks.StochasticWeightAveraging
        for callback in trainer.callbacks if stage == "fit" else ():
            if isinstance(callback, kinds):
                raise UnsupportedError(
                    f"{type(callback).__name__} replaces parameter groups or schedulers during "
                    "`fit`, so this run could not be resumed"
                )

    def on_fit_start(self, trainer: "Trainer", module: "LightningModule") -> None:
        if not trainer.fast_dev_run:
            trainer.fit_loop.run = lambda: self._fit(trainer)

    def on_fit_end(self, trainer: "Trainer", module: "LightningModule") -> None:
        others = (one for one in trainer.checkpoint_callbacks if one is not self)
        self.best_model_path = getattr(next(others, None), "best_model_path", "")

    def on_before_optimizer_step(self, *_: object) -> None:
        if self._ckpt:
            self._ckpt.fence()

    def on_validation_end(self, trainer: "Trainer", module: "LightningModule") -> None:
        self._has_validated = bool(self._ckpt)

    def _fit(self, trainer: "Trainer") -> None:
        """No hook is called between two batches, so this wraps the loops' own methods."""
        epochs, batches = trainer.fit_loop, trainer.fit_loop.epoch_loop
        rules = ("every_steps", "every_seconds", "every_minutes", "mtbf_seconds")
        each_epoch = not any(map(self._options.get, rules))
        fit = Fit(trainer, _lightning, self._skip_batches)
        last_step = saved_step = 0
        old_metrics: dict[str, object] = {}

        def offer(must_save: bool = False) -> None:
            nonlocal last_step, saved_step, old_metrics
            step, metrics = trainer.global_step, dict(trainer.callback_metrics)
            # The score of an earlier validation is not that of these weights.
            new = {name: one for name, one in metrics.items() if one is not old_metrics.get(name)}
            may_be_best = self._has_validated and bool(self._options.get("keep_best"))
            self._has_validated = False
            if step != last_step:  # Otherwise gradients may be accumulating.
                must_save |= may_be_best
                last_step, old_metrics = step, metrics
                stepped = ckpt.step(fit.state, step, new, epoch=fit.epoch)
                if stepped.stop:
                    sys.exit(stepped.exit_code)
                saved_step = step if stepped.saving else saved_step
            if must_save and step != saved_step:
                saved_step = step
                ckpt.save_async(fit.state, step, new, epoch=fit.epoch)

        def before_epoch() -> None:
            if fit.begin_epoch():
                offer(each_epoch)
            type(epochs).on_advance_start(epochs)

        def before_batch(fetcher: Any) -> None:
            fit.begin_batch(fetcher)
            offer()
            fit.before_fetch(fetcher)
            type(batches).advance(batches, fetcher)

        try:
            with Checkpointer(self._run, **self._options) as ckpt:
                self._ckpt, self.restored = ckpt, fit.restore(ckpt)
                last_step = saved_step = trainer.global_step
                epochs.on_advance_start, batches.advance = before_epoch, before_batch
                type(epochs).run(epochs)
                fit.end()
                offer()
                ckpt.finish(fit.state)
        finally:
            self._ckpt = None
            for loop, name in ((epochs, "run"), (epochs, "on_advance_start"), (batches, "advance")):
                vars(loop).pop(name, None)
