"""Turns the components of a Python state into the core's entries, each thing by its kind."""

import collections
from collections.abc import Callable, Mapping, MutableMapping
from functools import cache, partial
from typing import Any, NamedTuple

from .. import _core
from .._errors import MisuseError
from .._placement import Dealt, PerRank
from .._random import RNG, current_streams, load_streams, reseed
from .._torch import compound
from .._torch.imported import is_torch
from .._torch.tensors import is_structs, is_tensor
from .._tree.flatten import flatten
from .._tree.kinds import SCALARS, has_string_keys, is_container, is_stateful
from .._tree.names import is_within
from .._tree.records import is_record
from .arrays import declare_fields, restore_array, restore_dealt
from .containers import restore_as_stored, restore_container, restore_scalar, save_container
from .contents import save_contents
from .converted import restore_tensor
from .index import State, StateIndex
from .module import restore_module, save_module
from .objects import restore_object, save_object
from .optimizer import is_optimizer, restore_optimizer, save_optimizer
from .per_rank import restore_per_rank, save_per_rank
from .replaced_options import note_replaced_options
from .scheduler import is_scheduler, restore_scheduler, save_scheduler, scheduler_in
from .scope import Scope, Setter

NO_STATE = 'a state is a dict of named components, such as {"model": model}'


class Kind(NamedTuple):
    matches: Callable[[Any], object]
    save: Callable[[Scope, str, Any], None]
    restore: Callable[[Scope, str, Any, Setter], None]


def itself(
    matches: Callable[[Any], object],
    save: Callable[[Scope, str, Any], None],
    restore: Callable[[Scope, str, Any], None],
) -> Kind:
    """A kind that loads itself, and is never replaced. What it holds may lead back to it."""
    return Kind(
        matches,
        lambda scope, path, value: save(scope.inside(value, path), path, value),
        lambda scope, path, value, _: restore(scope.inside(value, path), path, value),
    )


def declare_streams(scope: Scope, path: str, rng: RNG) -> None:
    if path:
        raise MisuseError(f"{path}: an RNG must be a component of its own")

    def declare(entries: _core.Entries, devices: list[int]) -> None:
        load, seed = partial(load_streams, devices=devices), partial(reseed, devices=devices)
        entries.random_streams(rng.id, current_streams(devices), load, seed)

    scope.entries.after_walk(declare)


def is_module(value: object) -> bool:
    return is_torch(value, "nn", "Module")


def has_parts(value: object) -> bool:
    """Whether it is a compound tensor, a deque, a dataclass or a namespace."""
    if is_tensor(value):
        return compound.take_apart(value) is not None
    return isinstance(value, collections.deque) or (
        is_record(value) and not isinstance(value, Mapping)
    )


def restore_parts(scope: Scope, path: str, value: object, assign: Setter) -> None:
    restore_tensor(scope, path, value, partial(restore_as_stored, scope, path, value, assign))


VALUE = Kind(lambda value: type(value) in SCALARS, Scope.value, restore_scalar)
# The first that matches counts. What none matches is a value too.
KINDS = (
    VALUE,
    Kind(
        lambda value: is_tensor(value) and not has_parts(value),
        Scope.tensor,
        lambda scope, path, value, assign: restore_tensor(
            scope, path, value, partial(restore_array, scope, path, value, assign)
        ),
    ),
    Kind(is_structs, declare_fields, restore_array),
    itself(lambda value: isinstance(value, Dealt), declare_fields, restore_dealt),
    itself(lambda value: isinstance(value, RNG), declare_streams, declare_streams),
    itself(lambda value: isinstance(value, PerRank), save_per_rank, restore_per_rank),
    itself(is_module, save_module, restore_module),
    itself(is_optimizer, save_optimizer, restore_optimizer),
    itself(lambda one: is_stateful(one) and scheduler_in(one), save_scheduler, restore_scheduler),
    itself(is_stateful, save_object, restore_object),
    Kind(has_parts, save_contents, restore_parts),
    Kind(is_container, save_container, restore_container),
)


def kind_of(value: object) -> Kind:
    for kind in KINDS:
        if kind.matches(value):
            return kind
    return VALUE


def save(scope: Scope, path: str, value: object) -> None:
    kind_of(value).save(scope, path, value)


def restore(scope: Scope, path: str, value: object, assign: Setter) -> None:
    kind_of(value).restore(scope, path, value, assign)


def role_of(value: object) -> str:
    if is_module(value):
        return "model"
    return "scheduler" if is_scheduler(value) else "optimizer" if is_optimizer(value) else ""


def is_group(value: object) -> bool:
    """Whether it may hold things of several roles."""
    if isinstance(value, PerRank):
        return True
    return not is_tensor(value) and kind_of(value).save in (save_container, save_contents)


def restore_roles(scope: Scope, path: str, group: object) -> set[str]:
    """Restores the objects in a group that a warm start takes, and returns their paths."""
    taken, flat = set(), flatten(group, path, scope.above)
    for name, leaf in () if flat.is_value else flat.leaves.items():
        if scope.entries.takes(role_of(leaf.value if isinstance(leaf, PerRank) else leaf)):
            restore(scope, name, leaf, None)
            taken.add(name)
        elif isinstance(leaf, PerRank):
            taken |= restore_roles(scope.inside(leaf, name).held_by(leaf), name, leaf.value)
    return taken


def restore_in_role(scope: Scope, path: str, value: object, assign: Setter) -> None:
    """A component that is named for a role is all of that role, but for the objects of another."""
    role = role_of(value)
    if path and role and not scope.entries.takes(role):
        scope.skip({*scope.shared.under(path), *scope.held_names(path)})
    else:
        restore(scope, path, value, assign)


def skip_stored_optimizers(scope: Scope) -> None:
    """Those that stood in a group, and that the state no longer has there."""
    values = scope.shared.values
    paths = {name.removesuffix("/groups/0") for name in values if name.endswith("/groups/0")}
    if paths := {path for path in paths if f"{path}/order" in values}:
        scope.skip(name for name in scope.entries.unclaimed() if is_within(name, paths))


def walk(state: State, name: str, scope: Scope) -> None:
    entries, value = scope.entries, state[name]
    if not entries.restoring:
        save(scope, "", value)
    elif entries.takes(name) or not is_group(value):
        assign = partial(state.__setitem__, name) if isinstance(state, MutableMapping) else None
        restore(scope, "", value, assign)
        if not entries.takes("optimizer") and is_group(value):
            skip_stored_optimizers(scope)
    else:
        taken = restore_roles(scope, "", value)
        rest = {*entries.unclaimed(), *scope.held_names("")}
        scope.skip(one for one in rest if not is_within(one, taken))


def core_state(state: State, watch: bool = False) -> _core.State:
    """The components are walked only when a save or restore needs them."""
    if not has_string_keys(state):
        raise MisuseError(NO_STATE)
    index_now = cache(partial(StateIndex, state))

    def start(name: str, entries: _core.Entries) -> None:
        index = index_now()
        inner = restore if entries.takes("") else restore_in_role
        scope = Scope(entries, index, save, inner, watch, entries.casts, entries.strict)
        walk(state, name, scope)
        if entries.restoring:
            note_replaced_options(scope, state[name])
            entries.after_restore(index_now.cache_clear)  # A later walk must see what was loaded.

    result = _core.State()
    for name, value in state.items():
        # Every warm start walks a model, and a group then takes of itself what it should.
        result.add(name, partial(start, name), "model" if is_group(value) else role_of(value))
    return result
