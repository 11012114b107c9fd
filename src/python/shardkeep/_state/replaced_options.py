"""Tells the log where a restore has replaced an option that the program has given an optimizer."""

from .._torch.types import Optimizer
from .._torch.wrappers import delegate_of, unwrap
from .._tree.kinds import SCALARS
from .optimizer_format import NOT_OPTIONS, is_option, options_of
from .reachable import optimizers_in
from .scope import Scope


def settings_of(optimizer: Optimizer) -> list[dict[str, object]]:
    """For each group. What a scheduler has changed is not the program's choice."""
    groups = []
    for group in getattr(optimizer, "param_groups", ()):
        left_out = {*NOT_OPTIONS, *(["lr"] if "initial_lr" in group else ())}
        left_out |= {"momentum", "betas"} if "max_momentum" in group else set()
        names = [
            name
            for name, item in group.items()
            if name not in left_out
            and (type(item) in SCALARS or name.endswith(("lr", "betas")))
            and is_option(item)
        ]
        groups.append(options_of({name: group[name] for name in names}, "options"))
    return groups


def note_replaced_options(scope: Scope, component: object) -> None:
    """Call it once a component has been declared."""
    report, name, seen = scope.entries.report(), scope.entries.component, scope.index.settings
    optimizers = {id(one): one for one in map(delegate_of, map(unwrap, optimizers_in(component)))}
    for key, optimizer in optimizers.items():
        seen.setdefault(key, settings_of(optimizer))

    def compare() -> None:
        for key, optimizer in optimizers.items():
            before, seen[key] = seen[key], settings_of(optimizer)
            for number, (old, new) in enumerate(zip(before, seen[key], strict=False)):
                for option in sorted(old.keys() & new.keys()):
                    if old[option] != new[option]:
                        report.note(
                            f"{name}/groups/{number}: the stored {option} of {new[option]} is in "
                            f"force, and not the program's {old[option]}"
                        )

    if optimizers:
        scope.entries.after_restore(compare)
