"""Writes a version as a `torch.save` file, a little at a time.

PyTorch first writes the archive with holes where the tensors' bytes belong. That is then copied,
with the bytes from the version.
"""

import bisect
import os
import struct
import zipfile
from pathlib import Path

import torch

from .. import _core
from .._errors import UnsupportedError
from .._load import StoredTensor
from .._torch.private import offset_in_file
from .._torch.tensors import empty
from .._tree.kinds import leaves_of
from .export_tree import VersionTree
from .output import Output
from .streams import Progress

CHUNK_BYTES = 8 << 20


def tensors_in(tree: object) -> list[torch.Tensor]:
    return [leaf for _, leaf in leaves_of(tree) if isinstance(leaf, torch.Tensor)]


def holes_in(skeleton: Path, tree: object) -> dict[str, torch.Tensor]:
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
            start = offset_in_file(twin)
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


def untouched_tensor(stored: StoredTensor) -> torch.Tensor:
    """It takes no memory, since its pages are never touched."""
    return empty(stored.dtype, stored.shape, True)[0]


def write_torch(
    contents: _core.Contents, component: str, output: Output, progress: Progress
) -> None:
    version = VersionTree(contents, component, untouched_tensor, by_name=False)
    is_bare = version.provenance["bare_weights"] and version.components.keys() == {"model"}
    tree = (
        version.components[component or "model"] if component or is_bare else version.with_notes()
    )
    with output.staged() as whole:
        skeleton = whole.with_name("archive")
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
                        elif id(tensor) not in version.sources:  # An optimizer's step.
                            out.write(tensor.numpy().tobytes())
                        else:
                            number = version.sources[id(tensor)].number
                            for at in range(0, record.file_size, CHUNK_BYTES):
                                contents.read(number, at, part := chunk[: record.file_size - at])
                                out.write(part)
                                progress(file.tell(), total)
            file.flush()
            os.fsync(file.fileno())
