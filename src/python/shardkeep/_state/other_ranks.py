"""Which of the stored keys that an object lacks are other ranks', as other stages' are."""

import itertools
from collections.abc import Collection, Mapping

from .._tree.flatten import Flat
from .._tree.names import is_marker, paths_above, paths_to
from .scope import Scope


def keys_of_others(scope: Scope, live: Flat, names: Collection[str]) -> set[str]:
    """Of shared names. Only a dict can be divided among ranks, since a list's items have places."""
    nodes, shared = dict(live.containers) | live.in_parts | live.leaves, scope.shared
    new: dict[str, list[str]] = {}  # Each name with itself and the paths above that are not live.
    for name in itertools.filterfalse(is_marker, names):
        paths = list(itertools.takewhile(lambda path: path not in nodes, paths_to(name)))
        if paths and isinstance(nodes.get(paths[-1].rpartition("/")[0]), Mapping):
            new[name] = paths
    tensors = new.keys() & shared.tensors.keys()
    stored, taken = paths_above(tensors), paths_above(filter(scope.is_on_offer, tensors))
    others = set()
    for name, paths in new.items():
        # A value goes where the tensors beside it go.
        nearest = next((path for path in paths if path in stored), None)
        if not (scope.is_on_offer(name) if nearest is None else nearest in taken):
            others.add(name)
    return others


def empty_on_others(scope: Scope, names: Collection[str]) -> set[str]:
    """The dicts with tensors among these names, in whose place a rank has stored an empty one."""
    shared = scope.shared
    above = paths_above(name.rpartition("/")[0] for name in names if name in shared.tensors)
    return {name for name in above.intersection(names) if name and shared.values.get(name) == {}}
