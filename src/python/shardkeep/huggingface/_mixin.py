"""The methods of Trainer that are replaced. Each hands over to the `Training` that is under way."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import MisuseError, Restored
from .._options import Options
from ._refusals import refuse_unsupported
from ._training import Training

if TYPE_CHECKING:
    from transformers import Trainer as Base
else:
    Base = object


class Checkpointing(Base):  # type: ignore[misc]
    """Takes the place of a Trainer's own checkpoints: `class Ours(Checkpointing, SFTTrainer)`.

    The run is `output_dir/shardkeep`. `shardkeep` has further keywords for its `Checkpointer`.
    `restored` is what the last `train` resumed from.
    """

    def __init__(self, *arguments: Any, shardkeep: Options | None = None, **keywords: Any) -> None:
        self._options: Options = {**(shardkeep or {})}
        self._request: str | bool | None = None
        self._training: Training | None = None
        self.restored: Restored | None = None
        super().__init__(*arguments, **keywords)
        self._has_own_optimizer = self.optimizer is not None

    def checkpoint_state(self) -> dict[str, object]:
        """Override it to save more components, such as an average of the weights. It is called
        at each step, and a resume fills them in place.
        """
        return {}

    def train(
        self,
        resume_from_checkpoint: str | os.PathLike[str] | bool | None = None,
        *more: Any,
        **keywords: Any,
    ) -> Any:
        """As Trainer's, but a run that was cut short resumes even with no argument."""
        refuse_unsupported(self, Checkpointing)
        asked = resume_from_checkpoint
        self._request = os.fspath(asked) if isinstance(asked, os.PathLike) else asked
        return super().train(None, *more, **keywords)

    @property
    def _current(self) -> Training:
        if self._training is None:
            raise MisuseError("only train() saves a Trainer; a callback can set should_save")
        return self._training

    def _get_output_dir(self, trial: object) -> str:
        return str(Path(self.args.output_dir, "shardkeep").absolute())

    def _inner_training_loop(self, *arguments: Any, trial: object = None, **keywords: Any) -> Any:
        if trial is not None:
            raise MisuseError(
                "the trials of hyperparameter_search need a Trainer without the mixin"
            )
        run, self.restored = self._get_output_dir(None), None
        try:
            with Training.open(self, run, self._options, self._request) as self._training:
                keywords["resume_from_checkpoint"] = self._training.start.trainers_folder
                return super()._inner_training_loop(*arguments, **keywords)
        finally:
            self._training = None

    def set_initial_training_values(self, args: object, dataloader: object) -> Any:
        self._current.loader = dataloader
        self._current.steps.keep_epoch(dataloader)
        return super().set_initial_training_values(args, dataloader)

    def _init_training_state(
        self, max_steps: int, steps_per_epoch: int, epochs: int, folder: str | None, trial: None
    ) -> tuple[int, int]:
        """Trainer plans its place in the data here, before it has an optimizer. The place is known
        only after the restore, so the preparation that comes next is done now.
        """
        training = self._current
        place = super()._init_training_state(max_steps, steps_per_epoch, epochs, folder, trial)
        training.prepared = super()._prepare_for_training(max_steps, training.loader, folder)
        self.restored = training.restore(place, self._has_own_optimizer)
        return training.first_place(epochs, steps_per_epoch)

    def _prepare_for_training(self, *_: object) -> Any:
        return self._current.prepared

    def _run_epoch(self, *, train_dataloader: object, **keywords: Any) -> None:
        training = self._current
        if training.begin_epoch(train_dataloader):
            keywords["resume_from_checkpoint"] = training.run  # Or it would count from batch 0.
        super()._run_epoch(train_dataloader=train_dataloader, **keywords)
        training.end_epoch()

    def get_batch_samples(self, epoch_iterator: Iterator[Any], *more: Any, **keywords: Any) -> Any:
        if self._training:
            epoch_iterator = self._training.progress.batches.follow(epoch_iterator)
        return super().get_batch_samples(epoch_iterator, *more, **keywords)

    def _load_rng_state(self, checkpoint: str | None) -> None:
        if checkpoint == self._current.start.trainers_folder:
            super()._load_rng_state(checkpoint)

    def _determine_best_metric(self, metrics: dict[str, float], trial: None) -> Any:
        self._current.note_evaluation(metrics)
        return super()._determine_best_metric(metrics, trial)

    def _save_checkpoint(self, *_: object, **__: object) -> None:
        self._current.owe_save()

    def _maybe_log_save_evaluate(self, *arguments: Any, **keywords: Any) -> None:
        super()._maybe_log_save_evaluate(*arguments, **keywords)
        self._current.end_step()

    def log(self, logs: dict[str, float], *more: Any, **keywords: Any) -> None:
        """As Trainer's. A line with the training loss also gets the cost of the saves before it."""
        if self._training:
            self._training.note_logs(logs)
        super().log(logs, *more, **keywords)

    def _finalize_training(self, *arguments: Any, **keywords: Any) -> Any:
        self._current.finish()
        return super()._finalize_training(*arguments, **keywords)

    def _load_best_model(self) -> None:
        if not self._current.progress.best.load():
            super()._load_best_model()
