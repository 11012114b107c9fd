"""Writes a version as a DCP folder, one tensor at a time."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.distributed import checkpoint as dcp

from .. import _core
from .._load import meta_tensor, read_tensor
from .._tree.kinds import leaves_of
from .dcp_names import PICKLE, dcp_path, tree_of, with_lists
from .export_tree import VersionTree
from .output import Output
from .streams import Progress


@dataclass
class Pickled:
    """Bytes that DCP has pickled before, and that go back unopened."""

    stand_in: torch.Tensor


def as_dcp_gave_it(tree: dict[str, object]) -> object:
    leaves = {
        dcp_path(path): Pickled(leaf) if path[-1] == PICKLE else leaf
        for path, leaf in leaves_of(tree)
    }
    return with_lists(tree_of(leaves))


class Planner(dcp.DefaultSavePlanner):  # type: ignore[misc]
    def __init__(self, fetch: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.fetch = fetch

    def resolve_data(self, item: dcp.WriteItem) -> torch.Tensor | io.BytesIO:
        found = self.state_dict[item.index.fqn]
        if isinstance(found, Pickled):
            return io.BytesIO(self.fetch(found.stand_in).numpy())
        if isinstance(found, torch.Tensor) and found.is_meta:
            return self.fetch(found)
        return super().resolve_data(item)


def write_dcp(contents: _core.Contents, component: str, output: Output, progress: Progress) -> None:
    version = VersionTree(contents, component, meta_tensor, by_name=True)
    done_bytes, total_bytes = 0, sum(stored.size_bytes for _, stored in version.sources.values())

    def fetch(stand_in: torch.Tensor) -> torch.Tensor:
        nonlocal done_bytes
        number, stored = version.sources[id(stand_in)]
        tensor = read_tensor(contents, number, stored, with_torch=True)
        done_bytes += stored.size_bytes
        progress(done_bytes, total_bytes)
        return tensor

    if version.provenance["adapter"] == "dcp":
        state = as_dcp_gave_it(version.components)
    else:
        state = version.components if component else version.with_notes()
    with output.staged() as path, warnings.catch_warnings(action="ignore"):
        # With one file, DCP would keep every tensor until the end.
        writer = dcp.FileSystemWriter(path, single_file_per_rank=False)
        try:
            dcp.save(state, storage_writer=writer, planner=Planner(fetch), no_dist=True)
        except dcp.CheckpointException as failure:
            raise failure.failures[0][0] from None
