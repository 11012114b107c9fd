"""The best of the steps that Trainer has asked to save."""

import logging
import math
from pathlib import Path
from typing import Any

from .. import AbsentError, MismatchError, Reader, Run
from .._log import log
from .._options import Options

SCORE = "checkpoint/score"  # Only those saves have it, so a stop does not change which is best.


def retention(args: Any) -> Options:
    if not args.save_total_limit or args.save_total_limit < 0:
        return {}
    if args.metric_for_best_model is None:
        return {"keep_last": args.save_total_limit}
    return {
        "keep_last": args.save_total_limit,
        "keep_best": (1, SCORE, "max" if args.greater_is_better else "min"),
    }


class Best:
    def __init__(self, trainer: Any, run: str) -> None:
        self.trainer, self.run = trainer, run
        self.score: float | None = None
        self.step: int | None = None  # If that save is in this run, whose folder may move.
        args = trainer.args
        self.sign = 1 if args.greater_is_better else -1
        name = (args.metric_for_best_model or "").removeprefix("eval_")
        self.criterion = name and f"the {'highest' if self.sign > 0 else 'lowest'} {name}"

    def contents(self) -> dict[str, Any]:
        return {"score": self.score, "step": self.step, "criterion": self.criterion}

    def resume(self, stored: dict[str, Any], is_of_this_run: bool) -> None:
        self.criterion = self.criterion or stored["criterion"]
        if stored["criterion"] in ("", self.criterion):
            self.score, self.step = stored["score"], stored["step"] if is_of_this_run else None
            self.publish()
        elif is_of_this_run:
            raise MismatchError(
                f"{self.run} keeps the save with {stored['criterion']}, and not {self.criterion}: "
                "keep that, or go on from it in another output_dir"
            )
        else:
            self.forget()

    def forget(self) -> None:
        state, self.score, self.step = self.trainer.state, None, None
        state.best_metric = state.best_global_step = state.best_model_checkpoint = None

    def score_in(self, metrics: dict[str, float]) -> float | None:
        name = self.trainer.args.metric_for_best_model
        score = name and metrics.get(name if name.startswith("eval_") else f"eval_{name}")
        return None if score is None else float(score)

    def note_save(self, step: int, score: float | None) -> None:
        if score is None or not math.isfinite(score):
            return
        if self.score is None or self.sign * score > self.sign * self.score:
            self.score, self.step = score, step
            self.publish()

    def adopt_trainers(self) -> None:
        """From a checkpoint of Trainer's own, whose `best_metric` may be of an unsaved step."""
        state = self.trainer.state
        if not state.best_model_checkpoint:
            return
        step = state.best_model_checkpoint.rpartition("-")[2]
        scores = (self.score_in(line) for line in state.log_history if str(line["step"]) == step)
        self.score = next((one for one in scores if one is not None), state.best_metric)

    def publish(self) -> None:
        if self.step is not None:
            self.trainer.state.best_model_checkpoint = f"{self.run}@step={self.step}"

    def load(self) -> bool:
        """Collective. False if it is a checkpoint of Trainer's own."""
        state = self.trainer.state
        address = state.best_model_checkpoint
        if "@step=" not in address:
            moved = Path(self.trainer.args.output_dir, Path(address).name)
            for folder in (Path(address), moved):
                if folder.is_dir():
                    state.best_model_checkpoint = str(folder)
                    return False
        elif self.load_version(address):
            return True
        self.take_best_left()
        instead = state.best_model_checkpoint
        if self.trainer.args.process_index == 0:
            remedy = f"the best that is left is {instead}" if instead else "the last weights stay"
            log(logging.WARNING, f"the best save, {address}, is gone; {remedy}")
        if instead:
            Reader(instead).restore({"model": self.trainer.model})
        return True

    def load_version(self, address: str) -> bool:
        try:
            Reader(address).restore({"model": self.trainer.model})
        except AbsentError:
            return False
        return True

    def take_best_left(self) -> None:
        """A roll-back, or a start from another run, inherits a best that may have been pruned."""
        self.forget()
        for one in Run(self.run).list():
            score = (one.metrics or {}).get(SCORE)
            if isinstance(score, int | float) and not (one.abandoned or one.problem):
                self.note_save(one.step, score)
        self.trainer.state.best_metric, self.trainer.state.best_global_step = self.score, self.step
