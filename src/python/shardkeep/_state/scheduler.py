"""Learning-rate schedulers. Most work from the optimizer's rates, so those follow them."""

from .._errors import MismatchError
from .._torch.imported import is_torch
from .._torch.private import has_last_rates
from .._torch.types import Optimizer, Scheduler
from .._tree.kinds import is_stateful
from .objects import restore_object, save_object
from .optimizer import is_optimizer
from .optimizer_format import load_options, numbers_on_devices, options_of
from .scope import Scope
from .stages import give_scheduled_names, path_of_scheduler

RATES = ("lr", "initial_lr", "max_lr", "min_lr", "swa_lr", "base_momentum", "max_momentum")
MOMENTA = ("momentum", "betas")


def scheduler_in(value: object) -> Scheduler:
    """The scheduler that an object is or has, or None."""
    parts = (value, *getattr(value, "__dict__", {}).values())
    return next(
        (one for one in parts if is_torch(one, "optim", "lr_scheduler", "LRScheduler")), None
    )


def is_scheduler(value: object) -> bool:
    """Or a wrapper that stands in for one, as accelerate's does."""
    inner = scheduler_in(value) if is_stateful(value) else None
    return inner is not None and (inner is value or hasattr(value, "get_last_lr"))


def rates_of(optimizer: Optimizer, path: str) -> list[dict[str, object]]:
    def scheduled(group: dict[str, object]) -> dict[str, object]:
        names = RATES + (MOMENTA if "max_momentum" in group else ())
        return options_of({name: group[name] for name in names if name in group}, path, known)

    known = numbers_on_devices(optimizer.param_groups)
    return list(map(scheduled, optimizer.param_groups))


def position_of(scheduler: Scheduler) -> int:
    return int(getattr(scheduler, "last_epoch", 0))


def save_scheduler(scope: Scope, path: str, owner: object) -> None:
    save_object(scope, path, owner)
    scheduler = scheduler_in(owner)
    if is_optimizer(optimizer := getattr(scheduler, "optimizer", None)):
        groups = rates_of(optimizer, path)
        scope.give_hint("rates", path, {"at": position_of(scheduler), "groups": groups})
        give_scheduled_names(scope, path, optimizer)


def restore_scheduler(scope: Scope, path: str, owner: object) -> None:
    scheduler = scheduler_in(owner)
    optimizer: Optimizer = getattr(scheduler, "optimizer", None)

    def is_its(other: object) -> bool:
        return getattr(scheduler_in(other), "optimizer", None) is optimizer

    if is_optimizer(optimizer):
        path = path_of_scheduler(scope, path, optimizer, is_its)
    restore_object(scope, path, owner)
    is_wrapped, names = scheduler is not owner, scope.stored_here.under(path)
    if not is_optimizer(optimizer) or not any(map(scope.entries.will_load, map(scope.slot, names))):
        return

    def require_groups(stored: list[object]) -> None:
        if len(stored) != len(optimizer.param_groups):
            raise MismatchError(
                f"it was saved for {len(stored)} parameter groups, and the optimizer has "
                f"{len(optimizer.param_groups)}"
            )

    hint, before = scope.hint("rates", path), rates_of(optimizer, path)
    if hint and not is_wrapped:
        require_groups(hint["groups"])

    def follow() -> None:
        # The optimizer's own rates count, also if another object has loaded it.
        if id(optimizer) in scope.index.loaded_optimizers or rates_of(optimizer, path) != before:
            return
        if hint and hint["at"] == position_of(scheduler):
            stored = hint["groups"]
        elif not hint and not is_wrapped and has_last_rates(scheduler):
            stored = [options_of({"lr": rate}, path) for rate in scheduler.get_last_lr()]
        else:
            return
        require_groups(stored)
        for group, options in zip(optimizer.param_groups, stored, strict=True):
            load_options(group, options)

    scope.entries.after_restore(follow)
