"""The `step-N` folders of torchtitan's own manager, which lie beside the run."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from torch.distributed import checkpoint as dcp

from .. import MismatchError


def steps_in(folder: str) -> list[int]:
    """Of the folders that torchtitan takes for finished, in rising order."""
    return sorted(
        int(match[1])
        for one in Path(folder).glob("step-*")
        if (match := re.fullmatch(r"step-(0|[1-9]\d*)", one.name))
        and any((one / name).is_file() for name in (".metadata", "model.safetensors.index.json"))
    )


class Saved(NamedTuple):
    has_only_weights: bool
    data_ranks: int | None  # The loader's data-parallel degree.


def saved_in(path: str) -> Saved:
    """Collective."""
    if os.path.isdir(path) and not Path(path, ".metadata").is_file():  # It is for Hugging Face.
        return Saved(True, None)
    state: dict[str, Any] = {"train_state": {"step": None}, "dataloader": {"world_size": None}}
    dcp.load(state, checkpoint_id=path, planner=dcp.DefaultLoadPlanner(allow_partial_load=True))
    return Saved(state["train_state"]["step"] is None, state["dataloader"]["world_size"])


def only_weights_error(path: str) -> MismatchError:
    return MismatchError(
        f"{path} has only weights, as with last_save_model_only, so no job can resume from it: "
        "set checkpoint.load_step to an earlier step, or start from these weights with "
        "checkpoint.initial_load_path and a new checkpoint.folder"
    )


def newer_folder_error(folder: str, step: int, run_step: int) -> MismatchError:
    return MismatchError(
        f"{folder}/step-{step} is ahead of the run, which is at step {run_step}: set "
        f"checkpoint.load_step to {step} to go on from that folder, or move it away to go on from "
        "the run"
    )
