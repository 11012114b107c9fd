"""Any object with `state_dict` and `load_state_dict`."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .._errors import MismatchError
from .._torch.tensors import memory_of
from .._tree.flatten import flatten
from .._tree.kinds import leaves_of
from .._tree.names import ITSELF, join
from .contents import save_contents
from .reachable import modules_in
from .rebuild import Rebuild, Rules
from .rehearsal import passed_on
from .scope import Scope
from .second_copies import SecondCopies


def save_object(scope: Scope, path: str, owner: Any) -> None:
    @functools.cache
    def buffers() -> set[object]:
        return {memory_of(one) for module in modules_in(owner) for one in module.buffers()}

    save_contents(replace(scope, buffers=buffers), path, owner.state_dict())


def restore_object(scope: Scope, path: str, owner: Any) -> None:
    restore_contents(scope, path, owner, scope.index.contents_of_object(owner))


def restore_contents(scope: Scope, path: str, owner: Any, contents: object) -> None:
    """`contents` is what its `state_dict` gave."""
    stored = scope.stored_here
    as_in_cpp = not path and stored.names == ["state"] and not stored.tensors
    as_in_cpp = as_in_cpp and scope.hint("keys", path) is None
    if as_in_cpp and not (isinstance(contents, Mapping) and "state" in contents):
        path = "state"
    in_place = passed_on(owner.load_state_dict, contents)
    rules = Rules(in_place, owner, parts_aliases=True, is_shared=True)
    rebuild, report = Rebuild(scope, path, contents, rules), scope.entries.report()
    is_foreign = scope.entries.is_foreign

    def load() -> None:
        scope.index.require_alike(owner, rebuild.result)
        copies = SecondCopies(owner, rebuild.copies)
        try:
            owner.load_state_dict(
                with_hollow_entries(rebuild, contents) if is_foreign else rebuild.result()
            )
        except (KeyError, RuntimeError):
            if not rebuild.lacking:
                raise
            missing = list(rebuild.lacking)
        else:
            missing = after_load(owner, rebuild, copies)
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


def after_load(owner: Any, rebuild: Rebuild, copies: SecondCopies) -> list[str]:
    """Returns what the checkpoint lacks and the object still has."""
    if not rebuild.copies and not rebuild.lacking and not rebuild.parted:
        return []
    now = flatten(owner.state_dict(), rebuild.path).leaves
    for name, alias in rebuild.parted:
        other = now.get(alias) if isinstance(alias, str) else alias
        if name in now and memory_of(now[name]) == memory_of(other):
            raise MismatchError(
                f"{name} shares its memory with {alias if isinstance(alias, str) else 'a weight'}, "
                "and they were saved with different contents"
            )
    copies.settle(now, rebuild.scope.index.loads, bool(rebuild.rules.in_place))
    return [name for name in rebuild.lacking if name in now]
