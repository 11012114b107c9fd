"""Nested containers as flat names, and back. docs/format.md describes the names."""

from collections.abc import Mapping, Sequence
from typing import Any

ITSELF = ".value"  # The name of a component that is no container.
KIND = ".kind"  # Marks a container of tensors that is not a dict with string keys.
HINTS = ".hints/"  # Starts the name of a value that no restore is obliged to take.
Keys = Mapping[str, Sequence[str]]  # The keys of some dicts, in order, by the path of each.


def join(path: str, key: object) -> str:
    return f"{path}/{key}" if path else str(key)


def hint_name(topic: str, path: str, holder: str) -> str:
    return f"{HINTS}{topic}/{path or ITSELF}" + (f"[{holder}]" if holder else "")


def kind_of(container: Any) -> str | None:
    if not isinstance(container, Mapping):
        return "list" if isinstance(container, list) else "tuple"
    return "int keys" if container and all(type(key) is int for key in container) else None


class Nested(dict[Any, Any]):
    """A dict in which `["a/b"]` finds `["a"]["b"]` too."""

    def __missing__(self, key: Any) -> Any:
        first, slash, rest = key.partition("/") if isinstance(key, str) else (key, "", "")
        if not slash or not isinstance(self.get(first), Nested):
            raise KeyError(key)
        return self[first][rest]


def split_name(name: str, whole_keys: Sequence[str]) -> tuple[str, str | None]:
    """The first key in a name, and the rest if there is any."""
    for key in whole_keys:
        if name == key or name.startswith(f"{key}/"):
            return key, name[len(key) + 1 :] if name != key else None
    first, slash, rest = name.partition("/")
    return first, rest if slash else None


def nest(
    flat: Mapping[str, Any],
    mapping: type[dict[Any, Any]] = dict,
    keys: Keys | None = None,
    path: str = "",
) -> Any:
    """`keys` has order and slashes. Without it, a name stays whole if a part of it is a name."""
    if flat.keys() == {ITSELF}:
        return flat[ITSELF]
    known = (keys or {}).get(path, ())
    whole_keys = sorted((key for key in known if "/" in key), key=len, reverse=True)
    items = {}
    groups: dict[str, dict[str, Any]] = {}
    for name, value in flat.items():
        first, rest = split_name(name, whole_keys)
        if rest is not None and first not in flat:
            groups.setdefault(first, {})[rest] = value
        elif rest != KIND:  # That would be another rank's, which has tensors in this place.
            items[name] = value
    items |= {key: nest(group, mapping, keys, join(path, key)) for key, group in groups.items()}
    kind = items.pop(KIND, None)
    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(items[key] for key in sorted(items, key=int))
    order = [key for key in known if key in items] + sorted(items, key=int if kind else None)
    return mapping((int(key) if kind else key, items[key]) for key in order)
