"""Writes a version as a DCP folder, one tensor at a time."""

import io
import shutil
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.distributed import checkpoint as dcp

from .. import _core
from .._errors import MisuseError, StorageError
from .._load import StoredTensor, flat_contents, meta_tensor, read_tensor
from .._options import S3
from .._tree.kinds import leaves_of
from .dcp_names import PICKLE, dcp_path, tree_of, with_lists
from .export_tree import nest_with_optimizers, with_notes


@dataclass
class Pickled:
    """Bytes that DCP has pickled before, and that go back unopened."""

    stand_in: Any


def as_dcp_gave_it(tree: dict[str, Any]) -> Any:
    leaves = {
        dcp_path(path): Pickled(leaf) if path[-1] == PICKLE else leaf
        for path, leaf in leaves_of(tree)
    }
    return with_lists(tree_of(leaves))


class Planner(dcp.DefaultSavePlanner):  # type: ignore[misc]
    def __init__(self, fetch: Callable[[Any], Any]) -> None:
        super().__init__()
        self.fetch = fetch

    def resolve_data(self, item: Any) -> Any:
        found = self.state_dict[item.index.fqn]
        if isinstance(found, Pickled):
            return io.BytesIO(self.fetch(found.stand_in).numpy())
        if isinstance(found, torch.Tensor) and found.is_meta:
            return self.fetch(found)
        return super().resolve_data(item)


def export_dcp(
    address: str,
    target: str,
    component: str,
    force: bool,
    s3: S3,
    progress: Callable[[int, int], None],
) -> None:
    destination = Path(target).resolve()

    def require_free() -> None:
        if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
            return
        if not force:
            raise StorageError(f"{target}: it exists already; --force replaces it")
        if not (destination / ".metadata").is_file() or not all(
            one.name == ".metadata" or one.suffix == ".distcp" for one in destination.iterdir()
        ):
            raise MisuseError(f"{target}: it holds more than a DCP checkpoint, and is not replaced")

    require_free()
    contents = _core.Contents(address, {"s3": s3})
    sources: dict[int, tuple[int, StoredTensor]] = {}
    done_bytes = 0

    def stand_in(number: int, stored: StoredTensor) -> Any:
        tensor = meta_tensor(stored)
        sources[id(tensor)] = number, stored
        return tensor

    def fetch(like: Any) -> Any:
        nonlocal done_bytes
        number, stored = sources[id(like)]
        tensor = read_tensor(contents, number, stored, with_torch=True)
        done_bytes += stored.size_bytes
        progress(done_bytes, total_bytes)
        return tensor

    flat = flat_contents(contents, [component] if component else None, stand_in)
    total_bytes = sum(stored.size_bytes for _, stored in sources.values())
    tree = {
        name: nest_with_optimizers(name, entries, by_name=True) for name, entries in flat.items()
    }
    if contents.info()["provenance"]["adapter"] == "dcp":
        state = as_dcp_gave_it(tree)
    else:
        state = tree if component else with_notes(tree, contents.info())
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".shardkeep-", destination.parent) as folder:
        # With one file, DCP would keep every tensor until the end.
        writer = dcp.FileSystemWriter(Path(folder, "new"), single_file_per_rank=False)
        try:
            with warnings.catch_warnings(action="ignore"):
                dcp.save(state, storage_writer=writer, planner=Planner(fetch), no_dist=True)
        except dcp.CheckpointException as failure:
            raise failure.failures[0][0] from None
        require_free()
        if destination.exists():
            for old in (*destination.iterdir(), destination):
                if (new := Path(folder, "new", old.relative_to(destination))).exists():
                    shutil.copymode(old, new)
            destination.rename(Path(folder, "old"))
        Path(folder, "new").rename(destination)
