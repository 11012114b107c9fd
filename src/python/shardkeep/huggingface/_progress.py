"""What a Trainer has beside its model, optimizer and scheduler."""

import json
from typing import Any

from transformers.trainer_callback import ExportableState

# The other fields of TrainerState follow from the arguments, and those of this job count.
FIELDS = (
    *("epoch", "global_step", "num_input_tokens_seen", "total_flos", "log_history"),
    *("best_metric", "best_global_step", "best_model_checkpoint"),
)
ATTRIBUTES = ("_total_loss_scalar", "_globalstep_last_logged")
ENTROPY_ATTRIBUTES = ("entropy_coef", "_last_world_entropy")  # Of TRL's GRPOTrainer.


def stateful_callbacks(trainer: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for one in trainer.callback_handler.callbacks:
        if isinstance(one, ExportableState):
            name = type(one).__name__
            found[f"{name} {sum(key.startswith(f'{name} ') for key in found)}"] = one
    return found


def shared_progress(trainer: Any) -> dict[str, Any]:
    """Rank 0's counts, as in Trainer's own checkpoints."""
    names = ATTRIBUTES + ENTROPY_ATTRIBUTES * bool(getattr(trainer, "use_adaptive_entropy", False))
    callbacks = stateful_callbacks(trainer)
    return {
        "state": {name: getattr(trainer.state, name) for name in FIELDS},
        "attributes": {name: getattr(trainer, name) for name in names},
        "callbacks": {key: one.state().get("attributes", {}) for key, one in callbacks.items()},
    }


def load_shared_progress(trainer: Any, stored: dict[str, Any]) -> None:
    vars(trainer.state).update(stored["state"])
    for key, callback in stateful_callbacks(trainer).items():
        for name, value in stored["callbacks"].get(key, {}).items():
            setattr(callback, name, value)


def own_sums(trainer: Any) -> dict[str, float]:
    """Since the last line that was logged."""
    return {"loss": trainer._tr_loss.item(), "flos": trainer.current_flos}


def merged_sums(all_sums: list[dict[str, float]], processes: int) -> dict[str, float]:
    """Trainer takes the mean of the processes' losses, and the sum of their operations."""
    return {
        "loss": sum(one["loss"] for one in all_sums) / len(all_sums),
        "flos": sum(one["flos"] for one in all_sums) / processes,
    }


def load_sums(trainer: Any, shared: dict[str, Any], own: dict[str, float]) -> None:
    """Trainer resets these after the restore, so they are loaded later."""
    vars(trainer).update(shared["attributes"])
    trainer._tr_loss.fill_(own["loss"])
    trainer.current_flos = own["flos"]


def as_text(contents: dict[str, Any]) -> str:
    """One text costs a save far less than a long history of small values."""
    return json.dumps(contents, default=lambda one: getattr(one, "tolist", one.__repr__)())
