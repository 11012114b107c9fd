"""One call of `train`. It saves only where an unbroken run passes through the same state."""

import collections
import contextlib
import statistics
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, Self

from .. import Checkpointer, Restored, Saved
from .._options import Options
from ._batch_shape import BatchShape, Steps
from ._best import SCORE, retention
from ._model_files import write_model_files
from ._new_settings import NewSettings
from ._progress import Progress
from ._start import choose_start, recipe_of


class Training:
    progress: Progress  # From `restore` on.

    @classmethod
    @contextlib.contextmanager
    def open(
        cls, trainer: Any, run: str, given: Options, request: str | bool | None
    ) -> Iterator[Self]:
        """Collective. The Trainer's arguments are as they were afterwards."""
        args, costs = trainer.args, collections.deque[Saved]()

        def on_saved(saved: Saved) -> None:
            costs.append(saved)
            if hook := given.get("on_saved"):
                hook(saved)

        with contextlib.ExitStack() as stack:
            files = stack.enter_context(tempfile.TemporaryDirectory())
            if args.process_index == 0:
                write_model_files(trainer, files)
            options: Options = {
                "stop_on_signal": True,
                "incremental": not all(one.requires_grad for one in trainer.model.parameters()),
                "config": args.to_dict(),
                **retention(args),
                **given,
                "provenance": {"adapter": "huggingface", "model_folder": files},
                "on_saved": on_saved,
            }
            ckpt = stack.enter_context(Checkpointer(run, **options))
            stack.callback(BatchShape.of(trainer).apply, trainer)
            stack.callback(setattr, args, "eval_on_start", args.eval_on_start)
            yield cls(trainer, run, ckpt, costs, request)

    def __init__(
        self,
        trainer: Any,
        run: str,
        ckpt: Checkpointer,
        costs: collections.deque[Saved],
        request: str | bool | None,
    ) -> None:
        self.trainer, self.run, self.ckpt, self.costs = trainer, run, ckpt, costs
        self.start = choose_start(trainer, ckpt, run, request)
        self.steps, self.recipe = Steps(trainer, self.start.notes), recipe_of(trainer)
        if self.start.trainers_folder and not trainer.is_fsdp_enabled:
            trainer._load_from_checkpoint(self.start.trainers_folder)
        self.loader: Any = None
        self.prepared: Any = None  # The model and the loader, wrapped.
        self.counted_step = 0
        self.metrics: dict[str, Any] = {}  # Since the last offer.
        self.score: float | None = None
        self.owes_save = False

    def restore(self, trainers_place: tuple[int, int], has_own_optimizer: bool) -> Restored | None:
        """Collective. `trainers_place` is the epoch and batch at which Trainer would start."""
        trainer, notes = self.trainer, self.start.notes
        self.progress = progress = Progress(trainer, self.run)
        is_set_by_arguments = notes and not has_own_optimizer
        settings = (
            NewSettings(trainer, notes["recipe"], self.recipe) if is_set_by_arguments else None
        )
        with settings.set_aside() if settings else contextlib.nullcontext():
            restored = progress.restore(self.ckpt, self.start.init_from)
        if restored:
            trainer.args.eval_on_start = False
            if settings:
                settings.apply()
        else:
            progress.batches.epoch = trainers_place[0]
            progress.batches.steps = trainers_place[1] // trainer.args.gradient_accumulation_steps
            progress.best.adopt_trainers()
        self.counted_step = trainer.state.global_step
        progress.has_ended |= self.counted_step >= trainer.state.max_steps
        return restored

    def first_place(self, epochs: int, steps_per_epoch: int) -> tuple[int, int]:
        batches = self.progress.batches
        if self.progress.has_ended:
            return epochs, 0
        if batches.steps >= steps_per_epoch:  # The dataset has become shorter.
            batches.epoch, batches.steps = batches.epoch + 1, 0
        return batches.epoch, batches.steps * self.trainer.args.gradient_accumulation_steps

    def begin_epoch(self, loader: Any) -> bool:
        """Whether the restore has left off in it."""
        if not (is_resumed := self.progress.go_on(loader)):
            self.progress.batches.begin_epoch(loader)
        return is_resumed

    def note_logs(self, logs: dict[str, float]) -> None:
        if "loss" in logs or "train_loss" in logs:
            costs = [self.costs.popleft().metrics for _ in range(len(self.costs))]
            for name in sorted({name for one in costs for name in one}):
                logs[name] = statistics.mean(one[name] for one in costs if name in one)
        self.metrics |= logs

    def note_evaluation(self, metrics: dict[str, float]) -> None:
        self.score = self.progress.best.score_in(metrics)

    def owe_save(self) -> None:
        self.owes_save = True

    def end_step(self) -> None:
        """Trainer comes here after each step, and once more after each epoch."""
        state, control = self.trainer.state, self.trainer.control
        if state.global_step == self.counted_step:
            return
        self.counted_step = state.global_step
        self.progress.batches.steps += 1
        is_last = state.epoch >= self.progress.batches.epoch + 1
        # The end of an epoch may still evaluate, and step a scheduler.
        if not (is_last or control.should_epoch_stop or control.should_training_stop):
            self.offer()

    def end_epoch(self) -> None:
        trainer, progress = self.trainer, self.progress
        is_whole = trainer.state.epoch >= progress.batches.epoch + 1
        if is_whole or not trainer.control.should_training_stop:
            progress.batches.end_epoch()
        progress.has_ended = trainer.control.should_training_stop
        self.offer()

    def offer(self) -> None:
        progress, metrics = self.progress, self.metrics
        step, epoch, state = (
            self.trainer.state.global_step,
            progress.batches.epoch,
            progress.state(),
        )
        has_scores = self.trainer.args.metric_for_best_model is not None
        if self.owes_save and has_scores:
            metrics[SCORE] = self.score
            progress.best.note_save(step, self.score)
        extra = {
            "recipe": self.recipe,
            "origins": self.start.origins,
            "has_ended": progress.has_ended,
        }
        stepped = self.ckpt.step(state, step, metrics, epoch=epoch, extra=extra | self.steps.notes)
        if stepped.saving and has_scores and not self.owes_save:
            self.ckpt.log(step, {SCORE: None})
        if stepped.stop and not progress.has_ended:
            sys.exit(stepped.exit_code)
        if self.owes_save and not stepped.saving:
            self.ckpt.save_async(state, step, epoch=epoch)
        self.metrics, self.score, self.owes_save = {}, None, False

    def finish(self) -> None:
        """Collective. The last save comes before the best weights are loaded."""
        self.progress.go_on()
        if not self.progress.has_ended:  # The data has run out.
            self.progress.has_ended = True
            self.offer()
        self.ckpt.wait()
        if self.trainer.args.save_strategy != "no" or self.ckpt.has_checkpoint():
            self.ckpt.finish(self.progress.state())
