"""Makes a component of one entry of another program's checkpoint."""

from collections.abc import Mapping
from typing import Any

from .._errors import MismatchError
from .._state.optimizer_format import NOT_OPTIONS, options_of
from .._torch.wrappers import unwrapped_names
from .._tree.flatten import is_value
from .._tree.kinds import SavedOptimizer, has_string_keys, is_flat_optimizer


def is_saved_optimizer(value: Any) -> bool:
    if not has_string_keys(value) or not value:
        return False
    if "param_groups" in value:
        groups = value["param_groups"]
        return (
            not value.keys() - {"state", "param_groups"}
            and isinstance(groups, list)
            and all(isinstance(group, Mapping) and "params" in group for group in groups)
        )
    return is_flat_optimizer(value)


def unflattened(flat: Mapping[str, Any]) -> SavedOptimizer:
    """From `state.NAME.FIELD` and `param_groups.NAME.OPTION`, as DCP flattens an optimizer.

    That loses the groups, so parameters with the same options make one.
    """
    options: dict[str, dict[str, Any]] = {}
    for key, value in flat.items():
        name, _, option = key.removeprefix("param_groups.").rpartition(".")
        if key.startswith("param_groups.") and option not in NOT_OPTIONS:
            options.setdefault(name, {})[option] = value
    state: dict[str, dict[str, Any]] = {name: {} for name in options}
    for key, value in flat.items():
        name, _, field = key.removeprefix("state.").rpartition(".")
        if key.startswith("state."):
            if name not in state:
                raise MismatchError(f"{key}: this optimizer state is nested, or is of no parameter")
            state[name][field] = value
    groups: dict[str, dict[str, Any]] = {}
    for name, own in options.items():
        same_options = repr(sorted(options_of(own, name).items()))
        groups.setdefault(same_options, own | {"params": []})["params"].append(name)
    return SavedOptimizer(state, list(groups.values()), knows_groups=False)


def as_optimizer(value: Mapping[str, Any], known_names: Mapping[str, str]) -> SavedOptimizer:
    if "param_groups" in value:
        saved = SavedOptimizer(value.get("state", {}), value["param_groups"])
    else:
        saved = unflattened(value)
    listed = [
        key for group in saved.param_groups for part in NOT_OPTIONS for key in group.get(part, ())
    ]
    names = unwrapped_names(key for key in listed if isinstance(key, str)) | dict(known_names)
    # DCP turns the parameters' numbers into strings.
    saved.state = {
        names.get(key, key): saved.state.get(key, saved.state.get(str(key), {}))
        for group in saved.param_groups
        for key in group["params"]
    }
    saved.param_groups = [
        group
        | {
            part: [names.get(key, key) for key in group[part]]
            for part in NOT_OPTIONS
            if part in group
        }
        for group in saved.param_groups
    ]
    return saved


def as_component(value: Any, known_names: Mapping[str, str]) -> object:
    """Marks its optimizers, and takes wrappers out of its names. `known_names` are the model's."""
    if is_saved_optimizer(value):
        return as_optimizer(value, known_names)
    if is_value(value):
        return value
    if isinstance(value, list):
        return [as_component(item, known_names) for item in value]
    if not isinstance(value, Mapping):
        return value
    names = unwrapped_names(value) if has_string_keys(value) else {key: key for key in value}
    if len(set(names.values())) < len(names):
        names = {key: key for key in value}
    return {names[key]: as_component(item, known_names) for key, item in value.items()}
