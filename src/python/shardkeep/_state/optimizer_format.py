"""An optimizer's groups and states as the C++ adapters store theirs. See docs/format.md."""

import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from .._torch.imported import is_torch
from .._torch.streams import is_on_device, values_of
from .._torch.tensors import dtype_name, is_tensor
from .._torch.types import Tensor
from .._tree.flatten import is_value
from .._tree.kinds import make_dtype
from .._tree.names import join
from .._tree.values import decode, encode

NOT_OPTIONS = ("params", "param_names")
OTHER_STATE = ".state"  # Has, by parameter, the fields that are neither tensors like it nor values.
EXTRA = ".extra"  # Has what `state_dict` gives beside the groups and the parameters' states.
Numbers = Mapping[int, Any]  # By `id`, what `tolist` gives for tensors that have been read already.
NO_NUMBERS: Numbers = {}


def is_option(value: object) -> bool:
    """Whether it is a value, or tensors that each stand for a number."""
    items: Iterable[Tensor] = value if isinstance(value, tuple) else [value]
    return all(math.prod(one.shape) == 1 if is_tensor(one) else is_value(one) for one in items)


def numbers_on_devices(groups: list[dict[str, Any]], states: Iterable[Any] = ()) -> Numbers:
    """The options and step counts, read with one wait."""
    options = [item for group in groups for name, item in group.items() if name not in NOT_OPTIONS]
    items = [one for item in options for one in (item if isinstance(item, tuple) else [item])]
    items += [state.get("step") for state in states if isinstance(state, dict)]
    return values_of([one for one in items if is_on_device(one) and not one.ndim])


def number_of(tensor: Tensor, known: Numbers) -> Any:
    return known[id(tensor)] if id(tensor) in known else tensor.item()


def options_of(group: dict[str, Any], key: str, known: Numbers = NO_NUMBERS) -> dict[str, Any]:
    """Tuples and tensors become lists and numbers, which C++ reads too."""
    options = {name: value for name, value in group.items() if name not in NOT_OPTIONS}
    for name, value in options.items():
        if isinstance(value, tuple):
            value = [number_of(item, known) if is_tensor(item) else item for item in value]
        options[name] = encode(
            number_of(value, known) if is_tensor(value) else value, join(key, name)
        )
    return options


def load_options(group: dict[str, Any], stored: dict[str, Any]) -> None:
    def like(old: Tensor, new: object) -> object:
        if isinstance(old, tuple) and isinstance(new, list) and len(old) == len(new):
            return tuple(map(like, old, new))
        return old.fill_(new) if is_torch(old, "Tensor") else new

    group.update(
        (name, like(group.get(name), decode(value)))
        for name, value in stored.items()
        if name != "optimizer"
    )


def split_state(
    state: dict[str, Any], key: str, known: Numbers
) -> tuple[dict[str, Any], dict[str, Any]]:
    """One parameter's state as a summary and tensors. A list of tensors is `NAME.0` and so on."""
    summary: dict[str, Any] = {"state": {} if state else None}
    tensors = {}
    for field, value in state.items():
        if field == "step" and is_torch(value, "Tensor") and not value.shape:
            count = number_of(value, known)
            summary["state"][field] = int(count) if float(count).is_integer() else count
            if not value.is_floating_point():
                summary["step_dtype"] = dtype_name(value)
        elif is_tensor(value):
            tensors[field] = value
        elif isinstance(value, list) and all(item is None or is_tensor(item) for item in value):
            summary["state"][field] = len(value)
            summary.setdefault("lists", []).append(field)
            tensors |= {f"{field}.{i}": item for i, item in enumerate(value) if item is not None}
        else:
            summary["state"][field] = encode(value, f"{key}/{field}")
            if field == "step":
                summary["plain_step"] = True
    return summary, tensors


def join_state(summary: dict[str, Any], tensors: dict[str, Any]) -> dict[str, Any]:
    torch = sys.modules["torch"]
    state = {field: decode(value) for field, value in summary["state"].items()} | tensors
    for field in summary.get("lists", []):
        state[field] = [state.pop(f"{field}.{i}", None) for i in range(state[field])]
    if "step" in summary["state"] and not summary.get("plain_step"):
        wide = torch.get_default_dtype() == torch.float64
        dtype = make_dtype(torch, summary.get("step_dtype", "float64" if wide else "float32"))
        state["step"] = torch.tensor(state["step"], dtype=dtype, device="cpu")
    return state


def fields_by_parameter(names: Iterable[str], start: str = "") -> dict[str, dict[str, str]]:
    """From tensors named `FIELD/PARAMETER`: for each parameter, each field's whole name."""
    fields: dict[str, dict[str, str]] = {}
    for name in names:
        if name.startswith(start) and not name.startswith((start + OTHER_STATE, start + EXTRA)):
            field, _, parameter = name.removeprefix(start).partition("/")
            fields.setdefault(parameter, {})[field] = name
    return fields
