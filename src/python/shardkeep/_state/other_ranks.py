"""Which of the stored entries that an object lacks are other ranks', as other stages' are."""

import itertools
from collections.abc import Collection, Mapping

from .._torch.tensors import is_tensor
from .._tree.flatten import Flat
from .._tree.names import ITSELF, KIND, first_key, is_marker, is_within, join, paths_above, paths_to
from .scope import Scope


def keys_of_others(scope: Scope, live: Flat, names: Collection[str]) -> set[str]:
    """Of shared names. What all ranks had is another's only if a dict lacks it."""
    nodes, entries = dict(live.containers) | live.in_parts | live.leaves, scope.entries
    new: dict[str, list[str]] = {}  # Each name with itself and the paths above that are not live.
    for name in itertools.filterfalse(is_marker, names):
        if paths := list(itertools.takewhile(lambda path: path not in nodes, paths_to(name))):
            is_key, had = (
                isinstance(nodes.get(paths[-1].rpartition("/")[0]), Mapping),
                entries.had(name),
            )
            if is_key or had is False or (had and entries.resized):
                new[name] = paths
    tensors = new.keys() & scope.shared.tensors.keys()
    offered = set(filter(scope.is_on_offer, tensors))
    stored, taken = paths_above(tensors), paths_above(offered)

    def is_mine(name: str) -> bool:
        if name in tensors:
            return name in offered
        if (had := entries.had(name)) is not None and scope.is_as_saved:
            return had
        # Otherwise a value goes where the tensors beside it go.
        nearest = next((path for path in new[name] if path in stored), None)
        return offered == tensors or (
            scope.is_on_offer(name) if nearest is None else nearest in taken
        )

    return set(itertools.filterfalse(is_mine, new))


def listed_on_others(scope: Scope, path: str, names: Collection[str]) -> set[str]:
    """What ranks have saved that had a list of stages where this one had a single object."""
    if scope.shared.values.get(scope.entries.slot(join(path, KIND)).name) not in ("list", "tuple"):
        return set()
    listed = {name for name in names if first_key(name, path).isdigit() or name == join(path, KIND)}
    return listed if {*names} - listed - {path} else set()


def contested(scope: Scope, live: Flat, names: Collection[str]) -> dict[str, bool]:
    """The paths where some ranks have stored a value, such as None, and the others tensors.

    With each, whether this rank is to take the tensors.
    """
    entries, shared = scope.entries, scope.shared
    had = {
        name: entries.had(name or ITSELF) for name in names if (name or ITSELF) in shared.tensors
    }
    partial = {name for name, answer in had.items() if answer is not None}
    paths = {
        path for path in paths_above(partial) if path in names and (path or ITSELF) in shared.values
    }
    mine = [name for name, leaf in live.leaves.items() if is_tensor(leaf)] if paths else []
    for name in partial:
        if is_within(name, paths) and (
            scope.is_on_offer(name or ITSELF) if entries.resized else had[name]
        ):
            mine.append(name)
    with_tensors = paths_above(mine)
    return {path: path in with_tensors for path in paths}
