"""Writes a version as a DCP folder, one tensor at a time."""

import io
import warnings
from dataclasses import dataclass

import torch
from torch.distributed import checkpoint as dcp

from .. import _core
from .._load import StoredTensor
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
    def __init__(self, sources: dict[int, StoredTensor], progress: Progress) -> None:
        super().__init__()
        self.sources, self.progress = sources, progress
        self.done_bytes, self.total_bytes = 0, sum(one.size_bytes for one in sources.values())

    def fetch(self, stand_in: torch.Tensor) -> torch.Tensor:
        tensor = self.sources[id(stand_in)].read()
        self.done_bytes += tensor.nbytes
        self.progress(self.done_bytes, self.total_bytes)
        return tensor

    def resolve_data(self, item: dcp.WriteItem) -> torch.Tensor | io.BytesIO:
        found = self.state_dict[item.index.fqn]
        if isinstance(found, Pickled):
            return io.BytesIO(self.fetch(found.stand_in).numpy())
        if isinstance(found, torch.Tensor) and found.is_meta:
            return self.fetch(found)
        return super().resolve_data(item)


def write_dcp(contents: _core.Contents, component: str, output: Output, progress: Progress) -> None:
    version = VersionTree(contents, component, StoredTensor.on_meta_device, by_name=True)
    planner = Planner(version.sources, progress)
    if version.provenance["adapter"] == "dcp":
        state = as_dcp_gave_it(version.components)
    else:
        state = version.components if component else version.with_notes()
    with output.staged() as path, warnings.catch_warnings(action="ignore"):
        # With one file, DCP would keep every tensor until the end.
        writer = dcp.FileSystemWriter(path, single_file_per_rank=False)
        try:
            dcp.save(state, storage_writer=writer, planner=planner, no_dist=True)
        except dcp.CheckpointException as failure:
            raise failure.failures[0][0] from None
