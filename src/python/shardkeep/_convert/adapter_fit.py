"""Picks an adapter's weights from those of a whole PEFT model, as its `save_pretrained` would."""

import contextlib
import json
import warnings
from functools import partial
from typing import Any

import torch

from .._errors import MismatchError, UnsupportedError
from .._messages import say
from .._state.adapters import PREFIX, is_of_adapter, plain_name
from .._torch.types import Module
from .._torch.wrappers import without_wrappers
from .base_changes import changed_since_load
from .hub_fit import misfit_error
from .hub_model import Described, UncheckableError, library
from .weights import Weight, Weights, bytes_of, renamed, some


def bare_name(name: str) -> str:
    return without_wrappers(name).removeprefix("module.")


def outline_of(weights: Weights, config: Any, adapters: list[str]) -> Module:
    """Stands in for a base model that only its own code can make, by its weights' shapes."""
    root = torch.nn.Module()
    embeddings = {plain_name(name).partition(".lora_embedding_")[0] for name in weights}
    for name, one in weights.items():
        if any(is_of_adapter(name, adapter) for adapter in adapters):
            continue
        *path, last = plain_name(name).split(".")
        layer, shape = root, one.like.shape
        for part in path:
            if not hasattr(layer, part):
                layer.add_module(part, torch.nn.Module())
            parent, layer = layer, getattr(layer, part)
        if path and last == "weight" and len(shape) == 2:
            if plain_name(name).removesuffix(".weight") in embeddings:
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
    prefix = notes.get("prefix", "")
    weights = renamed(
        weights, (bare_name(without_wrappers(name).removeprefix(prefix)) for name in weights)
    )
    if not any(is_of_adapter(name, adapter) for name in weights):
        raise UncheckableError(f"no weight is of the adapter {adapter!r} of a live PEFT model")
    if notes.get("others"):
        say(f"warning: only the active adapter is exported, and not {some(notes['others'])}")
    if not any(name.startswith("base_model.") for name in weights):  # From `add_adapter`.
        weights = {PREFIX + name: one for name, one in weights.items()}
    with warnings.catch_warnings(action="ignore"):
        model = adapted_model(weights, text, adapter, notes)
        require_adapter_fits(model, weights, adapter)
        weights = without_others(model, weights, notes.get("others", []))
        result = pick(model, weights, adapter)
        changed = changed_weights(weights, json.loads(text), notes)
    # PEFT loads weights of the base model too.
    taken = set(map(id, result.values()))
    if more := [name for name in changed if id(weights[name]) not in taken]:
        say(f"these weights of the base model have changed, and come along: {some(more)}")
    result |= {name: weights[name] for name in more}
    if notes.get("merged") and (both := [name for name in result if is_adapted_weight(name)]):
        raise UnsupportedError(
            f"the adapter was merged at the save, and would be added twice to {some(both)}; "
            "save after `unmerge_adapter()` or `merge_and_unload()`"
        )
    return result


def is_adapted_weight(name: str) -> bool:
    return name.endswith(".base_layer.weight")


def without_others(model: Module, weights: Weights, others: list[str]) -> Weights:
    """As in `model`, which has one adapter. Another's layers change the base's names too."""
    if not others:
        return weights
    known = model.state_dict()
    names = {plain_name(name): name for name in known}
    return {
        name if name in known else names.get(plain_name(name), name): one
        for name, one in weights.items()
        if plain_name(name) in names or not any(is_of_adapter(name, other) for other in others)
    }


def changed_weights(weights: Weights, config: dict[str, Any], notes: dict[str, Any]) -> list[str]:
    """Of the base model: those that the saves have noted, and those that differ from its folder."""
    changed = {plain_name(bare_name(name)) for name in notes.get("trained", ())}
    # The adapter's own copies take the place of the original modules.
    compared = {name: one for name, one in weights.items() if ".original_module." not in name}
    if notes.get("merged") or config.get("init_lora_weights") in ("pissa", "olora"):
        # PEFT has changed these, and those that are tied to them, and will do so again.
        places = {one.place for name, one in weights.items() if is_adapted_weight(name)}
        compared = {
            name: one
            for name, one in compared.items()
            if not is_adapted_weight(name) and one.place not in places - {""}
        }
    # With a learnt prompt, no tuner stands between the PeftModel and its base.
    is_prompt = any(name.startswith("prompt_encoder.") for name in weights)
    own = {
        name: name.removeprefix("base_model.") if is_prompt else plain_name(name)
        for name in weights
    }
    differing = set()
    try:
        base = {own[name]: one for name, one in compared.items()}
        differing.update(changed_since_load(base, notes.get("base", ""), notes.get("folder", "")))
    except UncheckableError as cause:
        say(f"warning: base weights come along only if a save has seen them trained, since {cause}")
    return [name for name in weights if plain_name(name) in changed or own[name] in differing]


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
