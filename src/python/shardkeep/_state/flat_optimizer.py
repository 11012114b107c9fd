"""Restores an optimizer that is stored by parameter into one whose `state_dict` is flat.

DCP and torchtitan have the keys `state.NAME.FIELD` and `param_groups.NAME.OPTION`. An import
stores those by parameter, so that an ordinary optimizer can take them too.
"""

import collections
import sys
from typing import Any

from .._core import Slot
from .._torch.imported import is_torch
from .._torch.tensors import dtype_name, empty_like
from .._torch.types import Tensor
from .._torch.wrappers import through_wrappers
from .._tree.kinds import is_flat_optimizer
from .._tree.names import join
from .optimizer_format import NOT_OPTIONS, fields_by_parameter, join_state, load_options
from .scope import Scope


def is_stored_by_parameter(scope: Scope, path: str, contents: object) -> bool:
    """While `contents`, which is the live `state_dict`, is flat."""
    return (
        not scope.holder and join(path, "groups/0") in scope.shared and is_flat_optimizer(contents)
    )


def by_name(flat: dict[str, Any], start: str) -> dict[str, dict[str, Any]]:
    nested: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for key, item in flat.items():
        if key.startswith(start):
            name, _, field = key.removeprefix(start).rpartition(".")
            nested[name][field] = item
    return nested


def room_for(scope: Scope, stored: str, live: Tensor, weight: Tensor) -> Tensor:
    """The live tensor is filled in place, as with DCP. A new one is placed like the weight."""
    torch, (dtype, shape) = sys.modules["torch"], scope.shared.tensors[stored]
    if is_torch(live, "Tensor"):
        if dtype_name(live) == dtype or scope.cast:
            return live
        weight = live
    if is_torch(weight, "Tensor") and list(weight.shape) == shape:
        return empty_like(weight, None, getattr(torch, dtype))
    return torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")


def restore_flat(scope: Scope, path: str, owner: Any, contents: dict[str, Any]) -> None:
    values, start = scope.shared.values, join(path, "parameters/")
    options, live = by_name(contents, "param_groups."), by_name(contents, "state.")
    stored_names = {name.removeprefix(start) for name in scope.shared.under(start[:-1])}
    renamed = through_wrappers(options, stored_names)
    fields = fields_by_parameter(scope.shared.tensors, join(path, ""))
    weights = {one.name: one.value for one in scope.index.tensors}
    for name in (
        *scope.shared.under(join(path, "groups")),
        *scope.shared.under(join(path, "order")),
    ):
        scope.marker(Slot(name), None)
    taken = {}
    for name in options:
        stored = renamed.get(name, name)
        scope.entries.value(slot := Slot(start + stored), None, None)
        if slot.name in values and scope.entries.will_load(slot):
            tensors = {
                field: room_for(scope, whole, live[name].get(field), weights.get(stored))
                for field, whole in fields.get(stored, {}).items()
            }
            for field, tensor in tensors.items():
                scope.tensor(fields[stored][field], tensor, owner)
            taken[name] = values[slot.name], tensors
            has = values[slot.name]["state"]
            for field in () if has is None else live[name].keys() - {*tensors, *has}:
                scope.entries.value(Slot(join(path, f"{field}/{stored}")), None, None)  # Missing.

    def load() -> None:
        for name, (summary, tensors) in taken.items():
            group = values[join(path, f"groups/{summary['group']}")]
            load_options(options[name], {k: v for k, v in group.items() if k not in NOT_OPTIONS})
            has_state = summary["state"] is not None
            live[name] = live[name] | join_state(summary, tensors) if has_state else {}
        parts = {"state": live, "param_groups": options}
        owner.load_state_dict(
            {
                f"{part}.{name}.{key}": item
                for part, named in parts.items()
                for name, items in named.items()
                for key, item in items.items()
            }
        )

    if taken:
        scope.entries.after_restore(load)
