"""Writes a version as a `torch.save` file, a little at a time.

PyTorch first writes the archive with holes where the tensors' bytes belong. That is then copied,
with the bytes from the version.
"""

import bisect
import os
import re
import struct
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from . import _core
from ._errors import MisuseError, StorageError, UnsupportedError
from ._load import StoredTensor, flat_contents, without_hints
from ._nesting import nest
from ._optimizer_format import EXTRA, OTHER_STATE, fields_by_parameter, join_state
from ._options import S3
from ._tensors import empty
from ._values import decode, encode

CHUNK_BYTES = 8 << 20


def optimizer_dict(component: str, flat: dict[str, Any], by_name: bool) -> dict[str, Any]:
    """What `optimizer.state_dict()` gives, or `by_name` what DCP's `get_state_dict` does."""
    if other := [name for name in flat if name.startswith(f"{OTHER_STATE}/")]:
        raise UnsupportedError(
            f"{component}/{other[0]}: optimizer state that is sparse, nested or per rank cannot be "
            "exported; see --component"
        )
    summaries = {
        name.removeprefix("parameters/"): value
        for name, value in flat.items()
        if name.startswith("parameters/")
    }
    fields = fields_by_parameter(
        name for name, value in flat.items() if isinstance(value, torch.Tensor)
    )
    order = flat.get("order", [])
    # A tied parameter has its state under further names, which are not in the order.
    listed = {id(flat[whole]) for name in order for whole in fields.get(name, {}).values()}
    ordered = bool(order) and all(
        id(flat[whole]) in listed for one in fields.values() for whole in one.values()
    )
    if not ordered and not by_name:
        print(
            f"shardkeep: {component} is keyed by name, since its order is not stored",
            file=sys.stderr,
        )
    members = "params" if ordered or by_name else "param_names"
    groups: list[dict[str, Any]] = []
    while (options := flat.get(f"groups/{len(groups)}")) is not None:
        groups.append(
            {
                key: tuple(value) if key in ("betas", "etas", "step_sizes") else value
                for key, value in options.items()
                if key != "optimizer"
            }
        )
        groups[-1][members] = []
    state = {}
    for number, name in enumerate(order if ordered else summaries):
        key, summary = number if ordered and not by_name else name, summaries[name]
        groups[summary["group"]][members].append(key)
        if summary["state"] is not None:
            tensors = {field: flat[whole] for field, whole in fields.get(name, {}).items()}
            state[key] = join_state(encode(summary, name), tensors)
    extra = nest({name: value for name, value in flat.items() if name.startswith(EXTRA)})
    rest = extra.get(EXTRA, {})
    for number, tensors in rest.get("param_groups", {}).items():
        groups[int(number)].update(tensors)
    return {**rest, "state": state | rest.get("state", {}), "param_groups": groups}


def nest_with_optimizers(component: str, flat: dict[str, Any], by_name: bool = False) -> Any:
    flat, keys = without_hints(flat)
    if parts := [
        name for name in flat if re.search(r"(^|/)\.(?!(kind|value|state|extra)\b)\w+/", name)
    ]:
        raise UnsupportedError(
            f"{component}/{parts[0]}: an object that is stored in parts cannot be exported; see "
            "--component"
        )
    if "groups/0" in flat:
        return optimizer_dict(component, flat, by_name)
    for start in [name.removesuffix("groups/0") for name in flat if name.endswith("/groups/0")]:
        own = {
            name.removeprefix(start): flat.pop(name)
            for name in list(flat)
            if name.startswith(start)
        }
        flat[start[:-1]] = optimizer_dict(f"{component}/{start[:-1]}", own, by_name)
    return nest(flat, dict, keys)


def contents_of_file(flat: dict[str, dict[str, Any]], info: dict[str, Any], component: str) -> Any:
    tree = {name: nest_with_optimizers(name, entries) for name, entries in flat.items()}
    extra = info["extra"] if isinstance(info["extra"], dict) else {}
    if component or (
        tree.keys() == {"model"} and (extra.get("bare_weights") or "safetensors" in extra)
    ):
        return tree[component or "model"]
    return with_notes(tree, info)


def with_notes(tree: dict[str, Any], info: dict[str, Any]) -> dict[str, Any]:
    """The components, beside the step, the epoch and what an import has found there."""
    extra = info["extra"] if isinstance(info["extra"], dict) else {}
    beside = {"step": info["step"]} | ({} if info["epoch"] is None else {"epoch": info["epoch"]})
    return {key: decode(value) for key, value in extra.get("torch", {}).items()} | beside | tree


def tensors_in(tree: Any) -> Iterator[Any]:
    if isinstance(tree, torch.Tensor):
        yield tree
    elif isinstance(tree, Mapping | list | tuple):
        for item in tree.values() if isinstance(tree, Mapping) else tree:
            yield from tensors_in(item)


def holes_in(skeleton: Path, tree: Any) -> dict[str, Any]:
    """For each record of the archive that is a hole, its tensor."""
    with zipfile.ZipFile(skeleton) as archive:
        records = sorted(archive.infolist(), key=lambda record: record.header_offset)
    if refused := torch.serialization.get_unsafe_globals_in_checkpoint(skeleton):
        raise UnsupportedError(
            f"a plain torch.load would refuse a value ({min(refused)}); see --component"
        )
    twins = tensors_in(torch.load(skeleton, map_location="meta", weights_only=True))
    holes = {}
    for tensor, twin in zip(tensors_in(tree), twins, strict=True):
        if tensor.numel():
            start = twin.untyped_storage()._checkpoint_offset
            holes[
                records[
                    bisect.bisect(records, start, key=lambda record: record.header_offset) - 1
                ].filename
            ] = tensor
    return holes


def aligned(record: zipfile.ZipInfo, position: int) -> zipfile.ZipInfo:
    """A record whose bytes start at a multiple of 64, as `torch.load(mmap=True)` likes them."""
    header_bytes = (
        30 + len(record.filename.encode()) + 20 + 4
    )  # With the fields for zip64 and padding.
    padding = -(position + header_bytes) % 64
    copy = zipfile.ZipInfo(record.filename)
    copy.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
    return copy


def export_torch(
    address: str,
    target: str,
    component: str,
    force: bool,
    s3: S3,
    progress: Callable[[int, int], None],
) -> None:
    destination = Path(target).resolve()

    def require_free() -> None:
        if destination.exists() and not destination.is_file():
            raise MisuseError(f"{target}: it exists, and is not a file")
        if destination.exists() and not force:
            raise StorageError(f"{target}: it exists already; --force replaces it")

    require_free()
    contents = _core.Contents(address, {"s3": s3})
    numbers: dict[int, int] = {}

    def stand_in(number: int, stored: StoredTensor) -> Any:
        tensor = empty(stored.dtype, stored.shape, True)[0]  # Its pages are never touched.
        numbers[id(tensor)] = number
        return tensor

    flat = flat_contents(contents, [component] if component else None, stand_in)
    tree = contents_of_file(flat, contents.info(), component)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".shardkeep-", destination.parent) as folder:
        skeleton, whole = Path(folder, "archive"), Path(folder, "whole")
        with torch.serialization.skip_data():
            torch.save(tree, skeleton)
        holes = holes_in(skeleton, tree)
        total, chunk = skeleton.stat().st_size, memoryview(bytearray(CHUNK_BYTES))
        with zipfile.ZipFile(skeleton) as old, whole.open("wb") as file:
            with zipfile.ZipFile(file, "w") as new:
                for record in old.infolist():
                    tensor = holes.get(record.filename)
                    with new.open(aligned(record, file.tell()), "w", force_zip64=True) as out:
                        if tensor is None:
                            out.write(old.read(record) if record.file_size else b"")
                        elif id(tensor) not in numbers:  # An optimizer's step.
                            out.write(tensor.numpy().tobytes())
                        else:
                            for at in range(0, record.file_size, CHUNK_BYTES):
                                contents.read(
                                    numbers[id(tensor)], at, part := chunk[: record.file_size - at]
                                )
                                out.write(part)
                                progress(file.tell(), total)
            file.flush()
            os.fsync(file.fileno())
        require_free()
        whole.replace(destination)
