"""Decides what `train` goes on from, before anything is loaded."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from transformers.trainer_utils import get_last_checkpoint, has_length

from .. import AbsentError, Checkpointer, Info, MismatchError, MisuseError, Reader, WarmStart

# With one of these changed, a call of `train` may mean another experiment.
RECIPE = (
    *("learning_rate", "lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps", "optim"),
    *("weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm"),
    *("num_train_epochs", "max_steps", "seed", "data_seed"),
    *("optim_args", "label_smoothing_factor", "neftune_noise_alpha", "dataloader_drop_last"),
)


def recipe_of(trainer: Any) -> dict[str, Any]:
    given, dataset = trainer.args.to_dict(), trainer.train_dataset
    recipe = {name: str(given[name]) for name in RECIPE}
    return recipe | {"the dataset's length": str(len(dataset) if has_length(dataset) else None)}


def full_address(address: str) -> str:
    return address if "://" in address else os.path.realpath(address)


def notes_in(info: Info, address: str) -> dict[str, Any]:
    if info.provenance.get("adapter") != "huggingface":
        raise MismatchError(
            f"no Trainer has saved {address}; export it, and make the model with from_pretrained"
        )
    return dict(info.extra)


@dataclasses.dataclass
class Start:
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)  # The `extra` of that save.
    trainers_folder: str | None = None  # A checkpoint of Trainer's own, which Trainer loads.
    init_from: WarmStart | None = None
    # Each checkpoint that the run was told to go on from. A requeued job names it once more, and
    # must not go back to it.
    origins: list[str] = dataclasses.field(default_factory=list)


def choose_start(trainer: Any, ckpt: Checkpointer, run: str, request: str | bool | None) -> Start:
    """Collective. `request` is `resume_from_checkpoint`."""
    info = ckpt.info()
    notes = notes_in(info, run) if info else {}
    origins = notes.get("origins", [])
    if request is True and not info:
        request = get_last_checkpoint(trainer.args.output_dir)
    if not isinstance(request, str):
        if info and not request:
            require_cut_short(trainer, notes, run, request)
        return Start(notes, origins=origins)

    address, own = full_address(request), full_address(run)
    if info and address in (own, os.path.dirname(own)):
        return Start(notes, origins=origins)
    if address in origins:
        if changed := changes_in(trainer, notes):
            raise MisuseError(
                f"{run} has gone on from {request} before, with other values of {changed}. To go "
                "on from its newest save, pass resume_from_checkpoint=True; to go back once more, "
                "first call `shardkeep switch`, or take another output_dir"
            )
        return Start(notes, origins=origins)
    if address.startswith(f"{own}@"):
        ckpt.switch_to(address.removeprefix(f"{own}@"))
        return dataclasses.replace(
            choose_start(trainer, ckpt, run, True), origins=[*origins, address]
        )
    if info:
        raise MisuseError(
            f"{run} has saves that do not come from {request}. To go back to one of them, give "
            f"{run}@step=N; to start from {request}, take another output_dir"
        )
    if Path(address, "trainer_state.json").is_file():
        return Start(trainers_folder=address, origins=[address])
    if (other := Reader(address).info()) is None:
        raise AbsentError(f"{request} is neither a Trainer's checkpoint nor a run that has saved")
    init_from = WarmStart(address, scope="everything")
    return Start(notes_in(other, request), init_from=init_from, origins=[address])


def changes_in(trainer: Any, notes: dict[str, Any]) -> str:
    recipe = recipe_of(trainer)
    return ", ".join(name for name, now in recipe.items() if notes["recipe"][name] != now)


def require_cut_short(trainer: Any, notes: dict[str, Any], run: str, request: bool | None) -> None:
    changed = changes_in(trainer, notes)
    if request is False:
        problem = "has saves, and resume_from_checkpoint is False"
    elif changed:
        problem = f"was saved with other values of {changed}"
    elif notes["has_ended"]:
        problem = "has been trained to its end"
    else:
        return
    raise MisuseError(
        f"{run} {problem}. To go on from it, pass resume_from_checkpoint=True; to start anew, "
        "take another output_dir or delete that folder"
    )
