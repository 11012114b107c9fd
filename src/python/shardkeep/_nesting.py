"""Nested containers as flat names, and back. docs/format.md describes the names."""

from collections.abc import Mapping
from typing import Any

ITSELF = ".value"  # The name of a component that is no container.
KIND = ".kind"  # Marks a container of tensors that is not a dict with string keys.


def join(path: str, key: object) -> str:
    return f"{path}/{key}" if path else str(key)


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


def nest(flat: Mapping[str, Any], mapping: type[dict[Any, Any]] = dict) -> Any:
    """A name stays whole where a part of it is another name."""
    if flat.keys() == {ITSELF}:
        return flat[ITSELF]
    result = mapping()
    groups: dict[str, dict[str, Any]] = {}
    for name, value in flat.items():
        first, slash, rest = name.partition("/")
        if slash and first not in flat:
            groups.setdefault(first, {})[rest] = value
        else:
            result[name] = value
    result.update((first, nest(group, mapping)) for first, group in groups.items())
    kind = result.pop(KIND, None)
    if kind is None:
        return result
    numbered = mapping(
        sorted(((int(key), value) for key, value in result.items()), key=lambda pair: pair[0])
    )
    return (
        numbered if kind == "int keys" else (list if kind == "list" else tuple)(numbered.values())
    )
