"""Finds the weights of an adapter's base model that are not those of the folder it came from."""

import json
from pathlib import Path

import torch

from .._errors import UnsupportedError
from .hub_fit import Reading
from .hub_model import Conversion, Described, SavedForm, UncheckableError, library
from .weights import Weight, Weights


def read_tensor(path: str, name: str) -> torch.Tensor:
    with library("safetensors").safe_open(path, "pt") as file:
        return torch.as_tensor(file.get_tensor(name))


def outlines_in(folder: Path) -> Weights:
    """Each has its file for a place."""
    weights, paths = {}, {folder / "model.safetensors"}
    try:
        if not all(path.exists() for path in paths):
            index = json.loads((folder / "model.safetensors.index.json").read_bytes())
            paths = {folder / name for name in index["weight_map"].values()}
        for path in paths:
            with library("safetensors").safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118
                    like = torch.empty(file.get_slice(name).get_shape(), device="meta")
                    weights[name] = Weight(like, lambda *_: None, str(path))
    except Exception:
        raise UncheckableError(f"{folder} has no safetensors that can be read") from None
    return weights


def is_loaded_from(ours: torch.Tensor, theirs: torch.Tensor, dtype: torch.dtype | None) -> bool:
    """It may have been loaded in the config's `dtype`, and cast afterwards."""
    dtypes = (ours.dtype, dtype or ours.dtype)
    return any(torch.equal(ours, theirs.to(one).to(ours.dtype)) for one in dtypes)


def changed_since_load(weights: Weights, config: str, folder: str) -> list[str]:
    """`weights` have the names of the base model's `state_dict`. Those that it lacks count too."""
    if not config or not folder:
        raise UncheckableError("the base model did not come from a folder")
    theirs, described = outlines_in(Path(folder)), Described(config.encode())
    if described.is_quantised or described.has_own_class:
        raise UncheckableError("the base model is quantised, or not one of transformers")
    try:
        form = SavedForm(described.models()[0])
    except UnsupportedError as error:
        raise UncheckableError(str(error)) from None
    readings = (Reading(form, is_saved, theirs, "") for is_saved in (True, False))
    reading = max(readings, key=lambda one: len(one.found))
    start = f"{form.model.base_model_prefix}."
    found = {name.removeprefix(start): name for name in theirs} | reading.found
    for names in reading.ties:
        if there := [name for name in names if name in found]:
            found = dict.fromkeys(names, found[there[0]]) | found
    conversions = form.conversions() if reading.is_saved else []
    joined = {name for one in conversions for name in one.inputs}
    alone = [Conversion([name], [reading.spelt(name)]) for name in form.live if name not in joined]
    changed = []
    for inputs, outputs in alone + conversions:
        if not all(name in weights for name in inputs) or all(map(form.is_optional, inputs)):
            continue
        ours = {name: weights[name].whole() for name in inputs}
        ours = form.convert(ours) if inputs[0] in joined else {outputs[0]: ours[inputs[0]]}
        if not all(
            name in found
            and is_loaded_from(
                one, read_tensor(theirs[found[name]].place, found[name]), described.config.dtype
            )
            for name, one in ours.items()
        ):
            changed += inputs
    return changed
