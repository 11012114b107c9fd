"""One call of `train`. It saves only where an unbroken run passes through the same state."""

import collections
import contextlib
import json
import logging
import statistics
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, Self

from accelerate.optimizer import AcceleratedOptimizer

from .. import RNG, Checkpointer, MisuseError, PerRank, Restored, Saved
from .._deferred import DeferredContents
from .._log import log
from .._options import Options
from . import _progress
from ._batch_shape import BatchShape, shape_to_resume
from ._batches import Batches
from ._best import SCORE, Best, retention
from ._model_files import write_model_files
from ._start import choose_start, recipe_of


class Training:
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
        asked, used = BatchShape.of(trainer), shape_to_resume(trainer, self.start.notes)
        used.apply(trainer)
        if used != asked and trainer.args.process_index == 0:
            now = f"{used.batches} batches of {used.samples} in each process"
            log(logging.INFO, f"a step keeps its {used.total} samples, as {now}")
        self.notes = {"recipe": recipe_of(trainer), "origins": self.start.origins}
        self.shapes = {"asked_shape": asked, "used_shape": used}
        if self.start.trainers_folder and not trainer.is_fsdp_enabled:
            trainer._load_from_checkpoint(self.start.trainers_folder)
        self.loader: Any = None
        self.prepared: Any = None  # The model and the loader, wrapped.
        self.batches, self.best = Batches(), Best(trainer, run)
        self.shared = DeferredContents(self.shared_contents)
        self.own = DeferredContents(self.own_contents)
        self.sums: tuple[dict[str, Any], dict[str, float]] | None = None  # Until they are loaded.
        self.streams: dict[str, Any] | None = None  # As restored, until the training goes on.
        self.has_ended = False
        self.counted_step = 0
        self.metrics: dict[str, Any] = {}  # Since the last offer.
        self.score: float | None = None
        self.owes_save = False

    def state(self) -> dict[str, object]:
        trainer, optimizer = self.trainer, self.trainer.optimizer
        while isinstance(
            optimizer, AcceleratedOptimizer
        ):  # Its state then goes by the weights' names.
            optimizer = optimizer.optimizer
        state = {
            "model": trainer.model,
            "optimizer": optimizer,
            "scheduler": trainer.lr_scheduler,
            "trainer": self.shared,
            "rng": RNG(),
            "loader": PerRank(self.own, merge=self.merge_own),
        }
        if (scaler := trainer.accelerator.scaler) is not None:
            state["scaler"] = scaler
        if getattr(trainer.args, "sync_ref_model", False):  # TRL then trains it too.
            state["ref_model"] = trainer.ref_model
        more: dict[str, object] = trainer.checkpoint_state()
        if taken := more.keys() & state.keys():
            raise MisuseError(f"checkpoint_state() must not have the name {min(taken)!r}")
        return state | more

    def shared_contents(self) -> dict[str, Any]:
        if self.trainer.args.process_index > 0:
            return {}
        contents = _progress.shared_progress(self.trainer) | {
            "place": [self.batches.epoch, self.batches.steps],
            "best": [self.best.score, self.best.step],
            "ended_before": self.trainer.state.max_steps if self.has_ended else None,
        }
        return {"json": _progress.as_text(contents)}

    def own_contents(self) -> dict[str, Any]:
        streams = self.batches.streams | {"save": self.batches.take_streams()}
        return {"streams": streams, "sums": _progress.own_sums(self.trainer)}

    def merge_own(self, by_rank: dict[str, Any]) -> dict[str, Any]:
        sums = [one["sums"] for one in by_rank.values()]
        return {**by_rank["0"], "sums": _progress.merged_sums(sums, self.trainer.args.world_size)}

    def restore(self, trainers_place: tuple[int, int], steps_per_epoch: int) -> Restored | None:
        """Collective. `trainers_place` is the epoch and batch at which Trainer would start."""
        trainer, batches, args = self.trainer, self.batches, self.trainer.args
        restored = self.ckpt.restore(self.state(), init_from=self.start.init_from)
        shared, own = self.shared.take(), self.own.take()
        if restored:
            shared = json.loads(shared["json"])
            self.sums = shared, own["sums"]
            _progress.load_shared_progress(trainer, shared)
            self.best.score, best_step = shared["best"]
            self.best.step = None if restored.warm_start else best_step
            self.best.publish()
            batches.epoch, batches.steps = shared["place"]
            batches.streams, self.streams = own["streams"], batches.take_streams()
            if args.ignore_data_skip:
                batches.steps = 0
            elif (
                batches.steps >= steps_per_epoch > 0
                and trainer.state.global_step < trainer.state.max_steps
            ):
                batches.epoch, batches.steps = batches.epoch + 1, 0
            self.has_ended = (shared["ended_before"] or -1) >= trainer.state.max_steps
            args.eval_on_start = False
        else:
            batches.epoch = trainers_place[0]
            batches.steps = trainers_place[1] // args.gradient_accumulation_steps
            self.best.adopt_trainers()
        self.counted_step = trainer.state.global_step
        self.has_ended |= self.counted_step >= trainer.state.max_steps
        return restored

    def first_place(self, epochs: int) -> tuple[int, int]:
        if self.has_ended:
            return epochs, 0
        return (
            self.batches.epoch,
            self.batches.steps * self.trainer.args.gradient_accumulation_steps,
        )

    def take_up_sums(self) -> None:
        if self.sums:
            _progress.load_sums(self.trainer, *self.sums)
            self.sums = None

    def begin_epoch(self, loader: Any) -> bool:
        """Whether the restore has left off in it."""
        batches, streams, self.streams = self.batches, self.streams, None
        if streams is None:
            batches.begin_epoch(loader)
            return False
        self.take_up_sums()
        batches.resume(loader, streams, self.trainer.args.gradient_accumulation_steps)
        return True

    def note_logs(self, logs: dict[str, float]) -> None:
        if "loss" in logs or "train_loss" in logs:
            costs = [self.costs.popleft().metrics for _ in range(len(self.costs))]
            for name in sorted({name for one in costs for name in one}):
                logs[name] = statistics.mean(one[name] for one in costs if name in one)
        self.metrics |= logs

    def note_evaluation(self, metrics: dict[str, float]) -> None:
        self.score = self.best.score_in(metrics)

    def owe_save(self) -> None:
        self.owes_save = True

    def end_step(self) -> None:
        """Trainer comes here after each step, and once more after each epoch."""
        state, control = self.trainer.state, self.trainer.control
        if state.global_step == self.counted_step:
            return
        self.counted_step = state.global_step
        self.batches.steps += 1
        is_last = state.epoch >= self.batches.epoch + 1
        # The end of an epoch may still evaluate, and step a scheduler.
        if not (is_last or control.should_epoch_stop or control.should_training_stop):
            self.offer()

    def end_epoch(self) -> None:
        trainer = self.trainer
        is_whole = trainer.state.epoch >= self.batches.epoch + 1
        if is_whole or not trainer.control.should_training_stop:
            self.batches.end_epoch()
        self.has_ended = trainer.control.should_training_stop
        self.offer()

    def offer(self) -> None:
        step, state, metrics = self.trainer.state.global_step, self.state(), self.metrics
        has_scores = self.trainer.args.metric_for_best_model is not None
        if self.owes_save and has_scores:
            metrics[SCORE] = self.score
            self.best.note_save(step, self.score)
        extra = self.notes | self.shapes | {"has_ended": self.has_ended}
        stepped = self.ckpt.step(state, step, metrics, epoch=self.batches.epoch, extra=extra)
        if stepped.saving and has_scores and not self.owes_save:
            self.ckpt.log(step, {SCORE: None})
        if stepped.stop and not self.has_ended:
            sys.exit(stepped.exit_code)
        if self.owes_save and not stepped.saving:
            self.ckpt.save_async(state, step, epoch=self.batches.epoch)
        self.metrics, self.score, self.owes_save = {}, None, False

    def finish(self) -> None:
        """Collective. The last save comes before the best weights are loaded."""
        self.take_up_sums()
        if not self.has_ended:  # The data has run out.
            self.has_ended = True
            self.offer()
        self.ckpt.wait()
        if self.trainer.args.save_strategy != "no" or self.ckpt.has_checkpoint():
            self.ckpt.finish(self.state())
