"""Per-rank state, and merging it when the ranks change."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._errors import MisuseError
from .._placement import PerRank
from .._torch.imported import is_torch
from .._tree.kinds import is_plain, is_stateful
from .._tree.names import ITSELF, join
from .._tree.unflatten import like, refill
from .rebuild import Rebuild, Rules
from .scope import Scope


def visit_per_rank(scope: Scope, path: str, holder: PerRank) -> None:
    if holder.on_resize not in ("refuse", "keep"):
        raise MisuseError(f"{path}: on_resize is 'refuse' or 'keep'")
    scope = scope.held_by(holder)
    if holder.merge and scope.entries.restoring:
        ids = sorted(scope.entries.holders(path), key=lambda name: (len(name), name))
        if ids and (scope.entries.resized or not scope.own.under(path)):
            return merge(scope, path, holder, ids)
    if scope.entries.restoring and has_other_length(scope, path, holder.value):
        rebuild = Rebuild(scope, path, holder.value, Rules())
        return scope.entries.after_restore(lambda: put(holder, rebuild.result(in_place=True)))
    scope.visit(scope, path, holder.value, partial(setattr, holder, "value"))


def has_other_length(scope: Scope, path: str, value: Any) -> bool:
    """A rank's own list of tensors may have grown or shrunk."""
    if not isinstance(value, list) or not (names := scope.own.under(path)):
        return False
    if names == [path or ITSELF]:
        return not is_plain(value)
    items = {name.removeprefix(join(path, "")).partition("/")[0] for name in names}
    return is_plain(value) or len(items) != len(value)


def put(holder: PerRank, new: Any) -> None:
    if new is not holder.value and not refill(holder.value, new):
        holder.value = new


def merge(scope: Scope, path: str, holder: PerRank, ids: list[str]) -> None:
    """Every rank reads what every holder has stored."""
    value = holder.value
    live = value.state_dict() if is_stateful(value) else value
    scope = scope.with_mode(strict=True)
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
            put(holder, like(value, merged, in_place=True))

    scope.entries.after_restore(load)
