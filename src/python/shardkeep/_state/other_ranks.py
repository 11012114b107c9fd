"""Which of the stored entries that an object lacks are other ranks', as other stages' are."""

import itertools
from collections.abc import Collection, Mapping

from .._torch.tensors import is_tensor
from .._tree.flatten import Flat
from .._tree.names import ITSELF, KIND, first_key, is_marker, is_within, join, paths_above, paths_to
from .scope import Scope


def is_first_rank_s(scope: Scope, tensors: Collection[str]) -> bool:
    """Whether rank 0 has saved them for all, as it does with a state that it has gathered."""
    entries = scope.entries
    return bool(tensors) and all(
        entries.had(name, 0)
        and not entries.had(name, entries.rank)
        and not scope.hint("layout", name)
        for name in tensors
    )


def keys_of_others(scope: Scope, live: Flat, names: Collection[str]) -> set[str]:
    """Of shared names. Only a dict can be divided among ranks, since a list's items have places."""
    nodes, shared = dict(live.containers) | live.in_parts | live.leaves, scope.shared
    new: dict[str, list[str]] = {}  # Each name with itself and the paths above that are not live.
    for name in itertools.filterfalse(is_marker, names):
        paths = list(itertools.takewhile(lambda path: path not in nodes, paths_to(name)))
        if paths and isinstance(nodes.get(paths[-1].rpartition("/")[0]), Mapping):
            new[name] = paths
    tensors = new.keys() & shared.tensors.keys()
    if (
        live.is_value
        and list(live.leaves.values()) in ([], [{}])
        and len(nodes) == 1
        and is_first_rank_s(scope, tensors)
    ):
        return set()
    offered = set(filter(scope.is_on_offer, tensors))
    if offered == tensors:  # Nothing says that ranks have different parts of it.
        return set()
    stored, taken = paths_above(tensors), paths_above(offered)
    others = set()
    for name, paths in new.items():
        # A value goes where the tensors beside it go.
        nearest = next((path for path in paths if path in stored), None)
        if not (scope.is_on_offer(name) if nearest is None else nearest in taken):
            others.add(name)
    return others


def listed_on_others(path: str, names: Collection[str]) -> set[str]:
    """What ranks have saved that had a list of stages where this one had a single object."""
    listed = {name for name in names if first_key(name, path).isdigit() or name == join(path, KIND)}
    is_mixed = join(path, KIND) in listed and any(name != path for name in {*names} - listed)
    return listed if is_mixed else set()


def contested(scope: Scope, live: Flat, names: Collection[str]) -> dict[str, bool]:
    """The paths where some ranks have stored a value, such as None, and the others tensors.

    With each, whether this rank is to take the tensors.
    """
    entries, shared = scope.entries, scope.shared
    had = {
        name: entries.had(name or ITSELF, entries.rank)
        for name in names
        if (name or ITSELF) in shared.tensors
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
