"""Turns the components of a Python state into the core's entries."""

import collections
from collections.abc import Mapping, MutableMapping
from functools import partial
from typing import Any

from .. import _core
from .._errors import MisuseError
from .._placement import PerRank
from .._random import RNG
from .._torch.imported import is_torch
from .._torch.tensors import Mode, is_tensor
from .._tree.kinds import has_string_keys, is_optimizer, is_plain, is_stateful, items_of
from .._tree.names import ITSELF, KIND, join, kind_of
from .._tree.tagged import is_record
from .._tree.unflatten import like, refill, with_int_keys
from .._tree.values import decode, encode
from .contents import save_contents
from .index import State, Survey, unwrap
from .module import visit_module
from .objects import visit_object
from .optimizer import visit_optimizer
from .per_rank import visit_per_rank
from .rebuild import Rebuild, Rules
from .scheduler import is_scheduler, scheduler_in, visit_rates
from .scope import Scope, Setter

NO_STATE = 'a state is a dict of named components, such as {"model": model}'


def visit(scope: Scope, path: str, value: Any, assign: Setter | None) -> None:
    """`assign` puts a restored value in this one's place, where that can be done."""
    if is_tensor(value):
        scope.tensor(path, value)
    elif isinstance(value, RNG):
        if path:
            raise MisuseError(f"{path}: an RNG must be a component of its own")
        value._declare(scope.entries)
    elif isinstance(value, PerRank):
        visit_per_rank(scope.inside(value, path), path, value)
    elif is_torch(value, "nn", "Module"):
        visit_module(scope.inside(value, path), path, unwrap(value))
    elif is_optimizer(value):
        visit_optimizer(scope.inside(value, path), path, value)
    elif is_stateful(value):
        visit_object(scope.inside(value, path), path, value, value.state_dict())
        if scheduler := scheduler_in(value):
            visit_rates(scope, path, scheduler, is_wrapped=scheduler is not value)
    elif isinstance(value, collections.deque) or (
        is_record(value) and not isinstance(value, Mapping)
    ):
        visit_record(scope, path, value, assign)
    elif not is_plain(value, path):
        visit_container(scope, path, value, assign)
    elif path or not has_string_keys(value):
        visit_value(scope, path, value, assign)
    else:
        visit_dict_of_values(scope, value, assign)


def put(path: str, live: Any, new: Any, assign: Setter | None) -> None:
    """In place if it can, for those who refer to the live value."""
    if new is live or refill(live, new):
        return
    if assign:
        assign(new)
    elif not is_plain(new) or new != live:
        raise MisuseError(f"{path}: it cannot be restored in place; put it in a dict")


def visit_value(scope: Scope, path: str, value: Any, assign: Setter | None) -> None:
    def load(stored: Any) -> None:
        put(path, value, like(value, with_int_keys(value, decode(stored)), in_place=True), assign)

    scope.entries.value(scope.slot(path), encode(value, path or "it"), load)


def visit_record(scope: Scope, path: str, value: Any, assign: Setter | None) -> None:
    """A dataclass, a namespace or a deque, which may have gained or lost tensors."""
    if not scope.entries.restoring:
        return save_contents(scope, path, value)
    rebuild = Rebuild(scope, path, value, Rules())
    scope.entries.after_restore(lambda: put(path, value, rebuild.result(in_place=True), assign))


def visit_dict_of_values(scope: Scope, values: Any, assign: Setter | None) -> None:
    """Such a component comes back whole, whatever keys it has now."""
    names = []
    if scope.entries.restoring and isinstance(values, dict):
        stored = scope.stored_here
        names = [] if stored.tensors else stored.names
    if ITSELF in names:
        return visit_value(scope, "", values, assign)
    visit_container(scope, "", values, assign)
    known = {str(key) for key in values}
    for name in names:
        if name not in known:
            visit_value(scope, name, None, partial(values.__setitem__, name))


def visit_container(scope: Scope, path: str, container: Any, assign: Setter | None) -> None:
    scope = scope.inside(container, path)
    if kind := kind_of(container):
        scope.marker(join(path, KIND), kind)
    elif not has_string_keys(container):
        raise MisuseError(f"{path}: the keys of a dict that has tensors must be all str or all int")
    target = list(container) if isinstance(container, tuple) and assign else container
    mutable = isinstance(target, MutableMapping | list)
    for key, item in list(items_of(target)):
        visit(scope, join(path, key), item, partial(target.__setitem__, key) if mutable else None)
    if assign and target is not container:
        scope.entries.after_restore(lambda: assign(getattr(container, "_make", tuple)(target)))


def role_of(value: Any) -> str:
    if is_torch(value, "nn", "Module"):
        return "model"
    several = isinstance(value, Mapping | list | tuple) and len(value) > 0
    parts = (item for _, item in items_of(value)) if several else [value]
    return "scheduler" if all(map(is_scheduler, parts)) else ""


def core_state(state: State, watch: bool = False) -> _core.State:
    """The components are walked only when a save or restore needs them."""
    if not has_string_keys(state):
        raise MisuseError(NO_STATE)
    survey = Survey(state)

    def walk(name: str, entries: _core.Entries) -> None:
        assign = partial(state.__setitem__, name) if isinstance(state, MutableMapping) else None
        mode = Mode(watch, entries.casts, entries.strict)
        visit(Scope(entries, survey, mode, visit), "", state[name], assign)

    result = _core.State()
    for name, value in state.items():
        result.add(name, partial(walk, name), role_of(value))
    return result
