"""The flat names of what is nested. docs/format.md describes them."""

from collections.abc import Container, Iterable, Iterator

ITSELF = ".value"  # The name of a component that is no container.
KIND = ".kind"  # Marks a container of tensors that is not a dict with string keys.
HINTS = ".hints/"  # Starts the name of a value that no restore is obliged to take.


def join(path: str, key: object) -> str:
    return f"{path}/{key}" if path else str(key)


def hint_name(topic: str, path: str, holder: str) -> str:
    return f"{HINTS}{topic}/{path or ITSELF}" + (f"[{holder}]" if holder else "")


def is_marker(name: str) -> bool:
    return name.rpartition("/")[2] == KIND


def first_key(name: str, path: str) -> str:
    """The key in the container at `path` that leads to this name."""
    return name.removeprefix(join(path, "")).partition("/")[0]


def paths_to(name: str) -> Iterator[str]:
    """The name itself, each path above it, and at last ""."""
    yield name
    while name:
        yield (name := name.rpartition("/")[0])


def paths_above(names: Iterable[str]) -> set[str]:
    """The names themselves too."""
    return {path for name in names for path in paths_to(name)}


def is_within(name: str, paths: Container[str]) -> bool:
    return any(path in paths for path in paths_to(name))
