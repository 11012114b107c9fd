"""What PEFT keeps outside a model's `state_dict`: AdaLoRA's scores, and the ranks that it chose."""

from typing import Any

SCORES = ("ipt", "exp_avg_ipt", "exp_avg_unc")


def allocator_of(trainer: Any) -> Any:
    model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
    return getattr(model, "rankallocator", None)


def allocation(trainer: Any) -> dict[str, Any]:
    if (allocator := allocator_of(trainer)) is None:
        return {}
    scores = {name: getattr(allocator, name) for name in SCORES}
    return scores | {"rank_pattern": allocator.peft_config.rank_pattern}


def load_allocation(trainer: Any, stored: dict[str, Any]) -> None:
    if stored and (allocator := allocator_of(trainer)) is not None:
        vars(allocator).update({name: stored[name] for name in SCORES})
        allocator.peft_config.rank_pattern = stored["rank_pattern"]
