"""Gives converted weights their config and tokenizer, if they fit that config."""

from pathlib import Path

import torch
from safetensors import safe_open

from .. import MismatchError, UnsupportedError, _core
from .._convert.hub_fit import Reading
from .._convert.hub_model import Described, SavedForm, UncheckableError
from .._convert.weights import Weight, Weights, some
from .._messages import warn


def outlines_in(folder: Path) -> Weights:
    weights = {}
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                like = torch.empty(file.get_slice(name).get_shape(), device="meta")
                weights[name] = Weight(like, lambda *_: None)
    return weights


def require_fit(folder: Path, config: bytes, assets: str) -> None:
    try:
        described = Described(config)
        with described.as_uncheckable():
            form = SavedForm(described.models()[0])
    except (UncheckableError, UnsupportedError) as cause:
        return warn(f"the weights are not checked against their config: {cause}")
    weights = outlines_in(folder)
    readings = (Reading(form, is_saved, weights, "") for is_saved in (True, False))
    best = min(readings, key=lambda one: one.misfits)
    if best.misfits and not described.has_own_class:
        lists = {"missing": best.missing, "of another shape": best.misshapen, "extra": best.surplus}
        faults = "; ".join(f"{title}: {some(names)}" for title, names in lists.items() if names)
        raise MismatchError(f"the weights do not fit the config in {assets}; {faults}")
    return None


def add_model_files(folder: Path, address: str, assets: str) -> None:
    """`address` is the version that the weights in the folder are of."""
    options = {"force": True, "component": "model", "max_shard_bytes": 1, "config_from": assets}
    files, _ = _core.files_to_export(_core.Contents(address, {}), f"{folder}/", options)
    require_fit(folder, files["config.json"], assets)
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(contents)
