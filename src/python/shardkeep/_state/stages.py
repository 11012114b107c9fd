"""Pipeline stages in a list, and their optimizers and schedulers.

An entry is stored under its stage's place in its rank's list, which changes with the pipeline's
degree. So what is not stored in its own place is looked for by its name in the whole model.
"""

import re
from collections import Counter

from .._torch.imported import is_torch
from .._torch.wrappers import stored_name
from .._tree.names import KIND, first_key, join
from .scope import Scope

PLACES = re.compile(r"(?<![^/])\d+/")


def list_of(path: str) -> str:
    """The path of the list that something is in, or else its own."""
    above, _, last = path.rpartition("/")
    return above if last.isdigit() else path


def stored_places(scope: Scope, path: str) -> list[str]:
    """The list itself, which may have been one stage, and each of its stored items."""
    whole = list_of(path)
    keys = {first_key(name, whole) for name in scope.shared.under(whole)}
    return [whole, *(join(whole, key) for key in sorted(filter(str.isdigit, keys), key=int))]


def take_list_marker(scope: Scope, path: str) -> None:
    if (name := join(list_of(path), KIND)) in scope.shared:
        scope.marker(scope.entries.slot(name), None)


def moved_weights(scope: Scope, path: str, keys: list[str]) -> dict[str, str]:
    """For a module's keys that another stage has saved, that stage's path."""
    whole, places = list_of(path), stored_places(scope, path)
    if places == [path] or scope.holder:
        return {}
    homes: dict[str, set[str]] = {}
    for place in places:
        for name in scope.shared.under(place):
            homes.setdefault(first_key(name, place), set()).add(place)
    index = scope.index
    uses = Counter(
        stored_name(key)
        for component, place, leaf in index.leaves
        if component == scope.entries.component
        and list_of(place) == whole
        and is_torch(leaf, "nn", "Module")
        for key in index.contents_of(index.parts_of(leaf)[-1])
    )
    moved = {}
    for key in keys:
        slot, found = scope.slot(join(path, stored_name(key))), homes.get(stored_name(key), ())
        if len(found) == 1 and uses[stored_name(key)] <= 1 and not scope.shared.under(slot.name):
            moved[key] = min(found)
    if moved:
        take_list_marker(scope, path)
    return moved


class StoredOptimizers:
    """Those that were saved by parameter in the place of one optimizer, or in its list."""

    def __init__(self, scope: Scope, path: str) -> None:
        self.scope, self.path = scope, path
        places = dict.fromkeys([path, *stored_places(scope, path)])
        self.paths = [one for one in places if join(one, "groups/0") in scope.shared]
        self.by_name: dict[str, list[tuple[str, str]]] = {}
        self.uses: Counter[str] | None = None

    def find(self, names: list[str]) -> tuple[str, str] | None:
        """The optimizer and the name that a parameter has been saved under, if not under these."""
        shared = self.scope.shared
        if any(join(self.path, f"parameters/{name}") in shared for name in names):
            return None
        if self.uses is None:
            self.uses = Counter(
                PLACES.sub("", one.name)
                for one in self.scope.index.tensors
                if PLACES.search(one.name)
            )
            for path in self.paths:
                for whole in shared.under(start := join(path, "parameters")):
                    name = whole.removeprefix(f"{start}/")
                    self.by_name.setdefault(PLACES.sub("", name), []).append((path, name))
        for name in (PLACES.sub("", one) for one in names if not one.startswith("#")):
            if len(found := self.by_name.get(name, [])) == 1 and self.uses[name] <= 1:
                return found[0]
        return None


def path_of_scheduler(scope: Scope, path: str, optimizer: object) -> str:
    """It goes with its optimizer. Those of the other stages that this has joined are dropped."""
    places = [
        join(list_of(path), one.rpartition("/")[2]) if list_of(one) != one else list_of(path)
        for one in scope.index.optimizer_sources.get(id(optimizer), ())
    ]
    stored = stored_places(scope, path)
    if not places or not set(places) <= set(stored[1:] or stored):
        return path
    take_list_marker(scope, path)
    scope.skip(name for place in places[1:] for name in scope.shared.under(place))
    return places[0]
