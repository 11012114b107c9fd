"""Per-rank state, and merging it when the ranks change."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._errors import MisuseError
from .._placement import PerRank
from .._torch.imported import is_torch
from .._tree.kinds import is_stateful
from .._tree.names import is_marker
from .._tree.unflatten import with_classes
from .containers import put
from .rebuild import Rebuild, Rules
from .scope import Scope


def scope_for(scope: Scope, path: str, holder: PerRank) -> Scope:
    if holder.on_resize not in ("refuse", "keep"):
        raise MisuseError(f"{path}: on_resize is 'refuse' or 'keep'")
    return scope.held_by(holder)


def save_per_rank(scope: Scope, path: str, holder: PerRank) -> None:
    scope.save(scope_for(scope, path, holder), path, holder.value)


def restore_per_rank(scope: Scope, path: str, holder: PerRank) -> None:
    scope = scope_for(scope, path, holder)
    if holder.merge:
        ids = sorted(scope.entries.holders(path), key=lambda name: (len(name), name))
        if ids and (scope.entries.resized or not scope.own.under(path)):
            return merge(scope, path, holder, ids)
    scope.restore(scope, path, holder.value, partial(setattr, holder, "value"))
    if scope.may_start and (scope.entries.resized or holder.id):
        let_go(scope, path)


def let_go(scope: Scope, path: str) -> None:
    """A holder that is gone may have had entries that no other has, such as a longer list's."""
    for name in filter(is_marker, scope.shared.under(path)):
        scope.marker(scope.entries.slot(name), None)
    if scope.entries.resized and (own := scope.own.under(path)):
        scope.entries.adopt({}, sorted(scope.held_names(path).difference(own)), False)


def merge(scope: Scope, path: str, holder: PerRank, ids: list[str]) -> None:
    """Every rank reads what every holder has stored."""
    value = holder.value
    live = value.state_dict() if is_stateful(value) else value
    scope = replace(scope, strict=True)
    parts = {
        name: Rebuild(scope.held_by(replace(holder, id=name)), path, live, Rules(all_new=True))
        for name in ids
    }

    def load() -> None:
        assert holder.merge is not None
        merged = holder.merge({name: part.result() for name, part in parts.items()})
        if is_stateful(value):
            value.load_state_dict(merged)
        elif is_torch(value, "Tensor") and getattr(merged, "shape", None) == value.shape:
            value.detach().copy_(merged)
        elif isinstance(value, np.ndarray) and getattr(merged, "shape", None) == value.shape:
            value[...] = merged
        else:
            new = with_classes(merged, value, filled=scope.index.filled)
            put(scope, path, value, new, partial(setattr, holder, "value"))

    scope.entries.after_restore(load)
