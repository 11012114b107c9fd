"""The exports of safetensors that check, rename or cast the weights. The core writes the files."""

import json
import re
from typing import Any

import torch

from .. import _core
from .._errors import MismatchError, MisuseError, UnsupportedError
from .._load import stored_tensors
from .._messages import say
from .._torch.types import Module
from .._tree.names import HINTS
from .._tree.values import decode
from .adapter_fit import fit_to_adapter
from .export_tree import loose_weights
from .hub_fit import fit_to_model
from .hub_model import UncheckableError
from .noted_files import exported_part, files_of_part, warn_of_few_tokens
from .streams import Progress
from .weights import Weight, Weights, renamed


def weights_of(contents: _core.Contents, component: str) -> Weights:
    everything = [one for one in stored_tensors(contents) if not one.name.startswith(HINTS)]
    tensors = {one.name: one for one in everything if one.component == component}
    if not tensors and component == "model":
        tensors = loose_weights(contents)
    if not tensors:
        others = ", ".join(sorted({one.component for one in everything}))
        raise MisuseError(f"there are no weights in a component {component!r}, only in: {others}")
    if per_rank := [name for name, one in tensors.items() if one.holder]:
        raise UnsupportedError(f"{per_rank[0]}: safetensors has no place for per-rank state")
    if any(not name.startswith(HINTS) for name in contents.values().get(component, ())):
        say(f"warning: the values of {component} are left out: safetensors holds only tensors")
    return {name: Weight.stored(one) for name, one in tensors.items()}


def with_rules(weights: Weights, rules: list[str]) -> Weights:
    pairs = []
    for rule in rules:
        old, is_pair, new = rule.partition("=")
        if not is_pair:
            raise MisuseError(f"--rename takes STORED=NEW, and {rule!r} is not that")
        pairs.append((old, new))
        if _core.renamed(pairs[-1:], list(weights)) == list(weights):
            raise MisuseError(f"--rename {rule} changes no name, such as {next(iter(weights))}")
    return renamed(weights, _core.renamed(pairs, list(weights)))


def cast(weights: Weights, dtype: torch.dtype, model: "Module | None") -> Weights:
    """What `from_pretrained` keeps in float32 is left alone."""
    kept = list(getattr(model, "_keep_in_fp32_modules_strict", None) or ())
    if dtype == torch.float16:
        kept += getattr(model, "_keep_in_fp32_modules", None) or ()
    return {
        name: one
        if dtype.itemsize < 4 and any(re.search(part, name) for part in kept)
        else one.cast(dtype, name)
        for name, one in weights.items()
    }


def naming_dtype(config: bytes, dtype: str) -> bytes:
    """The core corrects a dtype that the config names, but adds none."""
    fields = json.loads(config)
    if fields.get("dtype") or fields.get("torch_dtype"):
        return config
    return (json.dumps(fields | {"dtype": dtype}, indent=2) + "\n").encode()


def write_safetensors(contents: _core.Contents, order: dict[str, Any], progress: Progress) -> None:
    component, model = order["component"], None
    stored = weights_of(contents, component)
    weights = with_rules(stored, order["renames"])
    files, is_own_config = _core.files_to_export(contents, order["target"], order)
    start = f"{HINTS}pretrained/"
    notes = {
        name.removeprefix(start): decode(value)
        for name, value in contents.values().get(component, {}).items()
        if name.startswith(start)
    }
    is_import = bool(contents.info()["provenance"]["imported_from"])
    is_own_config &= "prefix" not in notes  # A wrapper's names need the check to lose theirs.
    is_open = "config.json" in files and not order["config_from"] and not order["unchecked"]
    if is_open and (part := exported_part(notes, stored, weights, files["config.json"])):
        files |= files_of_part(part, files["config.json"], weights)
        is_own_config = False
    try:
        if "adapter_config.json" in files and (notes or not order["unchecked"]):
            is_own_config &= is_import
            weights = fit_to_adapter(weights, files["adapter_config.json"], notes)
        elif "config.json" in files and not order["unchecked"]:
            weights, model = fit_to_model(weights, files["config.json"], is_import)
    except UncheckableError as cause:
        if not is_own_config or order["renames"]:
            raise MismatchError(
                f"the weights cannot be checked against the config, since {cause}; --unchecked "
                "writes them under their stored names"
            ) from None
        say(f"warning: the weights keep their names and their own config, unchecked, since {cause}")
    if files and "resized" in notes:
        warn_of_few_tokens(files, order["target"], notes["resized"])
    if order["dtype"]:
        weights = cast(weights, getattr(torch, order["dtype"]), model)
        if model is not None:
            files["config.json"] = naming_dtype(files["config.json"], order["dtype"])
    tensors = [(name, one.dtype, one.like.shape, one.read) for name, one in weights.items()]
    _core.write_safetensors(contents, tensors, files, order["target"], order, progress)
