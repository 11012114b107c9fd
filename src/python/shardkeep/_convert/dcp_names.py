"""Where the entries of a DCP state lie in a version. docs/format.md describes the names."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

DcpPath = tuple[str | int, ...]  # DCP's way to an entry. A number is a place in a list.
LOOSE = ".dcp"  # The component of what is in no dict. Each component has a file of its own.
PICKLE = ".pickle"  # Ends the name of the bytes that DCP has pickled.


def escape(key: str | int) -> str | int:
    """A slash would part a name, and a leading dot marks one of ours."""
    if isinstance(key, int):
        return key
    text = key.replace("%", "%25").replace("/", "%2F")
    return "%2E" + text[1:] if text.startswith(".") else text or "%"


def stored_path(path: DcpPath) -> DcpPath:
    keys = tuple(map(escape, path))
    return keys if len(keys) > 1 else (LOOSE, *keys)


def dcp_path(stored: DcpPath) -> DcpPath:
    return tuple(
        key if isinstance(key, int) else "" if key == "%" else unquote(key)
        for key in stored
        if key not in (LOOSE, PICKLE)
    )


def tree_of(leaves: Mapping[DcpPath, object]) -> dict[Any, Any]:
    """Lists become dicts with int keys, since each rank has only some of their items."""
    tree: dict[Any, Any] = {}
    for (*above, last), leaf in leaves.items():
        node = tree
        for key in above:
            node = node.setdefault(key, {})
        node[last] = leaf
    return tree


def with_lists(node: object) -> object:
    """In DCP's paths a number is a place in a list, and a dict's keys are strings."""
    if type(node) is not dict:
        return node
    items = {key: with_lists(item) for key, item in node.items()}
    return (
        [items[i] for i in range(len(items))]
        if items and items.keys() == set(range(len(items)))
        else items
    )
