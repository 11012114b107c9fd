"""Models with adapters of PEFT, whose files have only the adapter's weights, under other names."""

import contextlib
import json
import sys
import warnings
from pathlib import Path
from typing import Any

from .._errors import MismatchError, UnsupportedError
from .._torch.imported import is_of
from .._torch.types import Module
from .._torch.wrappers import stored_name
from .pretrained import config_text, folder_of, is_pretrained
from .scope import NORM_STATISTICS, Scope

PREFIX = "base_model.model."  # What a PeftModel puts before the names of its base.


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


def changed_base_weights(scope: Scope, model: Module) -> list[str]:
    """Those that training changes beside the adapters, and embeddings that were resized."""
    base, resized = base_of(model), []
    with contextlib.suppress(OSError, ValueError, AttributeError, KeyError):
        if folder := folder_of(base):
            first = json.loads(Path(folder, "config.json").read_bytes())
            size = first.get("text_config", first)["vocab_size"]
            if size != base.config.get_text_config().vocab_size:
                layers = filter(None, (base.get_input_embeddings(), base.get_output_embeddings()))
                resized = [id(one) for layer in layers for one in layer.parameters()]
    return [
        stored_name(name)
        for name, one in scope.index.contents_of(model).items()
        if (
            getattr(one, "requires_grad", False)
            or name.endswith(NORM_STATISTICS)
            or id(one) in resized
        )
        and not any(is_of_adapter(name, adapter) for adapter in model.peft_config)
    ]


def note_adapted(scope: Scope, model: Module) -> None:
    """For an export, which makes the same model without values, and asks PEFT for its names."""
    with contextlib.suppress(Exception):  # A config that cannot be written must not fail a save.
        base, active = base_of(model), active_adapters(model)
        notes = {
            "adapter": adapter_text(model, active[0]),
            "active": active,
            "others": [name for name in model.peft_config if name not in active],
            "trained": changed_base_weights(scope, model),
        }
        if is_pretrained(base):
            notes |= {"base": config_text(base), "folder": folder_of(base)}
        for topic, note in notes.items():
            if note:
                scope.give_hint("pretrained", topic, note)


def require_same_scale(model: Module, adapter: str, stored_text: str) -> None:
    """The weights' shapes do not show these settings, which decide what the weights mean."""
    try:
        stored = dict(json.loads(stored_text))
    except (ValueError, TypeError, RecursionError) as error:
        raise MismatchError(f"adapter_config.json cannot be read: {error}") from None
    live = json.loads(adapter_text(model, adapter))
    for key in sorted(stored.keys() & live.keys()):
        matters = any(part in key for part in ("peft_type", "alpha", "scal", "rslora"))
        if matters and (stored[key] or None) != (live[key] or None):
            raise MismatchError(
                f"the adapter has {key} = {stored[key]!r}, and the model has {live[key]!r}"
            )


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
        require_same_scale(model, adapter, text)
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
    return names | {keys[id(one)]: start + stored_name(name) for name, one in saved.items()}
