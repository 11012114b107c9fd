"""A model's weights alone, for Hugging Face through torchtitan's own adapter."""

import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import distributed as dist
from torchtitan.components.checkpointer import AsyncMode, CheckpointManager
from torchtitan.config import TORCH_DTYPE_MAP
from torchtitan.protocols.state_dict_adapter import BaseStateDictAdapter
from torchtitan.trainer import Trainer

from .. import MisuseError, UnsupportedError, load
from .._messages import warn
from ._model_files import add_model_files

Result = TypeVar("Result")


def has_config(adapter: BaseStateDictAdapter) -> bool:
    return bool(adapter.hf_assets_path) and Path(adapter.hf_assets_path, "config.json").is_file()


def require_adapter(adapter: BaseStateDictAdapter | None) -> None:
    if adapter is None:
        raise UnsupportedError("this model has no state_dict_adapter, and so no Hugging Face form")
    if not has_config(adapter):
        warn(
            f"{adapter.hf_assets_path} has no config.json, so from_pretrained will need one beside "
            "the exported weights"
        )


def in_dtype(weights: Mapping[str, Any], dtype: torch.dtype) -> dict[str, Any]:
    return {
        name: one.to(dtype) if isinstance(one, torch.Tensor) and one.is_floating_point() else one
        for name, one in weights.items()
    }


def on_first_rank(call: Callable[[], Result]) -> Result:
    """Collective. All ranks get its result or its error."""
    outcome: list[Any] = [None]
    if dist.get_rank() == 0:
        try:
            outcome = [call()]
        except Exception as error:
            outcome = [error]
    dist.broadcast_object_list(outcome)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]  # type: ignore[no-any-return]


def start_aside(folder: Path) -> Path:
    """torchtitan would take a name with `step-N` in it for a checkpoint."""
    aside = folder.with_name(f".{folder.name.replace('-', '_')}.partial")
    shutil.rmtree(aside, ignore_errors=True)
    aside.mkdir(parents=True)
    return aside


def publish(aside: Path, folder: Path, address: str, adapter: BaseStateDictAdapter | None) -> None:
    """With an adapter it is for Hugging Face, and gets the config and the tokenizer first."""
    try:
        if adapter and has_config(adapter):
            add_model_files(aside, address, adapter.hf_assets_path)
        shutil.rmtree(aside / "sharded", ignore_errors=True)  # The ranks' parts, merged by now.
        shutil.rmtree(folder, ignore_errors=True)
        aside.rename(folder)
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def write_last_step(
    manager: CheckpointManager, weights: Mapping[str, Any], run: str, folder: Path
) -> None:
    """Collective. In the form that torchtitan's manager is set to, and whole or not at all."""
    aside, to_hf = on_first_rank(lambda: start_aside(folder)), manager.last_save_in_hf
    manager.dcp_save(
        in_dtype(weights, manager.export_dtype), str(aside), AsyncMode.DISABLED, to_hf=to_hf
    )
    on_first_rank(lambda: publish(aside, folder, run, manager.sd_adapter if to_hf else None))


def export(
    config: Trainer.Config, address: str | os.PathLike[str], folder: str | os.PathLike[str]
) -> None:
    """Makes a new folder for `from_pretrained` of a version, in one process and with no GPU.

    `config` is the job's. It has the model's adapter, `hf_assets_path` and `export_dtype`.
    `address` is as for `shardkeep.Reader`. The process holds all the weights.
    """
    from huggingface_hub import save_torch_state_dict

    spec, target = config.model_spec, Path(folder)
    kind = spec.state_dict_adapter
    adapter: Any = kind and kind(spec.model, config.hf_assets_path)
    require_adapter(adapter)
    if target.exists():
        raise MisuseError(f"{target} exists already")
    stored = load(address, components=["model"])["model"]
    weights = adapter.to_hf(in_dtype(stored, TORCH_DTYPE_MAP[config.checkpoint.export_dtype]))
    aside = start_aside(target)
    # Experts come as views of one tensor, which would be taken for tied weights.
    save_torch_state_dict({name: one.clone() for name, one in weights.items()}, aside)
    publish(aside, target, os.fspath(address), adapter)
