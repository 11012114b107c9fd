"""What the mixin would get wrong, or silently leave out."""

from typing import Any

from .. import MisuseError, UnsupportedError

SAVING_METHODS = {"_save_checkpoint", "_save_optimizer_and_scheduler"}
# Theirs write a model card, and what `_trl.py` stores too.
KNOWN_SAVERS = {
    f"trl.{name}Trainer" for name in ("SFT", "DPO", "KTO", "Reward", "GRPO", "RLOO", "Distillation")
} | {"transformers.Trainer"}


def refuse_unsupported(trainer: Any, mixin: type) -> None:
    args = trainer.args
    for is_used, what, remedy in (
        (trainer.is_deepspeed_enabled, "DeepSpeed", "use DDP or FSDP2"),
        (args.device.type == "xla", "XLA", "use a Trainer without the mixin"),
        (args.auto_find_batch_size, "auto_find_batch_size", "give the size that it finds"),
        (args.save_only_model, "save_only_model", "`shardkeep export` gives the model alone"),
        (args.enable_jit_checkpoint, "enable_jit_checkpoint", "a signal saves without it"),
        (
            args.push_to_hub and args.hub_strategy != "end",
            "a push to the hub at each save",
            'set hub_strategy="end"',
        ),
    ):
        if is_used:
            raise UnsupportedError(f"a Trainer with shardkeep does not take {what}: {remedy}")
    if type(trainer).checkpoint_state is not vars(mixin)["checkpoint_state"]:
        return
    for kind in type(trainer).__mro__:
        name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
        own = SAVING_METHODS & vars(kind).keys()
        if own and kind is not mixin and name not in KNOWN_SAVERS:
            raise MisuseError(
                f"{kind.__name__} has its own {min(own)}, and what that adds to a checkpoint would "
                "be lost: return it from checkpoint_state(), or {} if it adds nothing"
            )
