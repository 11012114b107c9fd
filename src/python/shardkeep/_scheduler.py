"""Learning-rate schedulers. Most work from the optimizer's rates, so those follow them."""

from typing import Any

from ._errors import MismatchError
from ._imported import is_torch
from ._kinds import is_optimizer, is_stateful
from ._optimizer_format import load_options, options_of
from ._scope import Scope

RATES = ("lr", "initial_lr", "max_lr", "min_lr", "swa_lr", "base_momentum", "max_momentum")
MOMENTA = ("momentum", "betas")


def scheduler_in(value: Any) -> Any:
    """The scheduler that it is or wraps, or None."""
    for one in (value, getattr(value, "scheduler", None)) if is_stateful(value) else ():
        if is_torch(one, "optim", "lr_scheduler", "LRScheduler") and (
            one is value or hasattr(value, "get_last_lr")
        ):
            return one
    return None


def scheduled_options(group: dict[str, Any], path: str) -> dict[str, Any]:
    names = RATES + (MOMENTA if "max_momentum" in group else ())
    return options_of({name: group[name] for name in names if name in group}, path)


def visit_rates(scope: Scope, path: str, scheduler: Any) -> None:
    """Call it after the scheduler's own state is declared."""
    optimizer = getattr(scheduler, "optimizer", None)
    if optimizer is None or not is_optimizer(optimizer):
        return

    def current() -> list[dict[str, Any]]:
        return [scheduled_options(group, path) for group in optimizer.param_groups]

    def require_groups(stored: list[Any]) -> None:
        if len(stored) != len(optimizer.param_groups):
            raise MismatchError(
                f"it was saved for {len(stored)} parameter groups, and the optimizer has "
                f"{len(optimizer.param_groups)}"
            )

    if not scope.entries.restoring:
        return scope.give_hint("rates", path, current())
    names = (scope.own if scope.holder else scope.shared).under(path)
    if not any(scope.entries.will_load(scope.slot(name)) for name in names):
        return
    if early := scope.shared_hint("rates", path):
        require_groups(early)
    hint, before = scope.take_hint("rates", path), current()

    def follow() -> None:
        groups = optimizer.param_groups
        if id(groups[0]) in scope.survey.loaded_groups:
            return
        # Without the hint, the scheduler's last rates serve, unless something else has set them.
        stored = hint()
        if stored is None and current() == before and hasattr(scheduler, "_last_lr"):
            stored = [options_of({"lr": rate}, path) for rate in scheduler.get_last_lr()]
        if stored is not None:
            require_groups(stored)
            for group, options in zip(groups, stored, strict=True):
                load_options(group, options)

    scope.entries.after_restore(follow)
