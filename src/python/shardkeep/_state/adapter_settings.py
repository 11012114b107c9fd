"""Compares the config of a stored adapter with that of a live one."""

import dataclasses
import json
from typing import Any

from .._errors import MismatchError

# Any other setting may decide what the weights mean.
HARMLESS = {
    # They describe the file.
    *("auto_mapping", "base_model_name_or_path", "inference_mode", "peft_version", "revision"),
    # They show in the weights' names and shapes, which a restore compares.
    *("target_modules", "exclude_modules", "modules_to_save", "layers_to_transform"),
    *("layers_pattern", "r", "rank_pattern", "task_type"),
    # They steer only the training.
    *("total_step", "tinit", "tfinal", "deltaT", "beta1", "beta2", "orth_reg_weight", "eva_config"),
}
# Others, such as PiSSA, change the base model's weights too.
STARTS_OF_ADAPTER_ALONE = (True, False, "gaussian", "eva", "orthogonal")
# They scale what an adapter's weights add.
SCALES = ("lora_alpha", "alpha", "alpha_pattern", "use_rslora", "scaling")


def meaning_of(config: Any, key: str, value: Any) -> object:
    if key in ("init_weights", "init_lora_weights") and value in STARTS_OF_ADAPTER_ALONE:
        return None
    if isinstance(getattr(config, key, None), set) and isinstance(value, list):
        return sorted(map(str, value))
    return value or None


def require_same_scale(live_text: str, stored_text: str) -> None:
    """For a version, which has the whole model, however that was first made."""
    live, stored = json.loads(live_text), json.loads(stored_text)
    for key in SCALES:
        if key in live and key in stored and (live[key] or None) != (stored[key] or None):
            raise MismatchError(
                f"the adapter was trained with {key} = {stored[key]!r}, and the model has "
                f"{live[key]!r}, which would scale all that it has learnt"
            )


def require_same_settings(config: Any, live_text: str, stored_text: str) -> None:
    """A setting that an older PEFT did not write counts as its default."""
    try:
        stored = dict(json.loads(stored_text))
    except (ValueError, TypeError, RecursionError) as error:
        raise MismatchError(f"adapter_config.json cannot be read: {error}") from None
    live = json.loads(live_text)
    for one in dataclasses.fields(config):
        if one.name in live and one.name != "peft_type":
            stored.setdefault(one.name, None if one.default is dataclasses.MISSING else one.default)
    for key in sorted(stored.keys() - HARMLESS, key=lambda key: (key != "peft_type", key)):
        theirs, ours = stored[key], live.get(key)
        is_same = meaning_of(config, key, theirs) == meaning_of(config, key, ours)
        if not is_same and "dropout" not in key:
            raise MismatchError(f"the adapter has {key} = {theirs!r}, and the model has {ours!r}")
