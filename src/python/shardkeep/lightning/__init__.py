"""`Trainer(callbacks=[Checkpoint(run)])` makes `fit` save to a run, and resume from it."""

import contextlib
import os
from typing import TYPE_CHECKING, Any, Unpack

from .. import Checkpointer, Restored
from .._options import Options
from ._costs import Costs
from ._fit import Fit
from ._loops import Loops
from ._origin import Origin
from ._package import lightning as _lightning
from ._refusals import refuse_callbacks, refuse_late_search

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer

__all__ = ["Checkpoint"]


class Checkpoint(_lightning.callbacks.Checkpoint):  # type: ignore[misc]
    """Takes the place of Lightning's own checkpoints. The keywords are those of `Checkpointer`.

    With none of `every_steps`, `every_seconds`, `every_minutes` and `mtbf_seconds`, it saves after
    each epoch. With `keep_best` it also saves after each validation, and it always saves when `fit`
    ends. `restored` is what the last `fit` resumed from.

    A resume draws and drops the epoch's batches that are done, unless the loader has a state of its
    own, and is refused if that does not bring the data module or dataset to its saved state.
    `skip_batches=True` leaves out that check. `skip_batches=False` draws nothing, and is for a data
    module or dataset that finds its place itself.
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
        self._origin = Origin()
        self.restored: Restored | None = None

    def setup(self, trainer: "Trainer", module: "LightningModule", stage: str) -> None:
        if stage == "fit":
            refuse_callbacks(trainer)
            self._origin = Origin()

    def on_fit_start(self, trainer: "Trainer", module: "LightningModule") -> None:
        if not trainer.fast_dev_run:
            trainer.fit_loop.run = lambda: self._fit(trainer)

    def on_fit_end(self, trainer: "Trainer", module: "LightningModule") -> None:
        others = (one for one in trainer.checkpoint_callbacks if one is not self)
        self.best_model_path = getattr(next(others, None), "best_model_path", "")

    def on_before_optimizer_step(self, *_: object) -> None:
        if self._ckpt:
            self._ckpt.fence()

    def on_save_checkpoint(
        self, trainer: "Trainer", module: "LightningModule", checkpoint: dict[str, Any]
    ) -> None:
        self._origin.sign(checkpoint)

    def on_load_checkpoint(
        self, trainer: "Trainer", module: "LightningModule", checkpoint: dict[str, Any]
    ) -> None:
        if not self._ckpt:
            self._origin.note_file(trainer, checkpoint)

    def _fit(self, trainer: "Trainer") -> None:
        if self._ckpt:
            refuse_late_search("a LearningRateFinder or BatchSizeFinder")
        if self not in trainer.callbacks:  # A finder removes the callbacks for its trials.
            type(trainer.fit_loop).run(trainer.fit_loop)
            return
        try:
            costs = Costs(trainer, self._options.get("on_saved"))
            with Checkpointer(self._run, **(self._options | {"on_saved": costs.add})) as ckpt:
                self._ckpt, fit = ckpt, Fit(trainer, self._origin, self._skip_batches)
                self.restored = fit.restore(ckpt)
                try:
                    Loops(fit, ckpt, self._options, costs).run(is_resumed=bool(self.restored))
                except BaseException:
                    # An overlapped save counts only once it is fenced, which detects any write.
                    with contextlib.suppress(Exception):
                        ckpt.fence()
                    raise
        finally:
            self._ckpt = None
            vars(trainer.fit_loop).pop("run", None)
