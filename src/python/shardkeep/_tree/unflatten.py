"""Leaves with flat names as a tree again, of the classes that the program has."""

import builtins
import collections
import copy
import enum
import pathlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .._errors import MismatchError
from .._torch import compound
from .._torch.imported import find_class, is_lazy, is_torch
from .._torch.types import Mesh, Tensor
from .compare import is_same
from .flatten import FACTORIES, Classes, is_value
from .kinds import KINDS, SCALARS, has_only_scalars, is_object, tag_of
from .names import ITSELF, KIND, join, paths_to
from .records import Fields, Member, fields_of, is_record, member_of, name_of, set_fields

SEQUENCES = (list, tuple, collections.deque)
Filled = dict[int, object] | None  # What a restore has changed in place so far, by `id`.


def unflatten(
    leaves: Mapping[str, Any],
    keys: Mapping[str, Sequence[str]] | None = None,
    path: str = "",
    make: Callable[[str, str, object], object] | None = None,
) -> Any:
    """The names are relative to `path`.

    `keys` has the order and the slashes of some dicts, by path. Without it, a name stays whole if a
    part of it is a name. `make` gets the path, the tag and the parts of what was taken apart.
    """
    if leaves.keys() == {ITSELF}:
        return leaves[ITSELF]
    known = (keys or {}).get(path, ())
    with_slashes = {key for key in known if "/" in key}
    items = {}
    groups: dict[str, dict[str, object]] = {}
    for name, leaf in leaves.items():
        key = name.partition("/")[0]
        if with_slashes:
            key = next((one for one in paths_to(name) if one in with_slashes), key)
        rest = name[len(key) + 1 :]
        if key != name and key not in leaves:
            groups.setdefault(key, {})[rest] = leaf
        elif rest != KIND:  # That would be another rank's, which has tensors in this place.
            items[name] = leaf
    items |= {key: unflatten(group, keys, join(path, key), make) for key, group in groups.items()}
    marker = items.pop(KIND, None)
    if marker in ("list", "tuple"):
        return (list if marker == "list" else tuple)(items[key] for key in sorted(items, key=int))
    if make and len(items) == 1 and (tag := min(items)).startswith(".") and not is_value(items):
        return make(path, tag[1:], items[tag])
    order = [key for key in known if key in items] + sorted(items, key=int if marker else None)
    return {int(key) if marker else key: items[key] for key in order}


def merged_keys(sources: Iterable[Mapping[str, Sequence[str]]]) -> dict[str, list[str]]:
    """The `keys` for `unflatten`, from those of several ranks."""
    keys: dict[str, list[str]] = {}
    for source in sources:
        for path, some in source.items():
            keys[path] = list(dict.fromkeys([*keys.get(path, ()), *some]))
    return keys


def put_together(
    tag: str, parts: Any, live: object = None, meshes: Callable[[], Sequence[Mesh]] = tuple
) -> object:
    """`live` is what the result replaces. With a tag that is not known, the parts stay."""
    if tag in KINDS:
        return KINDS[tag].join(parts)
    made = compound.put_together(tag, parts, live, meshes) if "torch" in sys.modules else None
    return {f".{tag}": parts} if made is None else made


def with_classes(new: Any, live: Any, hint: Classes | None = None, filled: Filled = None) -> Any:
    """Gives a restored tree the classes of the one that it replaces, or else those of the hint.

    With `filled`, records, deques and generators are changed, for those who refer to them. One that
    stands in two places, and was saved apart, is changed for the first and replaced in the second.
    """
    hint = hint or {}
    if is_torch(new, "Tensor") and not is_lazy(new):
        return as_trained(new, hint)
    if new is live or type(new) in SCALARS or is_object(new):
        return new
    if filled and id(live) in filled:
        return live if is_same(new := with_classes(new, live, hint), live) else new
    if live is None and "object" in hint:
        raise MismatchError(f"a {hint['object']} is stored in a place where the state has none")
    if isinstance(new, Member | enum.Enum) and isinstance(live, enum.Enum):
        return member_of(type(live), new if isinstance(new, Member) else name_of(new))
    if is_record(new) or (isinstance(new, Fields) and is_record(live)):
        return as_record(new, live, hint, filled)
    if isinstance(new, Member | Fields):
        raise MismatchError(
            f"the class {new.class_name} is not imported, and the state has nothing of it in that "
            "place"
        )
    if isinstance(new, dict):
        return as_dict(new, live if isinstance(live, dict) else {}, hint, filled)
    if isinstance(new, SEQUENCES):
        return as_sequence(new, live, hint, filled)
    if isinstance(new, set | frozenset):
        some = next(iter(live), None) if isinstance(live, set | frozenset) else None
        return type(new)(as_key(item, some) for item in new)
    if isinstance(new, pathlib.PurePath) and isinstance(live, pathlib.PurePath):
        return type(live)(new)
    kind = KINDS.get(tag_of(new) or "") if type(live) is type(new) else None
    if kind and kind.set_state and filled is not None:
        kind.set_state(live, kind.parts_of(new))
        return filled.setdefault(id(live), live)
    return live if is_lazy(new) and is_lazy(live) else new


def hint_at(hint: Classes, key: object) -> Classes | None:
    return hint.get("all") or hint.get("each", {}).get(str(key)) if hint else None


def as_trained(tensor: Tensor, hint: Classes) -> Tensor:
    if is_torch(tensor, "nn", "Parameter") or tensor.requires_grad:
        return tensor
    if "parameter" in hint:
        return sys.modules["torch"].nn.Parameter(tensor, hint["parameter"])
    return tensor.detach().requires_grad_() if hint.get("gradient") else tensor


def as_record(new: object, live: object, hint: Classes, filled: Filled) -> object:
    """A field that the program has gained since the save keeps its value."""
    target, old = new, {}
    if is_record(live):
        frozen = getattr(getattr(live, "__dataclass_params__", None), "frozen", False)
        old = fields_of(live)
        target = copy.copy(live) if frozen or filled is None else filled.setdefault(id(live), live)
    fields = {
        name: with_classes(item, old.get(name), hint_at(hint, name), filled)
        for name, item in (new if isinstance(new, Fields) else fields_of(new)).items()
    }
    return set_fields(target, fields)


def as_key(key: object, some: object) -> object:
    return with_classes(key, some) if isinstance(key, Member) else key


def as_dict(new: dict[Any, Any], live: dict[Any, Any], hint: Classes, filled: Filled) -> object:
    result: dict[Any, Any] = copy.copy(new if type(live) is dict else live)
    if type(live) is dict and hint.get("ordered"):
        result = collections.OrderedDict()
    elif type(live) is dict and (make := vars(builtins).get(hint.get("default", ""))) in FACTORIES:
        result = collections.defaultdict(make)
    result.clear()
    keys, some = {str(key): key for key in hint.get("keys", ())}, next(iter(live), None)
    for stored, item in new.items():
        key = as_key(keys.get(stored, stored), some)
        result[key] = with_classes(item, live.get(key), hint_at(hint, stored), filled)
    return result


def as_sequence(new: Any, live: Any, hint: Classes, filled: Filled) -> object:
    """Items of a longer or shorter sequence are taken to be of the class of the first."""
    old = list(live) if isinstance(live, SEQUENCES) else []
    is_as_long = len(old) == len(new)
    first = old[0] if old and (is_record(old[0]) or isinstance(old[0], enum.Enum)) else None
    items = list(new)
    for number, item in enumerate(() if has_only_scalars(new) else new):
        other = old[number] if is_as_long else first if isinstance(item, Member | Fields) else None
        items[number] = with_classes(
            item, other, hint_at(hint, number), filled if is_as_long else None
        )
    if isinstance(new, collections.deque):
        result = collections.deque(items, new.maxlen)
        return live if filled is not None and refill(live, result, filled) else result
    if is_torch(live, "Size"):
        return type(live)(items)
    named = find_class(hint.get("named", ""))
    fits = named and issubclass(named, tuple) and len(getattr(named, "_fields", ())) == len(items)
    make = getattr(named if fits else new, "_make", type(new))
    return (getattr(live, "_make", make) if is_as_long else make)(items)


def with_int_keys(new: Any, live: object) -> Any:
    """Undoes what DCP does to a dict whose keys are numbers, where the live one has such keys."""
    if isinstance(live, list) and isinstance(new, list) and len(live) == len(new):
        return list(map(with_int_keys, new, live))
    if not isinstance(live, dict) or not isinstance(new, dict):
        return new
    numbers = {key for key in new if isinstance(key, str) and key.removeprefix("-").isdigit()}
    if live and all(type(key) is int for key in live) and numbers == new.keys():
        new = {int(key): item for key, item in new.items()}
    for key, item in new.items():
        new[key] = with_int_keys(item, live.get(key))
    return new


def refill(live: Any, new: Any, filled: dict[int, object]) -> bool:
    """Whether `live` is a container of the same class, and now has the items of `new`."""
    if type(live) is not type(new) or getattr(live, "maxlen", 0) != getattr(new, "maxlen", 0):
        return False
    if not isinstance(live, dict | set | list | collections.deque):
        return False
    filled[id(live)] = live
    live.clear()
    (live.update if isinstance(live, dict | set) else live.extend)(new)
    return True
