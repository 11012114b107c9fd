"""Reads a version whole, in one process and without MPI."""

import importlib.util
import os
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from . import _core
from ._errors import AbsentError, MismatchError
from ._messages import warn
from ._options import S3
from ._torch.tensors import empty
from ._torch.types import Tensor
from ._tree.names import HINTS, hint_name
from ._tree.unflatten import merged_keys, put_together, unflatten
from ._tree.values import decode


class StoredTensor(NamedTuple):
    contents: _core.Contents
    number: int
    component: str
    name: str
    holder: str
    dtype: str
    shape: list[int]
    is_json: bool
    size_bytes: int
    place: str  # Tied tensors have the same.

    def read(self, with_torch: bool = True) -> Tensor:
        tensor, memory = empty(self.dtype, self.shape, with_torch)
        if self.size_bytes:
            self.contents.read(self.number, 0, memory)
        return tensor

    def on_meta_device(self) -> Tensor:
        import torch

        return torch.empty(self.shape, dtype=getattr(torch, self.dtype), device="meta")


def stored_tensors(contents: _core.Contents) -> list[StoredTensor]:
    return [StoredTensor(contents, i, *fields) for i, fields in enumerate(contents.tensors())]


def flat_contents(
    contents: _core.Contents,
    components: Collection[str] | None,
    make: Callable[[StoredTensor], Any],
) -> dict[str, dict[str, Any]]:
    """By component and name. `make` gives a tensor, and per-rank state is a dict by holder."""
    stored = stored_tensors(contents)
    values = contents.values()
    present = values.keys() | {tensor.component for tensor in stored}
    if lacking := set(components or ()) - present:
        raise AbsentError(
            f"there is no component {min(lacking)!r}, only: {', '.join(sorted(present))}"
        )
    flat = {
        component: {name: decode(value) for name, value in values.get(component, {}).items()}
        for component in sorted(present if components is None else components)
    }
    made: dict[object, Any] = {}
    for tensor in stored:
        if tensor.component not in flat or tensor.name.startswith(HINTS):
            continue
        place = tensor.place if tensor.size_bytes else tensor.number
        if tensor.is_json:
            text = bytearray(tensor.size_bytes)
            contents.read(tensor.number, 0, text)
            made[place] = decode(_core.parse_stored(text.decode()))
        elif place not in made:
            made[place] = make(tensor)
        if tensor.holder:
            flat[tensor.component].setdefault(tensor.name, {})[tensor.holder] = made[place]
        else:
            flat[tensor.component][tensor.name] = made[place]
    return flat


def without_hints(flat: dict[str, Any]) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """One component's entries, and the keys of its dicts where the names do not tell them."""
    keys = merged_keys(hint for name, hint in flat.items() if name.startswith(f"{HINTS}keys/"))
    if order := flat.get(hint_name("order", "", "")):
        keys[""] = order
    return {name: item for name, item in flat.items() if not name.startswith(HINTS)}, keys


def whole_if_possible(_: str, tag: str, parts: object) -> object:
    try:
        return put_together(tag, parts)
    except MismatchError:
        return {f".{tag}": parts}


def wants_torch(numpy: bool) -> bool:
    return not numpy and importlib.util.find_spec("torch") is not None


def warn_of_drift(contents: _core.Contents, components: Collection[str] | None) -> None:
    if drifted := [name for one in components or [""] for name in contents.drifted(one)]:
        warn(
            f"replicas had drifted apart, and these are the lowest rank's: {', '.join(drifted[:8])}"
        )


def load(
    address: str | os.PathLike[str],
    *,
    components: Collection[str] | None = None,
    numpy: bool = False,
    meta: bool = False,
    s3: S3 | None = None,
) -> dict[str, Any]:
    """Needs no MPI. A version's components, with every tensor whole and checked.

    `address` is as for `Reader`. `components` chooses some; by default all are read.
    Tensors are PyTorch's, unless `numpy` is set or PyTorch is not installed. With `meta` they are
    on PyTorch's meta device, with their shapes and dtypes, and their bytes are not read.
    """
    contents = _core.Contents(os.fspath(address), {"s3": s3})
    with_torch = wants_torch(numpy)
    read = StoredTensor.on_meta_device if meta else lambda stored: stored.read(with_torch)
    chosen = [components] if isinstance(components, str) else components
    # What is per rank comes as a dict by holder, and so stays in its parts.
    own = () if meta else (fields for fields in contents.tensors() if fields[2])
    in_parts = {component for component, name, *_ in own if not name.startswith(HINTS)}
    if not meta:
        warn_of_drift(contents, chosen)
    loaded = {}
    for name, flat in flat_contents(contents, chosen, read).items():
        entries, keys = without_hints(flat)
        stays_in_parts = name in in_parts or meta or not with_torch
        loaded[name] = unflatten(entries, keys, make=None if stays_in_parts else whole_if_possible)
    return loaded
