"""Models with adapters of PEFT, whose files have only the adapter's weights, under other names."""

import contextlib
import json
import re
import sys
import warnings
import weakref
from collections.abc import Iterable
from typing import Any

from .._errors import UnsupportedError
from .._torch.imported import is_of
from .._torch.types import Module
from .._torch.wrappers import stored_name, without_wrappers
from .adapter_settings import require_same_settings
from .pretrained import config_text, folder_of, is_pretrained, resized_rows
from .scope import NORM_STATISTICS, Scope

PREFIX = "base_model.model."  # What a PeftModel puts before the names of its base.
# For a base model, the plain names of the weights that may no longer be those it was made with.
CHANGED: "weakref.WeakKeyDictionary[Module, set[str]]" = weakref.WeakKeyDictionary()
# For a model, its adapters' layers, and the number of weights that it had when they were found.
LAYERS: "weakref.WeakKeyDictionary[Module, tuple[int, list[Module]]]" = weakref.WeakKeyDictionary()


def is_adapted(module: Module) -> bool:
    return is_of(module, "peft.peft_model", "PeftModel") or (
        is_pretrained(module) and bool(getattr(module, "_hf_peft_config_loaded", False))
    )


def is_of_adapter(name: str, adapter: str) -> bool:
    return adapter in name.split(".")[1:]


def active_adapters(model: Module) -> list[str]:
    return list(model.active_adapters() if is_pretrained(model) else model.active_adapters)


def base_of(model: Module) -> Module:
    return model if is_pretrained(model) else model.get_base_model()


def adapter_text(model: Module, adapter: str) -> str:
    """The `adapter_config.json`, with its sets in order, so that all ranks and saves agree."""
    base = base_of(model)
    fields = model.peft_config[adapter].to_dict() | {"inference_mode": True}
    if not fields.get("base_model_name_or_path"):
        fields["base_model_name_or_path"] = getattr(base, "name_or_path", None) or None
    if fields.get("task_type") is None:
        kind = next(one for one in type(base).__mro__ if not one.__name__.startswith("FSDP"))
        fields["auto_mapping"] = {
            "base_model_class": kind.__name__,
            "parent_library": kind.__module__,
        }
    return json.dumps(fields, indent=2, default=sorted) + "\n"


def plain_name(name: str) -> str:
    """What the base model calls one of its weights, without any adapter."""
    name = without_wrappers(name).removeprefix(PREFIX)
    return re.sub(r"\.(base_layer|original_module|token_adapter)(?=\.)", "", name)


def recall_changed(model: Module, names: Iterable[str]) -> set[str]:
    """Adds to the base weights that count as changed from now on, and returns them all."""
    changed = CHANGED.setdefault(base_of(model), set())
    changed.update(map(plain_name, names))
    return changed


def changed_base_weights(scope: Scope, model: Module) -> list[str]:
    """Those that training changes or has changed, and embeddings that were resized."""
    base, resized = base_of(model), []
    if is_pretrained(base) and resized_rows(base):
        layers = filter(None, (base.get_input_embeddings(), base.get_output_embeddings()))
        resized = [id(one) for layer in layers for one in layer.parameters()]
    live = scope.index.contents_of(model)
    now = [
        name
        for name, one in live.items()
        if (
            getattr(one, "requires_grad", False)
            or name.endswith(NORM_STATISTICS)
            or id(one) in resized
        )
        and not any(is_of_adapter(name, adapter) for adapter in model.peft_config)
    ]
    changed = recall_changed(model, now)
    return [stored_name(name) for name in live if plain_name(name) in changed] if changed else []


def is_merged(scope: Scope, model: Module) -> bool:
    """The layers are kept, since a search at each save would add to its stall."""
    count = len(scope.index.contents_of(model))
    if model not in LAYERS or LAYERS[model][0] != count:
        LAYERS[model] = count, [one for one in model.modules() if "merged_adapters" in vars(one)]
    return any(layer.merged_adapters for layer in LAYERS[model][1])


def note_adapted(scope: Scope, model: Module) -> None:
    """For an export, which makes the same model without values, and asks PEFT for its names."""
    with contextlib.suppress(Exception):  # A config that cannot be written must not fail a save.
        base, active = base_of(model), active_adapters(model)
        notes = {
            "adapter": adapter_text(model, active[0]),
            "active": active,
            "others": [name for name in model.peft_config if name not in active],
            "trained": changed_base_weights(scope, model),
            "merged": is_merged(scope, model),
        }
        if is_pretrained(base):
            notes |= {
                "base": config_text(base),
                "folder": folder_of(base),
                "resized": resized_rows(base),
            }
        for topic, note in notes.items():
            if note:
                scope.give_hint("pretrained", topic, note)


def adapter_file_names(scope: Scope, path: str, model: Module, stored: set[str]) -> dict[str, str]:
    """For each key of the model that an adapter's file is to fill, its name there.

    It is empty if the stored weights are no such file, but those of a whole model.
    """
    adapter, live = active_adapters(model)[0], scope.index.contents_of(model)
    if model.peft_config[adapter].is_prompt_learning and "prompt_embeddings" in stored:
        raise UnsupportedError("a learnt prompt is loaded by `PeftModel.from_pretrained` alone")
    if not all(one.startswith("base_model.") and not is_of_adapter(one, adapter) for one in stored):
        return {}
    if (text := scope.hint("pretrained", "adapter")) and not path:
        require_same_settings(model.peft_config[adapter], adapter_text(model, adapter), text)
    torch, start = sys.modules["torch"], PREFIX if is_pretrained(model) else ""
    stand_ins: dict[str, Any] = {
        key: torch.empty(one.shape, device="meta")
        for key, one in live.items()
        if torch.is_tensor(one)
    }
    keys = {id(one): key for key, one in stand_ins.items()}
    with warnings.catch_warnings(action="ignore"):
        saved = sys.modules["peft"].get_peft_model_state_dict(
            model, stand_ins, adapter, save_embedding_layers=False
        )
    if computed := [name for name, one in saved.items() if id(one) not in keys]:
        raise UnsupportedError(
            f"{computed[0]}: PEFT converts this weight when it loads it; start from "
            "`PeftModel.from_pretrained`, and not from init_from"
        )
    names = {key: name for key in live if (name := start + stored_name(key)) in stored}
    recall_changed(model, names)
    return names | {keys[id(one)]: start + stored_name(name) for name, one in saved.items()}
