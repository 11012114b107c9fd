"""Any object with `state_dict` and `load_state_dict`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from .._errors import MismatchError
from .._placement import Broadcast
from .._torch.tensors import is_tensor, memory_of
from .._torch.types import Tensor
from .._tree.flatten import flatten
from .._tree.kinds import leaves_of
from .._tree.names import ITSELF, join
from .contents import save_contents
from .converted import declare_converted
from .flat_optimizer import is_stored_by_parameter, restore_flat
from .inherited import note_inherited
from .members import Members
from .reachable import optimizers_in
from .rebuild import Rebuild, Rules
from .rehearsal import rehearse
from .scope import Scope
from .second_copies import SecondCopies


def save_object(scope: Scope, path: str, owner: Any) -> None:
    save_contents(replace(scope, members=Members(owner)), path, owner.state_dict())


def restore_object(scope: Scope, path: str, owner: Any) -> None:
    contents = scope.index.contents_of_object(owner)
    restore = restore_flat if is_stored_by_parameter(scope, path, contents) else restore_contents
    restore(scope, path, owner, contents)


def restore_contents(scope: Scope, path: str, owner: Any, contents: object) -> None:
    """`contents` is what its `state_dict` gave."""
    stored = scope.stored_here
    as_in_cpp = not path and stored.names == ["state"] and not stored.tensors
    as_in_cpp = as_in_cpp and scope.hint("keys", path) is None
    if as_in_cpp and not (isinstance(contents, Mapping) and "state" in contents):
        path = "state"
    in_place = rehearse(owner.load_state_dict, contents).passed
    converted = conversions(scope, path, contents, in_place) if in_place else {}
    rules = Rules(
        in_place,
        owner,
        parts_aliases=True,
        is_shared=not isinstance(owner, Broadcast),
        converted=converted,
    )
    rebuild, report = Rebuild(scope, path, contents, rules), scope.entries.report()
    is_foreign, is_alone = scope.entries.is_foreign, scope.entries.ranks == 1
    had_inherited = scope.hint("inherited", path)
    # Its `state_dict` may be collective, so the ranks must agree on whether to call that again.
    has_tensors = bool(
        scope.shared.tensors.keys() & scope.shared.under(path) or scope.held_names(path)
    )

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
            must_look = has_tensors or rebuild.lacking or rebuild.copies
            missing = after_load(owner, rebuild, copies) if must_look else []
        for name in missing:
            report.missing(name or ITSELF)
        if not is_alone and (had_inherited or not report.is_as_saved):
            for optimizer in optimizers_in(owner):
                note_inherited(optimizer, list(getattr(optimizer, "state", ())))

    if rebuild.is_stored:
        scope.entries.after_restore(load)


def conversions(
    scope: Scope, path: str, contents: object, passed: set[object]
) -> dict[str, Callable[[], Tensor]]:
    """Weights that it passes on to a module are converted as that module's own would be."""
    flat = flatten(contents, path, scope.above, takes_apart=False)
    weights = {
        name: one
        for name, one in flat.leaves.items()
        if is_tensor(one) and memory_of(one) in passed
    }
    return {
        name: get for name, one in weights.items() if (get := declare_converted(scope, name, one))
    }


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
