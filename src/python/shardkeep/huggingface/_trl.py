"""What TRL's trainers carry from one step to the next. Other trainers have none of it."""

from typing import Any

COUNTERS = ("_total_train_tokens", "entropy_coef", "_last_world_entropy")


def is_of_trl(trainer: Any) -> bool:
    return hasattr(trainer, "_metrics") and any(
        kind.__module__.startswith("trl.") for kind in type(trainer).__mro__
    )


def shared_state(trainer: Any) -> dict[str, Any]:
    if not is_of_trl(trainer):
        return {}
    is_entropy_trained = getattr(trainer, "use_adaptive_entropy", False)
    names = COUNTERS if is_entropy_trained else COUNTERS[:1]
    counters = {name: getattr(trainer, name) for name in names if hasattr(trainer, name)}
    return {"counters": counters, "metrics": trainer._metrics["train"]}


def load_shared_state(trainer: Any, stored: dict[str, Any]) -> None:
    if stored and is_of_trl(trainer):
        vars(trainer).update(stored["counters"])
        trainer._metrics["train"].update(stored["metrics"])


def generations(trainer: Any) -> dict[str, Any]:
    """The completions that GRPO and its like have generated for this step and the next ones."""
    if getattr(trainer, "_buffered_inputs", None) is None:
        return {}
    return {"_step": trainer._step, "_buffered_inputs": trainer._buffered_inputs}


def reference_model(trainer: Any) -> dict[str, object]:
    """Only if it follows the trained one."""
    is_trained = getattr(trainer.args, "sync_ref_model", False)
    return {"ref_model": trainer.ref_model} if is_trained else {}
