"""Learning-rate schedulers. Most work from the optimizer's rates, so those follow them."""

from typing import Any

from .._errors import MismatchError
from .._torch.imported import is_torch
from .._tree.kinds import is_optimizer, is_stateful
from .optimizer_format import load_options, options_of
from .scope import Scope

RATES = ("lr", "initial_lr", "max_lr", "min_lr", "swa_lr", "base_momentum", "max_momentum")
MOMENTA = ("momentum", "betas")


def scheduler_in(value: Any) -> Any:
    """The scheduler that an object is or has, or None."""
    parts = (value, *getattr(value, "__dict__", {}).values())
    return next(
        (one for one in parts if is_torch(one, "optim", "lr_scheduler", "LRScheduler")), None
    )


def is_scheduler(value: Any) -> bool:
    """Or a wrapper that stands in for one, as accelerate's does."""
    inner = scheduler_in(value) if is_stateful(value) else None
    return inner is not None and (inner is value or hasattr(value, "get_last_lr"))


def scheduled_options(group: dict[str, Any], path: str) -> dict[str, Any]:
    names = RATES + (MOMENTA if "max_momentum" in group else ())
    return options_of({name: group[name] for name in names if name in group}, path)


def visit_rates(scope: Scope, path: str, scheduler: Any, is_wrapped: bool) -> None:
    """Call it after the scheduler's own state is declared."""
    optimizer = getattr(scheduler, "optimizer", None)
    if optimizer is None or not is_optimizer(optimizer):
        return

    def current() -> list[dict[str, Any]]:
        return [scheduled_options(group, path) for group in optimizer.param_groups]

    def position() -> int:
        return int(getattr(scheduler, "last_epoch", 0))

    def require_groups(stored: list[Any]) -> None:
        if len(stored) != len(optimizer.param_groups):
            raise MismatchError(
                f"it was saved for {len(stored)} parameter groups, and the optimizer has "
                f"{len(optimizer.param_groups)}"
            )

    if not scope.entries.restoring:
        return scope.give_hint("rates", path, {"at": position(), "groups": current()})
    names = scope.stored_here.under(path)
    if not any(scope.entries.will_load(scope.slot(name)) for name in names):
        return
    hint, before = scope.hint("rates", path), current()
    if hint and not is_wrapped:
        require_groups(hint["groups"])

    def follow() -> None:
        # The optimizer's own rates count, also if another object has loaded it.
        if id(optimizer) in scope.survey.loaded_optimizers or current() != before:
            return
        if hint and hint["at"] == position():
            stored = hint["groups"]
        elif not hint and not is_wrapped and hasattr(scheduler, "_last_lr"):
            stored = [options_of({"lr": rate}, path) for rate in scheduler.get_last_lr()]
        else:
            return
        require_groups(stored)
        for group, options in zip(optimizer.param_groups, stored, strict=True):
            load_options(group, options)

    scope.entries.after_restore(follow)
