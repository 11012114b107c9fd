"""Pipeline stages in a list, and their optimizers and schedulers.

An entry is stored under its stage's place in its rank's list, which changes with the pipeline's
degree. So what is not stored in its own place is looked for by its name in the whole model.
"""

import re
import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any

from .._errors import MismatchError
from .._torch.imported import is_torch
from .._torch.types import Optimizer
from .._torch.wrappers import stored_name
from .._tree.names import ITSELF, KIND, first_key, hint_name, is_marker, join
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


def take_list_itself(scope: Scope, path: str) -> None:
    """Its marker, and the empty list or None of a rank that had no stage."""
    whole, values = list_of(path), scope.shared.values
    if (name := join(whole, KIND)) in values:
        scope.marker(scope.entries.slot(name), None)
    if values.get(whole or ITSELF, 0) in ([], None) and len(scope.shared.under(whole)) > 1:
        scope.marker(scope.slot(whole), None)


def others_in_list(scope: Scope, path: str) -> list[tuple[str, Any]]:
    """The live items of its list with their paths, itself too."""
    return [
        (place, leaf)
        for component, place, leaf in scope.index.leaves
        if component == scope.entries.component and list_of(place) == list_of(path)
    ]


def moved_weights(scope: Scope, path: str, keys: list[str]) -> dict[str, str]:
    """For a module's keys that another stage has saved, that stage's path."""
    places, entries, index = stored_places(scope, path), scope.entries, scope.index
    if scope.holder:
        return {}
    take_list_itself(scope, path)
    if places == [path]:
        return {}
    homes: dict[str, set[str]] = {}
    for place in places:
        for name in scope.shared.under(place):
            homes.setdefault(first_key(name, place), set()).add(place)
    stages = [leaf for _, leaf in others_in_list(scope, path) if is_torch(leaf, "nn", "Module")]
    uses = Counter(
        stored_name(key) for one in stages for key in index.contents_of(index.parts_of(one)[-1])
    )
    # Those of an ensemble have all their names in common, and stages at most a few.
    if not any(uses[key] <= 1 and len(homes.get(key, ())) == 1 for key in map(stored_name, keys)):
        return {}
    moved = {}
    for key in keys:
        names = [join(place, stored_name(key)) for place in sorted(homes.get(stored_name(key), ()))]
        digests = {entries.digest(entries.component, name, "") for name in names}
        if len(names) > 1 and (len(digests) > 1 or 0 in digests):
            continue
        entries.adopt({}, names if len(names) > 1 else [], False)
        if names and not scope.shared.under(scope.slot(join(path, stored_name(key))).name):
            moved[key] = min(homes[stored_name(key)])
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


def scheduled_names(scope: Scope, optimizer: Optimizer) -> set[str]:
    """Of its parameters, in the whole model."""
    parameters = [one for group in optimizer.param_groups for one in group["params"]]
    index = scope.index
    places = (index.places_of(one) or index.in_wrappers.get(id(one), []) for one in parameters)
    return {PLACES.sub("", place.name) for some in places for place in some}


def give_scheduled_names(scope: Scope, path: str, optimizer: Optimizer) -> None:
    if not scope.holder and (names := sorted(scheduled_names(scope, optimizer))):
        scope.give_hint("schedules", join(path, f"#{zlib.crc32(repr(names).encode())}"), names)


def path_of_scheduler(
    scope: Scope, path: str, optimizer: Optimizer, is_its: Callable[[Any], bool]
) -> str:
    """That of the stored one for its parameters. `is_its` tells the optimizer's schedulers."""
    shared, whole = scope.shared, list_of(path)
    if scope.holder:
        return path
    take_list_itself(scope, path)
    places = stored_places(scope, path)
    if places == [path] or not (names := scheduled_names(scope, optimizer)):
        return path
    by_names: dict[frozenset[str], list[str]] = {}  # A stored optimizer may have had several.
    for place in places:
        start = hint_name("schedules", join(place, "#"), "")
        for hint in shared.hints_below("schedules", place):
            if hint.startswith(start) and not names.isdisjoint(shared.values[hint]):
                by_names.setdefault(frozenset(shared.values[hint]), []).append(place)
    own = [place for place, leaf in others_in_list(scope, path) if is_its(leaf)]
    # The members of an ensemble have the same names, and go by their places.
    if path not in own or any(len(some) != len(own) for some in by_names.values()):
        return path
    sources = list(dict.fromkeys(some[own.index(path)] for some in by_names.values())) or [path]

    def entries_of(place: str) -> dict[str, str]:
        inner = (
            name
            for name in shared.under(place)
            if place != whole or not first_key(name, whole).isdigit()
        )
        return {name.removeprefix(place).lstrip("/"): name for name in inner if not is_marker(name)}

    def values_of(place: str) -> dict[str, object]:
        return {key: shared.values.get(name) for key, name in entries_of(place).items()}

    for other in sources[1:]:
        if values_of(other) != values_of(sources[0]):
            raise MismatchError(
                f"{path or 'it'} is for parameters that were saved with the different schedules "
                f"{sources[0]} and {other}; nothing was loaded"
            )
        scope.skip(entries_of(other).values())
    return sources[0]
