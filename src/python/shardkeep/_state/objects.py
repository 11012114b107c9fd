"""Any object with `state_dict` and `load_state_dict`."""

from collections.abc import Mapping
from typing import Any

from .._errors import MismatchError
from .._messages import warn
from .._torch.tensors import memory_of
from .._tree.flatten import flatten
from .._tree.kinds import leaves_of
from .._tree.names import ITSELF, join
from .contents import save_contents
from .old_values import OldValues
from .rebuild import Rebuild, Rules
from .scope import Scope


def save_object(scope: Scope, path: str, owner: Any) -> None:
    save_contents(scope, path, owner.state_dict())


def restore_object(scope: Scope, path: str, owner: Any) -> None:
    restore_contents(scope, path, owner, owner.state_dict())


def restore_contents(scope: Scope, path: str, owner: Any, contents: object) -> None:
    """`contents` is what its `state_dict` gave."""
    stored = scope.stored_here
    as_in_cpp = not path and stored.names == ["state"] and not stored.tensors
    as_in_cpp = as_in_cpp and scope.hint("keys", path) is None
    if as_in_cpp and not (isinstance(contents, Mapping) and "state" in contents):
        path = "state"
    old_values, report = OldValues(), scope.entries.report()
    rebuild = Rebuild(scope, path, contents, Rules(old_values, parts_aliases=True))

    is_foreign = scope.entries.is_foreign

    def load() -> None:
        scope.index.require_alike(owner, rebuild.result)
        old_values.set_back(scope.index.loads)
        try:
            owner.load_state_dict(
                with_hollow_entries(rebuild, contents) if is_foreign else rebuild.result()
            )
        except (KeyError, RuntimeError):
            if not rebuild.lacking:
                raise
            missing = list(rebuild.lacking)
        else:
            missing = after_load(owner, rebuild, old_values)
        for name in missing:
            report.missing(name or ITSELF)

    if rebuild.is_stored:
        scope.entries.after_restore(load)


def with_hollow_entries(rebuild: Rebuild, live: object) -> object:
    """DCP stores nothing of empty dicts, which is what a LambdaLR has of its functions."""
    result = rebuild.result()
    for key, item in live.items() if isinstance(live, Mapping) else ():
        name = join(rebuild.path, key)
        if name in rebuild.lacking and all(leaf is None for _, leaf in leaves_of(item)):
            del rebuild.lacking[name]
            result[key] = item
    return result


def after_load(owner: Any, rebuild: Rebuild, old_values: OldValues) -> list[str]:
    """Returns what the checkpoint lacks and the object still has."""
    old_values.check_large()
    if not old_values.old and not rebuild.lacking and not rebuild.parted:
        return []
    now = flatten(owner.state_dict(), rebuild.path).leaves
    for name, alias in rebuild.parted:
        other = now.get(alias) if isinstance(alias, str) else alias
        if name in now and memory_of(now[name]) == memory_of(other):
            raise MismatchError(
                f"{name} shares its memory with {alias if isinstance(alias, str) else 'a weight'}, "
                "and they were saved with different contents"
            )
    index = rebuild.scope.index
    if ignored := old_values.settle(now, lambda memory: memory in index.by_memory):
        # An object that takes none of its tensors counts on loading in place, as DCP does it.
        if in_place := old_values.is_untouched(now):
            old_values.fill()
        warn(
            f"{type(owner).__name__}.load_state_dict did not take {', '.join(ignored[:8])}, "
            + ("so they were loaded in place" if in_place else "which keep their old values")
        )
    return [name for name in rebuild.lacking if name in now]
