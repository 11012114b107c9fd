"""Optimizers, stored as the C++ adapters store theirs: by parameter name, and placed like it."""

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ._core import Entries, Slot
from ._errors import MismatchError
from ._nesting import join
from ._placement import Shard, is_dtensor
from ._tensors import Declarer, is_tensor, is_torch
from ._values import decode, encode

# By its `id`: the component, the name, and the tensor or Shard as the state has it.
Parameters = dict[int, list[tuple[str, str, Any]]]
Stored = tuple[dict[str, tuple[str, list[int]]], dict[str, Any]]
NOT_OPTIONS = ("params", "param_names")


@dataclass
class SavedOptimizer:
    """The `state_dict` of an optimizer, from another format."""

    state: dict[Any, dict[str, Any]]
    param_groups: list[dict[str, Any]]


def keeper_of(optimizer: Any) -> Any:
    """The optimizer that has the state. ZeRO's has that of this rank's parameters."""
    return optimizer.optim if type(optimizer).__name__ == "ZeroRedundancyOptimizer" else optimizer


def is_walkable(optimizer: Any) -> bool:
    """Whether all its state is that of its parameters and groups."""
    if isinstance(optimizer, SavedOptimizer):
        return True
    keeper, base = keeper_of(optimizer), sys.modules["torch"].optim.Optimizer
    return (
        type(keeper).state_dict is base.state_dict
        and type(keeper).load_state_dict is base.load_state_dict
        and all(is_torch(key, "Tensor") for key in keeper.state)
    )


def kind_of(optimizer: Any, group: dict[str, Any]) -> str:
    name: str = type(keeper_of(optimizer)).__name__
    return "AdamW" if name == "Adam" and group.get("decoupled_weight_decay") else name


def options_of(group: dict[str, Any], key: str) -> dict[str, Any]:
    """Tuples and tensors become lists and numbers, which C++ reads too."""
    options = {name: value for name, value in group.items() if name not in NOT_OPTIONS}
    for name, value in options.items():
        if isinstance(value, tuple):
            value = [item.item() if is_tensor(item) else item for item in value]
        options[name] = encode(value.item() if is_tensor(value) else value, join(key, name))
    return options


def load_options(group: dict[str, Any], stored: dict[str, Any]) -> None:
    def like(old: Any, new: Any) -> Any:
        if isinstance(old, tuple) and isinstance(new, list) and len(old) == len(new):
            return tuple(map(like, old, new))
        return old.fill_(new) if is_torch(old, "Tensor") else new

    group.update(
        (name, like(group.get(name), decode(value)))
        for name, value in stored.items()
        if name != "optimizer"
    )


def split_state(state: dict[str, Any], key: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """One parameter's state as a summary and tensors. A list of tensors is `NAME.0` and so on."""
    summary: dict[str, Any] = {"state": {} if state else None}
    tensors = {}
    for field, value in state.items():
        if field == "step" and is_torch(value, "Tensor") and not value.shape:
            summary["state"][field] = int(count) if (count := float(value)).is_integer() else count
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


def join_state(
    summary: dict[str, Any], tensors: dict[str, Any], device: Any = "cpu"
) -> dict[str, Any]:
    torch = sys.modules["torch"]
    state = {field: decode(value) for field, value in summary["state"].items()} | tensors
    for field in summary.get("lists", []):
        state[field] = [state.pop(f"{field}.{i}", None) for i in range(state[field])]
    if "step" in summary["state"] and not summary.get("plain_step"):
        wide = torch.get_default_dtype() == torch.float64
        state["step"] = torch.tensor(
            state["step"], dtype=torch.float64 if wide else torch.float32, device=device
        )
    return state


def fields_by_parameter(names: Any, start: str = "") -> dict[str, dict[str, str]]:
    """From tensors named `FIELD/PARAMETER`: for each parameter, each field's whole name."""
    fields: dict[str, dict[str, str]] = {}
    for name in names:
        if name.startswith(start):
            field, _, parameter = name.removeprefix(start).partition("/")
            fields.setdefault(parameter, {})[field] = name
    return fields


class OptimizerWalk:
    def __init__(
        self, entries: Entries, tensors: Declarer, stored: Stored | None, path: str
    ) -> None:
        self.entries = entries
        self.tensors = tensors
        self.path = path
        self.restoring = stored is not None
        self.stored_tensors, self.stored_values = stored or ({}, {})
        self.stored_fields = fields_by_parameter(self.stored_tensors, join(path, ""))

    def slot(self, name: str, skipped: bool = False) -> Slot:
        slot = Slot(join(self.path, name))
        slot.skipped = skipped
        return slot

    def run(self, optimizer: Any, find_parameters: Callable[[], Parameters]) -> None:
        groups = optimizer.param_groups
        members = [
            (number, group, p) for number, group in enumerate(groups) for p in group["params"]
        ]
        saved = isinstance(optimizer, SavedOptimizer)
        known = {} if saved else find_parameters()
        names = self.names_of(groups, known)
        for number, group in enumerate(groups):
            self.declare_group(number, group, None if saved else kind_of(optimizer, group))
        order = self.slot("order")
        order.buffer = True
        if not self.restoring or order.name in self.stored_values:
            self.entries.value(order, [slots[0].name for slots in names], None)
        keeper = keeper_of(optimizer)
        kept = {id(p) for group in keeper.param_groups for p in group["params"]}
        for (number, group, parameter), slots in zip(members, names, strict=True):
            if id(parameter) not in kept:
                continue
            held = known.get(id(parameter), [("", "", None)])[0][2]
            if self.restoring:
                self.restore(keeper, number, group, parameter, slots, held)
            else:
                summary, tensors = split_state(keeper.state.get(parameter, {}), slots[0].name)
                self.declare(slots, {"group": number, **summary}, tensors, held)

    def names_of(self, groups: list[dict[str, Any]], known: Parameters) -> list[list[Slot]]:
        """For each parameter, all its names. Without one it goes by its number, as `#0`."""
        given = [
            (p, name)
            for group in groups
            for p, name in zip(
                group["params"],
                group.get("param_names") or [None] * len(group["params"]),
                strict=True,
            )
        ]
        stored_order = self.stored_values.get(join(self.path, "order"))
        if stored_order and all(name.startswith("#") for name in stored_order):
            return [[Slot(f"#{number}")] for number in range(len(given))]
        uses = Counter(name for p, _ in given for _, name, _ in known.get(id(p), []))
        names = []
        for number, (parameter, own_name) in enumerate(given):
            slots = []
            for component, name, _ in known.get(id(parameter), []):
                slots.append(self.entries.slot_of(component, name))
                if uses[name] > 1:  # Two modules have it.
                    slots[-1].name = f"{component}.{slots[-1].name}"
            names.append(
                slots
                or [Slot(own_name or (parameter if isinstance(parameter, str) else f"#{number}"))]
            )
        return names

    def declare_group(self, number: int, group: dict[str, Any], kind: str | None) -> None:
        slot = self.slot(f"groups/{number}")
        if (stored := self.stored_values.get(slot.name, {}).get("optimizer", kind)) != kind:
            raise MismatchError(
                f"it was saved from {stored}, and this is {kind}; nothing was loaded"
            )
        options = options_of(group, slot.name) | ({"optimizer": kind} if kind else {})
        self.entries.value(slot, options, partial(load_options, group))

    def declare(
        self, names: list[Slot], summary: dict[str, Any], tensors: dict[str, Any], held: Any
    ) -> None:
        for name in names:
            self.entries.value(self.slot(f"parameters/{name.name}", name.skipped), summary, None)
            for field, tensor in tensors.items():
                if isinstance(held, Shard) and tensor.shape == held.local.shape:
                    tensor = replace(held, local=tensor)
                self.tensors.declare(self.slot(f"{field}/{name.name}", name.skipped), tensor)

    def restore(
        self,
        optimizer: Any,
        number: int,
        group: dict[str, Any],
        parameter: Any,
        names: list[Slot],
        held: Any,
    ) -> None:
        """Makes the tensors that the restore fills. The optimizer gets them only if it succeeds."""
        torch = sys.modules["torch"]
        loaded = [
            name
            for name in names
            if self.entries.will_load(self.slot(f"parameters/{name.name}", name.skipped))
        ]
        for name in names:
            if name in loaded:
                continue
            slot = self.slot(f"parameters/{name.name}", name.skipped or bool(loaded))
            self.entries.value(slot, None, None)
            for whole in self.stored_fields.get(name.name, {}).values():
                self.entries.value(
                    self.slot(whole.removeprefix(join(self.path, "")), True), None, None
                )
        if not loaded:
            return
        summary = self.stored_values[self.slot(f"parameters/{loaded[0].name}").name]
        if summary["group"] != number:
            raise MismatchError(
                f"{loaded[0].name} was saved in group {summary['group']}, "
                f"and is now in group {number}; nothing was loaded"
            )
        live, tensors = split_state(optimizer.state.get(parameter, {}), loaded[0].name)[1], {}
        whole_shape = list(held.global_shape if isinstance(held, Shard) else parameter.shape)
        device = parameter.device if group.get("capturable") or group.get("fused") else "cpu"
        for field, whole in self.stored_fields.get(loaded[0].name, {}).items():
            dtype, shape = (
                getattr(torch, self.stored_tensors[whole][0]),
                self.stored_tensors[whole][1],
            )
            if self.tensors.mode.cast and shape == whole_shape and dtype.is_floating_point:
                dtype = parameter.dtype
            if field in live and (
                live[field].dtype == dtype
                and (is_dtensor(live[field]) or list(live[field].shape) == shape)
            ):
                tensors[field] = live[field]
            elif shape == whole_shape:
                tensors[field] = torch.empty_like(parameter, dtype=dtype, requires_grad=False)
            else:
                tensors[field] = torch.empty(
                    shape, dtype=dtype, device=parameter.device if shape else device
                )
        self.declare(loaded, summary, tensors, held)

        def install() -> None:
            optimizer.state.pop(parameter, None)
            if summary["state"] is not None:
                optimizer.state[parameter] = join_state(summary, tensors, device)

        self.entries.after_restore(install)
