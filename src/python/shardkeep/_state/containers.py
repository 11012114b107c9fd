"""Dicts, lists, tuples and values outside any object.

A restore declares what the container has, since ranks may have different parts of one dict. Only a
list follows what is stored, and so takes the stored length, unless something in it is trained.
"""

import copy
from collections.abc import Mapping, MutableMapping
from functools import partial
from typing import Any

from .._errors import MismatchError, MisuseError
from .._placement import Shard
from .._tree.compare import is_same
from .._tree.flatten import classes_of, flatten, has_slashes, is_value, marker_of
from .._tree.kinds import has_string_keys, is_container, is_object, is_stateful, items_of
from .._tree.names import ITSELF, KIND, first_key, join
from .._tree.unflatten import refill, with_classes, with_int_keys
from .._tree.values import are_sorted, decode
from .contents import give_hints, save_leaves
from .rebuild import Rebuild, Rules
from .scope import Scope, Setter
from .trained import copy_compound, had_parameters, trained_in


def put(scope: Scope, path: str, live: object, new: object, assign: Setter) -> None:
    """In place if it can, for those who refer to the live value. Two names that the program starts
    with for one value stay so, unless they were saved apart.
    """
    filled = scope.index.filled
    if new is live or (id(live) in filled and is_same(new, live)):
        return
    if id(live) not in filled and (refill(live, new, filled) or copy_compound(live, new)):
        return
    if assign:
        assign(new)
    elif not is_value(new) or new != live:
        raise MisuseError(f"{path}: it cannot be restored in place; put it in a dict")


def restore_value(scope: Scope, path: str, live: object, assign: Setter) -> None:
    classes = scope.hint("classes", path) or {}
    if isinstance(live, dict):  # It is filled in place, and so keeps its class.
        classes = {topic: classes[topic] for topic in classes.keys() - {"ordered", "default"}}

    def load(stored: object) -> None:
        new = with_int_keys(decode(stored), live)
        if not differs_only_in_lists(live, new):
            raise MismatchError("stored as a value, and the state has tensors")
        put(scope, path, live, with_classes(new, live, classes, scope.index.filled), assign)

    scope.entries.value(scope.slot(path), None, load)


def restore_scalar(scope: Scope, path: str, live: object, assign: Setter) -> None:
    """A whole component that starts as None may have become a dict, which is stored by its keys."""
    if (
        live is None
        and scope.slot(path).name not in scope.stored_here
        and had_objects(scope, path, scope.shared.under(path))
    ):
        return None  # This rank has no stage now. If no rank has, that is `unexpected`.
    if path or live is not None or not assign or scope.hint("order", "") is None:
        return restore_value(scope, path, live, assign)
    made: dict[str, object] = {}
    restore_dict_of_values(scope, made, None)
    scope.entries.after_restore(lambda: assign(made) if made else None)  # All may be skipped.


def restore_as_stored(scope: Scope, path: str, live: object, assign: Setter) -> None:
    """For what may have gained or lost tensors."""
    rebuild = Rebuild(scope, path, live, Rules(is_plain=True, is_shared=True))
    filled = scope.index.filled
    scope.entries.after_restore(lambda: put(scope, path, live, rebuild.result(filled), assign))


def is_data(container: object) -> bool:
    """A restore can make neither an object nor a Shard, so a list with those keeps its length."""
    return not any(
        is_object(leaf) or isinstance(leaf, Shard) for leaf in flatten(container).leaves.values()
    )


def must_stay(scope: Scope, path: str, live: object) -> bool:
    """Whether it has something that is trained or skipped, which a restore must not drop."""
    flat = flatten(live, path)
    return bool(trained_in(flat)) or any(scope.slot(name).skipped for name in flat.leaves)


def differs_only_in_lists(live: Any, stored: Any) -> bool:
    """Whether the stored value fits, though `live` may have tensors. `...` is any value."""
    if is_value(live):
        return True
    if isinstance(live, list):
        return is_data(live) and (stored is ... or isinstance(stored, list))
    if not is_container(live):
        return False
    if stored is ...:
        return all(differs_only_in_lists(item, ...) for _, item in items_of(live))
    items = dict(items_of(stored)) if is_container(stored) else {}
    return items.keys() == dict(items_of(live)).keys() and all(
        differs_only_in_lists(item, items[key]) for key, item in items_of(live)
    )


def save_container(scope: Scope, path: str, container: object) -> None:
    def save(scope: Scope, name: str, leaf: object) -> None:
        if not is_container(leaf):
            return scope.save(scope, name, leaf)
        scope.value(name, leaf)
        is_usual = type(leaf) in (list, tuple, dict) and id(leaf) in flat.plain  # It saves a pass.
        if not is_usual and (classes := classes_of(leaf)):
            scope.give_hint("classes", name, classes)

    flat = flatten(container, path, scope.above, takes_apart=False)
    save_leaves(scope, flat, save)
    if flat.is_value and flat.containers and flat.leaves:  # An empty hint stands for sorted keys.
        scope.give_hint("order", "", [] if are_sorted(flat.leaves) else list(flat.leaves))
    for name, one in flat.containers:
        if isinstance(one, list) and any(map(is_object, one)):
            scope.give_hint("objects", name, True)
        if (isinstance(one, list) and is_data(one)) or (
            isinstance(one, Mapping) and has_slashes(one)
        ):
            give_hints(scope, name, one, flatten(one, name))


def restore_container(scope: Scope, path: str, live: Any, assign: Setter) -> None:
    """One that the state has in an earlier place too is restored as a copy, and then compared."""
    place = scope.entries.component, path
    _, first = scope.index.first_places.setdefault(id(live), (live, place))
    is_again = first != place and isinstance(live, dict | list)
    names = scope.stored_here.under(path) if is_again else ()
    if not any(scope.entries.will_load(scope.slot(name)) for name in names):
        return restore_into(scope, path, live, assign)
    holder = [copy.copy(live)]
    restore_into(scope, path, holder[0], partial(holder.__setitem__, 0))

    def keep_or_part() -> None:
        scope.index.filled[id(live)] = live
        put(scope, path, live, holder[0], assign)

    scope.entries.after_restore(keep_or_part)


def had_objects(scope: Scope, path: str, names: list[str]) -> bool:
    """Of a stored list. Older versions tell only of modules and optimizers."""
    has_hint = scope.hint("objects", path) or scope.shared.hints_below("versions", path)
    return bool(has_hint) or any(name.endswith("/groups/0") for name in names)


def restore_into(scope: Scope, path: str, live: Any, assign: Setter) -> None:
    stored, name, is_live_value = scope.stored_here, scope.slot(path).name, is_value(live)
    parts = [one for one in stored.under(path) if one != name] if name == (path or ITSELF) else []
    if scope.may_start and is_data(live) and scope.declare_newcomer(path):
        return None
    if is_live_value and not path and has_string_keys(live):
        return restore_dict_of_values(scope, live, assign)
    if is_live_value and (name in stored.values or not parts):
        return restore_value(scope, path, live, assign)
    if name in stored.values and not parts:
        value = ... if scope.holder else with_int_keys(decode(stored.values[name]), live)
        if differs_only_in_lists(live, value) and not must_stay(scope, path, live):
            return restore_value(scope, path, live, assign)
    elif isinstance(live, list) and scope.shared.values.get(join(path, KIND)) == "list":
        length = len({first_key(one, path) for one in parts} - {KIND})
        if (
            length
            and (is_live_value or length != len(live))
            and is_data(live)
            and not must_stay(scope, path, live)
            and not had_parameters(scope.hint("classes", path) or {})
            and not had_objects(scope, path, parts)
            and all(scope.entries.will_load(scope.slot(one)) for one in parts)
        ):
            return restore_as_stored(scope, path, live, assign)
    return restore_items(scope, path, live, assign)


def restore_items(scope: Scope, path: str, live: Any, assign: Setter) -> None:
    # Stages may have been saved as one.
    are_stages = not isinstance(live, Mapping) and all(map(is_stateful, live))
    if (marker := marker_of(live)) and not (are_stages and join(path, KIND) not in scope.shared):
        scope.marker(scope.entries.slot(join(path, KIND)), marker)
    target = list(live) if isinstance(live, tuple) and assign else live
    mutable = isinstance(target, MutableMapping | list)
    for key, item in list(items_of(target)):
        setter = partial(target.__setitem__, key) if mutable else None
        scope.restore(scope, join(path, key), item, setter)
    if assign and target is not live:
        scope.entries.after_restore(lambda: assign(getattr(live, "_make", tuple)(target)))


def restore_dict_of_values(scope: Scope, live: Any, assign: Setter) -> None:
    """Such a component comes back whole, whatever keys it has now."""
    stored = scope.stored_here
    names = stored.names if isinstance(live, dict) and not stored.tensors else []
    if ITSELF in names:
        return restore_value(scope, "", live, assign)
    restore_items(scope, "", live, assign)
    known = {str(key) for key in live}
    in_parts = known - stored.values.keys()
    for name in names:
        if name not in known and first_key(name, "") not in in_parts:
            restore_value(scope, name, None, partial(live.__setitem__, name))
    if names and (keys := scope.hint("order", "")) is not None:
        scope.entries.after_restore(partial(reorder, live, keys or names))


def reorder(live: dict[Any, Any], keys: list[str]) -> None:
    """Keys that were not stored come last."""
    places = {key: place for place, key in enumerate(keys)}
    for key in sorted(live, key=lambda key: places.get(str(key), len(places))):
        live[key] = live.pop(key)
