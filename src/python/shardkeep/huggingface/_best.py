"""The best of the steps that Trainer has asked to save."""

import math
from typing import Any

from .. import Reader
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

    def score_in(self, metrics: dict[str, float]) -> float | None:
        name = self.trainer.args.metric_for_best_model
        score = name and metrics.get(name if name.startswith("eval_") else f"eval_{name}")
        return None if score is None else float(score)

    def note_save(self, step: int, score: float | None) -> None:
        sign = 1 if self.trainer.args.greater_is_better else -1
        if score is None or not math.isfinite(score):
            return
        if self.score is None or sign * score > sign * self.score:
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
        address = self.trainer.state.best_model_checkpoint
        if "@step=" not in address:
            return False
        Reader(address).restore({"model": self.trainer.model})
        return True
