"""Picks an adapter's weights from those of a whole PEFT model, as its `save_pretrained` would."""

import contextlib
import json
import re
import warnings
from functools import partial
from typing import Any

import torch

from .._errors import MismatchError, UnsupportedError
from .._messages import say
from .._state.adapters import PREFIX, is_of_adapter
from .._torch.types import Module
from .._torch.wrappers import without_wrappers
from .hub_fit import misfit_error
from .hub_model import Described, UncheckableError, library
from .weights import Weight, Weights, bytes_of, renamed, some


def bare_name(name: str) -> str:
    return without_wrappers(name).removeprefix("module.")


def outline_of(weights: Weights, config: Any, adapters: list[str]) -> Module:
    """Stands in for a base model that only its own code can make, by its weights' shapes."""
    root = torch.nn.Module()
    embeddings = {name.partition(".lora_embedding_")[0] for name in weights}
    for name, one in weights.items():
        if any(is_of_adapter(name, adapter) for adapter in adapters):
            continue
        name = re.sub(r"\.(base_layer|original_module|token_adapter)(?=\.)", "", name)
        *path, last = name.removeprefix(PREFIX).split(".")
        layer, shape = root, one.like.shape
        for part in path:
            if not hasattr(layer, part):
                layer.add_module(part, torch.nn.Module())
            parent, layer = layer, getattr(layer, part)
        if path and last == "weight" and len(shape) == 2:
            if name.removesuffix(".weight") in embeddings:
                typed = torch.nn.Embedding(*shape)
            else:
                sizes = shape if getattr(config, "fan_in_fan_out", False) else reversed(shape)
                typed = torch.nn.Linear(*sizes, bias=hasattr(layer, "bias"))
            parent.add_module(path[-1], typed)
        elif path and last == "weight" and len(shape) == 4:
            parent.add_module(path[-1], torch.nn.Conv2d(shape[1], shape[0], tuple(shape[2:])))
        else:
            layer.register_parameter(last, torch.nn.Parameter(torch.empty(shape)))
    return root


def adapted_model(weights: Weights, text: bytes, adapter: str, notes: dict[str, Any]) -> Module:
    """On the meta device."""
    peft, base = library("peft"), None
    with contextlib.suppress(UncheckableError):
        if "base" in notes and not (described := Described(notes["base"].encode())).has_own_class:
            base = described.models()[0]
    try:
        config = peft.PeftConfig.from_peft_type(**json.loads(text))
        if isinstance(getattr(config, "init_lora_weights", True), str):
            config.init_lora_weights = True  # The others need the base's values.
        if hasattr(config, "prompt_tuning_init"):
            config.prompt_tuning_init = "RANDOM"
        # For inference, a prompt is one tensor and has no encoder.
        config.inference_mode = sum(is_of_adapter(name, adapter) for name in weights) == 1
        with torch.device("meta"):
            if base is None:
                base = outline_of(weights, config, [adapter, *notes.get("others", ())])
                config.task_type = None
            model = peft.get_peft_model(base, config, adapter)
    except Exception as error:
        raise MismatchError(f"PEFT cannot make the model of this adapter: {error}") from None
    model.peft_config[adapter].base_model_name_or_path = None  # Or PEFT would look it up.
    return model


def fit_to_adapter(weights: Weights, text: bytes, notes: dict[str, Any]) -> Weights:
    """`notes` are those of `note_adapted`, if the version has them."""
    adapter = notes.get("active", ["default"])[0]
    if len(notes.get("active", ())) > 1:
        raise UnsupportedError(f"several adapters were active at the save: {some(notes['active'])}")
    weights = renamed(weights, map(bare_name, weights))
    if not any(is_of_adapter(name, adapter) for name in weights):
        raise UncheckableError(f"no weight is of the adapter {adapter!r} of a live PEFT model")
    if notes.get("others"):
        say(f"warning: only the active adapter is exported, and not {some(notes['others'])}")
    trained = [bare_name(name) for name in notes.get("trained", ())]
    if not any(name.startswith("base_model.") for name in weights):  # From `add_adapter`.
        weights = {PREFIX + name: one for name, one in weights.items()}
        trained = [PREFIX + name for name in trained]
    with warnings.catch_warnings(action="ignore"):
        model = adapted_model(weights, text, adapter, notes)
        require_adapter_fits(model, weights, adapter)
        result = pick(model, weights, adapter)
    # PEFT loads weights of the base model too.
    taken = set(map(id, result.values()))
    return result | {
        name: weights[name]
        for name in trained
        if name in weights and id(weights[name]) not in taken
    }


def require_adapter_fits(model: Module, weights: Weights, adapter: str) -> None:
    needed = {name: one for name, one in model.state_dict().items() if is_of_adapter(name, adapter)}
    lists = {
        "missing": [name for name in needed if name not in weights],
        "of another shape": [
            name
            for name in needed
            if name in weights and weights[name].like.shape != needed[name].shape
        ],
        "not in the model": [
            name for name in weights if is_of_adapter(name, adapter) and name not in needed
        ],
    }
    if any(lists.values()):
        raise misfit_error("the adapter's config", lists)


def pick(model: Module, weights: Weights, adapter: str) -> Weights:
    """Only the adapter's own weights are in memory, since PEFT may compute with them."""
    tensors = {
        name: one.whole() if is_of_adapter(name, adapter) else one.like
        for name, one in weights.items()
    }
    if model.peft_config[adapter].is_prompt_learning:  # It runs the prompt's encoder.
        own = {name: one for name, one in tensors.items() if not one.is_meta}
        model.load_state_dict(own, strict=False, assign=True)
        model.eval().prompt_tokens[adapter] = torch.arange(len(model.prompt_tokens[adapter]))
    stored = {id(tensor): weights[name] for name, tensor in tensors.items()}
    result = {}
    for name, tensor in library("peft").get_peft_model_state_dict(model, tensors, adapter).items():
        if id(tensor) in stored:
            result[name] = stored[id(tensor)]
        elif tensor.is_meta:
            raise MismatchError(f"the adapter needs {name}, which the version does not have")
        else:
            result[name] = Weight.computed(tensor, partial(bytes_of, tensor.contiguous()))
    return result
