"""Reads a DCP folder as a tree, whose tensors are fetched when they are saved."""

import functools
import io
from pathlib import Path

import torch

from .._errors import DamagedError, first_line
from .dcp_names import tree_of, with_lists
from .streams import Streams


def read_dcp(folder: str, streams: Streams) -> object:
    import torch.distributed.checkpoint as dcp

    reader = dcp.FileSystemReader(folder)
    try:
        metadata = reader.read_metadata()
        reader.set_up_storage_reader(metadata, True)
        ends: dict[str, int] = {}
        for item in metadata.storage_data.values():
            ends[item.relative_path] = max(
                ends.get(item.relative_path, 0), item.offset + item.length
            )
    except Exception as error:
        raise DamagedError(
            f"{folder}: its .metadata is not DCP's, or is cut short ({first_line(error)})"
        ) from error
    for name, end in ends.items():
        if not (file := Path(folder, name)).exists() or file.stat().st_size < end:
            raise DamagedError(f"{file}: it is missing or cut short")

    def fetch(key: str, like: torch.Tensor | None) -> object:
        target = {key: None if like is None else torch.empty_like(like, device="cpu")}
        planner = dcp.DefaultLoadPlanner(flatten_state_dict=False, flatten_sharded_tensors=False)
        try:
            planner.set_up_planner(target, metadata)
            reader.read_data(planner.create_local_plan(), planner).wait()
        except Exception as error:
            raise DamagedError(f"{folder}: {key} cannot be read ({first_line(error)})") from error
        found = planner.state_dict[key]
        return found.getvalue() if isinstance(found, io.BytesIO) else found

    leaves = {}
    for key, facts in metadata.state_dict_metadata.items():
        like = (
            torch.empty(facts.size, dtype=facts.properties.dtype, device="meta")
            if hasattr(facts, "size")
            else None
        )
        leaves[tuple((metadata.planner_data or {}).get(key, (key,)))] = (
            streams.add(like, functools.partial(fetch, key, like))
            if like is not None and like.shape
            else fetch(key, like)
        )
    return with_lists(tree_of(leaves))
