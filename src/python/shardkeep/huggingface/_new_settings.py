"""A resume that was asked for with another learning rate, or the like, takes the new value."""

import contextlib
from collections.abc import Iterator
from typing import Any

OPTIONS = {
    "weight_decay": ("weight_decay",),
    "betas": ("adam_beta1", "adam_beta2"),
    "eps": ("adam_epsilon",),
}


class NewSettings:
    """Made before the restore, for an optimizer that follows from the Trainer's arguments."""

    def __init__(self, trainer: Any, stored: dict[str, str], now: dict[str, str]) -> None:
        self.trainer = trainer
        old_rate = float(stored["learning_rate"])
        self.ratio = float(now["learning_rate"]) / old_rate if old_rate else 1
        changed = {
            option
            for option, names in OPTIONS.items()
            if any(stored[name] != now[name] for name in names)
        }
        groups = trainer.optimizer.param_groups
        self.options = [{key: group[key] for key in changed & group.keys()} for group in groups]

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """For the restore, which would say that the stored values have replaced the new ones."""
        groups = self.trainer.optimizer.param_groups
        rates = {"lr", "initial_lr"} if self.ratio != 1 else set()
        taken = [
            {key: group.pop(key) for key in group.keys() & {*options, *rates}}
            for group, options in zip(groups, self.options, strict=True)
        ]
        try:
            yield
        finally:
            for group, own in zip(self.trainer.optimizer.param_groups, taken, strict=True):
                group.update(own | group)

    def apply(self) -> None:
        scheduler = self.trainer.lr_scheduler
        for group, options in zip(self.trainer.optimizer.param_groups, self.options, strict=True):
            group.update(options)
            for key in group.keys() & {"lr", "initial_lr"}:
                group[key] = group[key] and group[key] * self.ratio  # Adafactor's may be None.
        for name in vars(scheduler).keys() & {"base_lrs", "_last_lr"}:
            setattr(scheduler, name, [rate * self.ratio for rate in getattr(scheduler, name)])
