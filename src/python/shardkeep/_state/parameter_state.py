"""An optimizer's state for one parameter, and where each field of it is placed.

A field of a sharded parameter follows its own placements, or the parameter's if it has the shape of
a Shard. Any other is stored for each rank, and resumes only in the same layout, unless it cannot
depend on that.
"""

import itertools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._core import Slot
from .._errors import MismatchError
from .._placement import PerRank, Rows, Shard
from .._torch.compound import is_unplaced, take_apart
from .._torch.dtensor import local_part, new_dtensor
from .._torch.imported import is_dtensor, is_lazy, is_plain, is_torch
from .._torch.private import is_flattened, local_tensor, shares_spec
from .._torch.tensors import Streamed, dtype_name, empty_like, is_tensor, memory_of
from .._torch.types import Device, Tensor
from .._tree.flatten import flatten, is_value
from .._tree.names import first_key, join
from .contents import save_contents
from .forms import Order, give_form, give_layout, order_of, stored_device, wrapped
from .inherited import OWN
from .optimizer_format import OTHER_STATE, Numbers, join_state, split_state
from .rebuild import Rebuild, Rules
from .scope import Scope
from .tensors import declare_tensor, fingerprints, ids_of


def is_sharded(parameter: Tensor, held: object) -> bool:
    """`held` is the parameter as the state has it."""
    if is_dtensor(parameter):
        return not all(one.is_replicate() for one in parameter.placements)
    return isinstance(held, Shard)


def form_of(tensor: Tensor) -> object:
    """None unless it is plain, or a DTensor of a plain tensor that can be placed."""
    placing = None
    if is_dtensor(tensor):
        if is_unplaced(tensor):
            return None
        placing, tensor = (
            (tensor.device_mesh, tensor.placements, tensor.shape),
            local_tensor(tensor),
        )
    return (placing, tensor.device, tensor.shape, tensor.stride()) if is_plain(tensor) else None


@dataclass
class ParameterState:
    scope: Scope
    path: str  # The optimizer's.
    parameter: Tensor
    held: object
    names: list[Slot]  # All that the parameter has.
    is_builtin: bool  # The scalars of PyTorch's own optimizers are the same on all ranks.
    scalars_on_device: bool

    def slot(self, field: str, name: Slot) -> Slot:
        slot = Slot(join(self.path, f"{field}/{name.name}"))
        slot.skipped, slot.precedence = name.skipped, self.scope.precedence
        slot.may_differ = True  # As under local SGD, whose weights are equal at times.
        return slot

    def shapes(self) -> tuple[list[int], list[int]]:
        """The whole parameter's and this rank's."""
        if isinstance(self.held, Shard):
            return list(self.held.global_shape), list(self.held.local.shape)
        whole = list(self.parameter.shape)
        local = local_tensor(self.parameter) if is_dtensor(self.parameter) else self.parameter
        return whole, list(local.shape)

    def boxes(self) -> str:
        if isinstance(self.held, Rows):
            return str(fingerprints([ids_of(self.held)]))
        if isinstance(self.held, Shard):
            return str([[int(size) for size in one] for one in (self.held.offset, *self.shapes())])
        return str(local_part(self.parameter)[1]) if is_dtensor(self.parameter) else ""

    def is_shared(self, value: Tensor) -> bool:
        """Whether it is stored in the way that C++ knows too."""
        if isinstance(value, list) and all(item is None or is_tensor(item) for item in value):
            return all(item is None or self.is_shared(item) for item in value)
        if not is_tensor(value):
            return is_value(value)
        if is_dtensor(value):
            return not is_unplaced(value)
        if take_apart(value):
            return False
        if not is_sharded(self.parameter, self.held):
            return True
        if isinstance(self.held, Shard) and tuple(value.shape) == tuple(self.held.local.shape):
            return True
        return self.is_whole(value) or (self.is_builtin and not value.shape)

    def is_whole(self, value: Tensor) -> bool:
        """Whether it has the shape of all of a parameter of which this rank has a part."""
        whole, local = self.shapes()
        return not is_dtensor(value) and list(value.shape) == whole != local

    @property
    def was_inherited(self) -> bool:
        return bool(self.scope.hint("inherited", self.slot("parameters", self.names[0]).name))

    def usual_order(self, shape: Sequence[int]) -> Order:
        is_alike = not is_lazy(self.parameter) and list(shape) in self.shapes()
        return order_of(self.parameter) if is_alike else None

    def usual_device(self, shape: Sequence[int]) -> Device:
        """Where a field is made unless a hint says otherwise."""
        is_with_parameter = is_torch(self.parameter, "Tensor") and (
            shape or self.scalars_on_device or not self.parameter.shape
        )
        return self.parameter.device if is_with_parameter else None

    @property
    def is_on_some_ranks(self) -> bool:
        """Whether a rank that had the parameter at the save had no state of its own for it."""
        return bool(self.scope.hint("owned", self.slot("parameters", self.names[0]).name))

    def declare(
        self, names: list[Slot], summary: dict[str, Any], tensors: dict[str, Tensor]
    ) -> None:
        for name in names:
            self.scope.entries.value(self.slot("parameters", name), summary, None)
            for field, tensor in tensors.items():
                declare_tensor(self.scope.entries, self.slot(field, name), tensor, self.scope.watch)

    def is_usual(self, state: dict[str, Any]) -> bool:
        """Whether it is a step count and tensors in the parameter's own form, so needs no hint."""
        if isinstance(self.held, Shard) or self.scope.precedence != OWN:
            return False
        form = form_of(self.parameter)
        return form is not None and all(
            form_of(value) == form or (field == "step" and getattr(value, "shape", None) == ())
            for field, value in state.items()
        )

    def save(self, group: int, state: dict[str, Any], known: Numbers) -> None:
        if self.is_usual(state):
            summary, tensors = split_state(state, self.names[0].name, known)
            return self.declare(self.names, {"group": group, **summary}, tensors)
        other = {
            field: value
            for field, value in state.items()
            if not (field == "step" and getattr(value, "shape", None) == ())
            and not self.is_shared(value)
        }
        shared = {field: value for field, value in state.items() if field not in other}
        summary, tensors = split_state(shared, self.names[0].name, known)
        if other and summary["state"] is None:
            summary["state"] = {}
        if self.scope.precedence != OWN:
            for name in self.names:
                self.scope.give_hint("owned", self.slot("parameters", name).name, True)
                if state:
                    self.scope.give_hint("inherited", self.slot("parameters", name).name, True)
        for name, (field, tensor) in itertools.product(self.names, tensors.items()):
            if isinstance(tensor, Streamed):
                continue
            stored = self.slot(field, name).name
            is_named = is_torch(self.parameter, "Tensor")
            usual_order = self.usual_order(tensor.shape) if is_named else None
            give_form(self.scope, stored, tensor, usual_order, self.usual_device(tensor.shape))
            if is_dtensor(tensor) and not self.is_placed_like_parameter(tensor):
                give_layout(self.scope, stored, tensor)
            elif is_sharded(self.parameter, self.held) and self.is_whole(tensor):
                self.scope.give_hint("whole", stored, True)
        if isinstance(self.held, Shard):
            tensors = {
                field: replace(self.held, local=one) if one.shape == self.held.local.shape else one
                for field, one in tensors.items()
            }
        self.declare(self.names, {"group": group, **summary}, tensors)
        if not other:
            return None
        path, scope = (
            self.slot(OTHER_STATE, self.names[0]).name,
            replace(self.scope, may_differ=True),
        )
        if is_sharded(self.parameter, self.held):
            scope = scope.held_by(PerRank(None))
            scope.give_hint("shard", path, [self.boxes(), self.is_portable(other)])
        save_contents(scope, path, other)

    def is_placed_like_parameter(self, tensor: Tensor) -> bool:
        parameter = self.parameter
        return is_dtensor(parameter) and (
            shares_spec(tensor, parameter)
            or (tensor.shape, tensor.placements) == (parameter.shape, parameter.placements)
        )

    def is_portable(self, other: dict[str, Any]) -> bool:
        """Whether no shape follows from the shard's. It must also be equal on all ranks."""
        flat, (whole, local) = flatten(other, "state"), self.shapes()
        cut = {mine for mine, size in zip(local, whole, strict=True) if mine != size}
        return not any(map(is_tensor, flat.in_parts.values())) and all(
            math.prod(leaf.shape) == 1 or (cut and not {*cut, math.prod(local)} & set(leaf.shape))
            for leaf in flat.leaves.values()
            if is_tensor(leaf) and not is_dtensor(leaf)
        )

    def restore(
        self,
        group: int | None,
        live: dict[str, Any],
        fields: dict[str, dict[str, str]],
        used: set[object],
    ) -> Callable[[], dict[str, Any] | None] | None:
        """Declares what is stored. The result gives the state once it has been read.

        A live tensor is filled in place unless its memory is `used` already.
        """
        entries, stored = self.scope.entries, self.scope.shared
        loads = [entries.will_load(self.slot("parameters", one)) for one in self.names]
        loaded = list(itertools.compress(self.names, loads))
        for name, is_loaded in zip(self.names, loads, strict=True):
            if not is_loaded:
                self.skip(name, fields.get(name.name, {}), bool(loaded))
        if not loaded:
            return None
        summary = stored.values[self.slot("parameters", loaded[0]).name]
        if group is not None and summary["group"] != group:
            raise MismatchError(
                f"{loaded[0].name} was saved in group {summary['group']}, "
                f"and is now in group {group}; nothing was loaded"
            )
        if not live and self.is_for_other_ranks(loaded[0], fields):
            self.declare(loaded, summary, {})
            return lambda: None
        step: Tensor = live.get("step")
        has_step = is_torch(step, "Tensor") and not step.shape and memory_of(step) not in used
        used.add(memory_of(step))
        usable = {field: value for field, value in live.items() if not is_value(value)}
        shared = {field: value for field, value in usable.items() if self.is_shared(value)}
        present = split_state(shared, "", {id(step): 0})[1]  # The count is not needed.
        for field, tensor in list(present.items()):
            if memory_of(tensor) in used or self.scope.index.is_touched_before(
                entries.component, tensor
            ):
                del present[field]
            used.add(memory_of(tensor))
        tensors = {
            field: self.room_for(whole, present.get(field))
            for field, whole in fields.get(loaded[0].name, {}).items()
        }
        self.declare(loaded, summary, tensors)
        others = [self.restore_other(name, live) for name in loaded]

        def state() -> dict[str, Any] | None:
            if summary["state"] is None:
                return None
            joined = join_state(summary, {f: getattr(t, "local", t) for f, t in tensors.items()})
            if has_step and "step" in summary["state"] and not summary.get("plain_step"):
                joined["step"] = step.fill_(summary["state"]["step"])
            return joined | {field: item for get in others for field, item in get().items()}

        return state

    def is_for_other_ranks(self, name: Slot, fields: dict[str, dict[str, str]]) -> bool:
        if not self.is_on_some_ranks:
            return False
        path, stored = self.slot(OTHER_STATE, name).name, self.scope.shared
        tensors = [
            *fields.get(name.name, {}).values(),
            *(one for one in stored.under(path) if one in stored.tensors),
        ]
        if not tensors:
            return (
                self.scope.is_as_saved
                and self.scope.entries.had(self.slot("parameters", name).name) is False
            )
        return not any(map(self.scope.is_on_offer, tensors))

    def stored_group(self) -> int | None:
        summaries = (
            self.scope.shared.values.get(self.slot("parameters", n).name) for n in self.names
        )
        return next((one["group"] for one in summaries if one), None)

    def skip(self, name: Slot, fields: dict[str, str], has_other_name: bool) -> None:
        slot = self.slot("parameters", name)
        slot.skipped = name.skipped or has_other_name
        self.scope.entries.value(slot, None, None)
        path = self.slot(OTHER_STATE, name).name
        self.scope.skip(
            {*fields.values(), *self.scope.shared.under(path), *self.scope.held_names(path)}
        )

    def room_for(self, name: str, live: Tensor) -> Tensor:
        torch, parameter = sys.modules["torch"], self.parameter
        dtype, shape = self.scope.shared.tensors[name]
        if is_lazy(parameter):
            return torch.empty(shape, dtype=getattr(torch, dtype), device=parameter.device)
        whole, local = self.shapes()
        if self.scope.cast and shape == whole and "float" in dtype:
            dtype = dtype_name(parameter)
        fits = is_torch(live, "Tensor") and dtype_name(live) == dtype
        if fits and is_dtensor(live) and list(live.shape) == shape:
            return live
        layout, is_whole = self.scope.hint("layout", name), self.scope.hint("whole", name)
        is_alike = shape == whole and not is_whole
        if layout and (meshes := [parameter.device_mesh] if is_dtensor(parameter) else []):
            return self.in_stored_form(name, new_dtensor(dtype, shape, layout, meshes, name), None)
        if shape != whole:
            self.require_unsharded(name, shape, bool(layout))
        wanted = local if is_alike and not is_dtensor(parameter) else shape
        if fits and not is_dtensor(live) and list(live.shape) == wanted:
            room = live
        elif is_alike:
            room = self.in_stored_form(name, parameter, getattr(torch, dtype))
        else:
            device = parameter.device if shape or self.scalars_on_device else "cpu"
            room = self.in_stored_form(
                name, torch.empty(wanted, dtype=getattr(torch, dtype), device=device), None
            )
        return replace(self.held, local=room) if is_alike and isinstance(self.held, Shard) else room

    def in_stored_form(self, name: str, like: Tensor, dtype: object) -> Tensor:
        order = self.scope.hint("axes", name)
        order = self.usual_order(like.shape) if order is None else order
        device = (
            None if is_dtensor(like) else stored_device(self.scope, name, self.parameter.device)
        )
        room = empty_like(like, order, dtype, device) if order or dtype or device else like
        return wrapped(self.scope, name, room, None)

    def require_unsharded(self, name: str, shape: list[int], was_dtensor: bool) -> None:
        """A field that is stored whole may have to be cut as the parameter is now."""
        whole, local = self.shapes()
        cut = {size for mine, size in zip(local, whole, strict=True) if mine != size}
        changed = was_dtensor or self.scope.entries.resized
        if (cut & set(shape) and changed) or (shape and is_flattened(self.parameter)):
            raise self.refusal(name)

    @staticmethod
    def refusal(name: str) -> MismatchError:
        return MismatchError(
            f"{name}: it is not known how this optimizer state is placed, so it resumes only on "
            "the ranks and shards that saved it; name the optimizer in leave_out to go on without"
        )

    def restore_other(self, name: Slot, live: dict[str, Any]) -> Callable[[], dict[str, Any]]:
        scope, path = self.scope, self.slot(OTHER_STATE, name).name
        holders = scope.entries.holders(path)
        had_summary = scope.entries.had(self.slot("parameters", name).name) is not False
        if not holders and not scope.shared.under(path):
            return dict
        if holders and not scope.entries.resized and not scope.own.under(path) and had_summary:
            return dict
        equal = all(one == next(iter(holders.values())) for one in holders.values())
        if holders:
            moved = scope.entries.resized or not scope.own.under(path)
            if moved and not equal:
                raise self.refusal(min(min(one) for one in holders.values()))
            scope = scope.held_by(PerRank(None, id=min(holders) if moved else "", on_resize="keep"))
        elif is_sharded(self.parameter, self.held):
            raise self.refusal(scope.shared.under(path)[0])
        meshes = [self.parameter.device_mesh] if is_dtensor(self.parameter) else []
        names = {*scope.own.under(path), *scope.shared.under(path)}
        boxes, is_portable = scope.hint("shard", path) or (self.boxes(), False)
        if boxes != self.boxes() and not (equal and is_portable):
            raise self.refusal(min(names))
        stored = {first_key(name, path) for name in names}
        # A restore with `strict=False` would mix what the optimizer has now into what is stored.
        scope = replace(scope, strict=True)
        rebuild = Rebuild(
            scope,
            path,
            {field: value for field, value in live.items() if field in stored},
            Rules(device=self.parameter.device, meshes=meshes, parts_aliases=True),
        )
        return rebuild.result
