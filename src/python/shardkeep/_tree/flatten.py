"""What an object's `state_dict` gives, as leaves with flat names, and back."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._errors import MismatchError, MisuseError
from .._torch import compound
from .._torch.tensors import is_tensor
from . import tagged
from .kinds import has_string_keys, is_object, is_plain, items_of
from .names import KIND, join, kind_of
from .values import Above, inside


def take_apart(value: Any) -> tuple[str, Any] | None:
    return compound.take_apart(value) if is_tensor(value) else tagged.take_apart(value)


@dataclass
class Leaves:
    """Each is a dense tensor, a plain value, or an object. The name of a whole component is ""."""

    by_name: dict[str, Any] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    keys: dict[str, list[str]] = field(default_factory=dict)  # Of each dict.
    compounds: dict[str, Any] = field(default_factory=dict)  # What was taken apart, by path.

    def add(self, path: str, value: Any, above: Above = ()) -> "Leaves":
        if is_object(value) or (is_plain(value, path) and (path or not has_string_keys(value))):
            self.by_name[path] = value
        elif isinstance(value, Mapping | list | tuple):
            if kind := kind_of(value):
                self.kinds[join(path, KIND)] = kind
            if isinstance(value, Mapping):
                self.keys[path] = [str(key) for key in value]
            above = inside(above, value, path)
            for key, item in items_of(value):
                name = join(path, key)
                if not name:
                    raise MisuseError("a key is empty")
                if name in self.by_name:
                    raise MisuseError(f"two entries have the name {name!r}")
                self.add(name, item, above)
        elif parts := take_apart(value):
            self.compounds[path] = value
            self.add(join(path, f".{parts[0]}"), parts[1], inside(above, value, path))
        else:
            self.by_name[path] = value
        return self

    def unusual_keys(self) -> dict[str, list[str]]:
        """Those that the flat names do not tell."""
        return {
            path: keys
            for path, keys in self.keys.items()
            if any("/" in key for key in keys)
            or keys != sorted(keys, key=int if join(path, KIND) in self.kinds else None)
        }


def assemble(
    tree: Any,
    meshes: Callable[[], Sequence[Any]] = tuple,
    live: Mapping[str, Any] | None = None,
    path: str = "",
) -> Any:
    """Makes what was taken apart again. `live` has what each replaces, by path.

    Without `live` nothing is being restored, and what cannot be made stays in its parts.
    """
    if not isinstance(tree, dict | list | tuple) or is_plain(tree):
        return tree
    items = {key: assemble(item, meshes, live, join(path, key)) for key, item in items_of(tree)}
    if not isinstance(tree, dict):
        return type(tree)(items.values())
    if len(items) == 1 and str(tag := next(iter(items))).startswith("."):
        makers = tagged.MAKERS
        if "torch" in sys.modules:
            makers = makers | compound.makers(meshes, (live or {}).get(path))
        if tag[1:] in makers:
            try:
                return makers[tag[1:]](items[tag])
            except MismatchError as error:
                if live is not None:
                    raise MismatchError(f"{path}: {error}") from error
    return type(tree)(items)
