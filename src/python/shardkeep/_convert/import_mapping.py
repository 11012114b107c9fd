"""Takes from a checkpoint's tree the entries that `--map KEY=TARGET` names."""

from collections.abc import Mapping, Sequence

from .._errors import MisuseError
from .._tree.kinds import items_of


def take(tree: object, path: str) -> tuple[object, dict[object, object]]:
    """What is at the path, and the rest. A list becomes a dict, so its items keep their numbers."""
    rest = dict(items_of(tree)) if isinstance(tree, Mapping | list | tuple) else {}
    keys = {str(key): key for key in rest}
    if path in keys:
        return rest.pop(keys[path]), rest
    first, _, below = path.partition("/")
    if below and first in keys:
        taken, rest[keys[first]] = take(rest[keys[first]], below)
        if not rest[keys[first]]:
            del rest[keys[first]]
        return taken, rest
    start = path.removesuffix("*")
    matched = [name for name in keys if path.endswith("*") and name.startswith(start)]
    if not matched:
        some = ", ".join(list(keys)[:12]) + (", ..." if len(keys) > 12 else "")
        raise MisuseError(f"--map: there is no key {path!r}, only: {some or 'none'}")
    return {name.removeprefix(start): rest.pop(keys[name]) for name in matched}, rest


def split_off(tree: object, mapping: Sequence[str]) -> tuple[list[tuple[str, str, object]], object]:
    """Each key with its target and its value, and what is left of the tree."""
    chosen = []
    for rule in mapping:
        key, _, target = rule.rpartition("=")
        if not key:
            raise MisuseError(f"--map takes KEY=COMPONENT, and {rule!r} is not that")
        value, tree = take(tree, key)
        chosen.append((key, target, value))
    return chosen, tree
