"""Writes a version as a `torch.save` file, a little at a time.

PyTorch first writes the archive with holes where the tensors' bytes belong. That is then copied,
with the bytes from the version.
"""

import bisect
import os
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .. import _core
from .._errors import MisuseError, StorageError, UnsupportedError
from .._load import StoredTensor, flat_contents
from .._options import S3
from .._torch.tensors import empty
from .._tree.kinds import leaves_of
from .export_tree import contents_of_file

CHUNK_BYTES = 8 << 20


def tensors_in(tree: Any) -> list[Any]:
    return [leaf for _, leaf in leaves_of(tree) if isinstance(leaf, torch.Tensor)]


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
            after = bisect.bisect(records, start, key=lambda record: record.header_offset)
            holes[records[after - 1].filename] = tensor
    return holes


def aligned(record: zipfile.ZipInfo, position: int) -> zipfile.ZipInfo:
    """A record whose bytes start at a multiple of 64, as `torch.load(mmap=True)` likes them."""
    # With the fields for zip64 and padding.
    header_bytes = 30 + len(record.filename.encode()) + 20 + 4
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
        if destination.exists():
            shutil.copymode(destination, whole)
        whole.replace(destination)
