"""Fits that could not be resumed are refused before they save."""

from typing import TYPE_CHECKING, NoReturn

from .. import UnsupportedError
from .._tree.kinds import is_container, is_object, is_plain, items_of
from ._package import lightning

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


def refuse_callbacks(trainer: "Trainer") -> None:
    kinds = lightning.callbacks
    for callback in trainer.callbacks:
        kind = type(callback)
        if issubclass(
            kind, (kinds.BaseFinetuning, kinds.ModelPruning, kinds.StochasticWeightAveraging)
        ):
            raise UnsupportedError(
                f"{kind.__name__} replaces parameters, their groups or schedulers during `fit`, "
                "so this run could not be resumed"
            )
        hooks = (name for name in dir(kinds.Callback) if name.startswith("on_train_"))
        for finder in (kinds.LearningRateFinder, kinds.BatchSizeFinder):
            if issubclass(kind, finder) and any(
                getattr(kind, hook) is not getattr(finder, hook) for hook in hooks
            ):
                refuse_late_search(f"{kind.__name__}, a {finder.__name__},")


def refuse_late_search(finder: str) -> NoReturn:
    raise UnsupportedError(
        f"{finder} searches after training has started, so this run could not be resumed: search "
        "in `on_fit_start`, or with a Tuner before `fit`"
    )


def layout_of(trainer: "Trainer") -> list[object]:
    """What a restore needs to find as it was at the save."""
    groups = [[len(group["params"]) for group in one.param_groups] for one in trainer.optimizers]
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    return [groups, *map(type, trainer.optimizers), *map(type, schedulers)]


def refuse_new_layout(trainer: "Trainer", layout: list[object]) -> None:
    if layout_of(trainer) != layout:
        raise UnsupportedError(
            "the optimizers, their parameter groups or the schedulers have changed during `fit`, "
            "so this save could not be resumed: make them all in `configure_optimizers`"
        )


def refuse_objects(contents: object, path: str) -> None:
    """A restore cannot make an object, and has none to load into before the hooks have run."""
    if is_object(contents):
        raise UnsupportedError(
            f"{path} is a {type(contents).__name__}, which a resume could not make: store its "
            "`state_dict()`"
        )
    if is_container(contents) and not is_plain(contents):
        for key, item in items_of(contents):
            refuse_objects(item, f"{path}/{key}")
