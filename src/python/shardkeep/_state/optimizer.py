"""Optimizers, stored by parameter name where they can be, and otherwise as any other object."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from .._core import Slot
from .._errors import MismatchError
from .._placement import PerRank
from .._torch.imported import is_dtensor, is_torch
from .._torch.private import is_flattened
from .._torch.tensors import is_tensor, memory_of
from .._torch.types import Optimizer, Tensor
from .._torch.wrappers import delegate_of, has_usual_methods, unwrap
from .._tree.flatten import flatten, is_value
from .._tree.kinds import SavedOptimizer, is_stateful
from .._tree.names import join
from .contents import save_contents
from .index import Named
from .objects import restore_contents, restore_object, save_object
from .optimizer_format import (
    EXTRA,
    NOT_OPTIONS,
    fields_by_parameter,
    is_option,
    load_options,
    options_of,
)
from .optimizer_load import load_into
from .parameter_state import ParameterState, is_sharded
from .rebuild import Rebuild, Rules
from .scope import Scope


def is_optimizer(value: object) -> bool:
    """Wrappers count too, which need not derive from PyTorch's class."""
    if isinstance(value, SavedOptimizer) or is_torch(value, "optim", "Optimizer"):
        return True
    groups = getattr(value, "param_groups", None) if is_stateful(value) else None
    return isinstance(groups, list) and all(
        isinstance(one, dict) and "params" in one for one in groups
    )


def kind_of(optimizer: Optimizer, group: dict[str, Any]) -> str:
    name: str = type(delegate_of(unwrap(optimizer))).__name__
    return "AdamW" if name == "Adam" and group.get("decoupled_weight_decay") else name


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def has_usual_form(contents: object, optimizer: Optimizer) -> bool:
    """Whether a `state_dict` has groups like the optimizer's, and states by their numbers."""
    if not isinstance(contents, Mapping) or not isinstance(contents.get("state"), Mapping):
        return False
    groups = contents.get("param_groups")
    return isinstance(groups, list) and [len(group.get("params", ())) for group in groups] == [
        len(group["params"]) for group in optimizer.param_groups
    ]


class Placing:
    """Where the state has an optimizer's parameters, and so how the optimizer can be stored."""

    def __init__(self, scope: Scope, optimizer: Optimizer) -> None:
        self.inner, parameters = unwrap(optimizer), parameters_of(optimizer)
        self.contents = self.inner.state_dict()
        self.places = {
            id(p): [] if is_flattened(p) else scope.index.places_of(p) for p in parameters
        }
        self.is_flat = any(map(is_flattened, parameters)) and not scope.index.has_unsharded_fsdp
        self.is_sharded = self.is_flat or any(
            is_sharded(p, held_as(self.places[id(p)])) for p in parameters
        )
        usual = has_usual_methods(self.inner) and all(
            is_torch(p, "Tensor") for p in self.inner.state
        )
        self.by_parameter = (
            (usual or self.is_sharded)
            and not self.is_flat
            and has_usual_form(self.contents, self.inner)
        )


def save_optimizer(scope: Scope, path: str, optimizer: Optimizer) -> None:
    if isinstance(optimizer, SavedOptimizer):
        if not optimizer.knows_groups:
            scope.give_hint("regroup", path, True)
        contents = {"state": optimizer.state, "param_groups": optimizer.param_groups}
        return ByParameter(scope, path, optimizer, contents, {}).save()
    if scope.holder:
        return save_object(scope, path, optimizer)
    placing = Placing(scope, optimizer)
    if placing.by_parameter:
        return ByParameter(scope, path, optimizer, placing.contents, placing.places).save()
    is_own = placing.is_flat or (placing.is_sharded and has_unplaced_tensors(placing.contents))
    save_contents(scope.held_by(PerRank(None)) if is_own else scope, path, placing.contents)


def restore_optimizer(scope: Scope, path: str, optimizer: Optimizer) -> None:
    if scope.shared.under(path) or scope.own.under(path):
        scope.index.loaded_optimizers |= {id(optimizer), id(delegate_of(optimizer))}
    if scope.holder:
        return restore_object(scope, path, optimizer)
    placing = Placing(scope, optimizer)
    is_stored = scope.shared.under(path) or scope.held_names(path)
    if join(path, "groups/0") in scope.shared if is_stored else placing.by_parameter:
        order = scope.shared.values.get(join(path, "order"), ())
        return ByParameter(
            scope, path, optimizer, placing.contents, placing.places, order
        ).restore()
    if was_saved_per_rank(scope, path, placing.is_sharded):
        scope = scope.held_by(PerRank(None))
    restore_contents(scope, path, placing.inner, placing.contents)


def held_as(places: list[Named]) -> object:
    return places[0].value if places else None


def has_unplaced_tensors(contents: object) -> bool:
    leaves = flatten(contents, "it").leaves.values()
    return any(
        is_tensor(one) and not is_dtensor(one) and getattr(one, "shape", ()) for one in leaves
    )


def was_saved_per_rank(scope: Scope, path: str, sharded: bool) -> bool:
    """Refuses state that is not placed as the parameters are now."""
    own = scope.held_names(path)
    if own and (scope.entries.resized or not sharded):
        raise ParameterState.refusal(max(own))
    if sharded and not own and scope.hint("keys", path) is not None:
        for name in scope.shared.under(path):
            if scope.shared.tensors.get(name, ("", []))[1] and not scope.hint("layout", name):
                raise ParameterState.refusal(name)
    return bool(own)


class ByParameter:
    def __init__(
        self,
        scope: Scope,
        path: str,
        optimizer: Optimizer,
        contents: Any,
        places: dict[int, list[Named]],
        stored_order: Sequence[str] = (),
    ) -> None:
        self.scope, self.path, self.optimizer, self.places = scope, path, optimizer, places
        self.inner = unwrap(optimizer)
        self.runs_hooks = has_usual_form(contents, self.inner)
        self.contents = contents if self.runs_hooks else self.contents_without_hooks()
        packed = self.contents["param_groups"]
        self.numbers = {
            id(parameter): number
            for group, numbered in zip(self.inner.param_groups, packed, strict=True)
            for parameter, number in zip(group["params"], numbered["params"], strict=True)
        }
        self.groups = packed if self.inner is optimizer else optimizer.param_groups
        self.names = self.find_names(stored_order)

    def contents_without_hooks(self) -> dict[str, Any]:
        """The stored state is by parameter, and the optimizer's `state_dict` has another form."""
        if not has_usual_methods(self.inner):
            raise MismatchError("it was saved by parameter, and this optimizer's state_dict is not")
        return {"state": self.inner.state, "param_groups": self.inner.param_groups}

    def extra(self) -> dict[str, Any]:
        """What belongs to no parameter."""
        rest = {key: item for key, item in self.contents.items() if key != "param_groups"}
        numbers = set(self.numbers.values())
        loose = {key: item for key, item in rest.pop("state").items() if key not in numbers}
        own = {
            str(n): one for n, group in enumerate(self.groups) if (one := self.tensors_of(group))
        }
        return rest | ({"state": loose} if loose else {}) | ({"param_groups": own} if own else {})

    def tensors_of(self, group: dict[str, Any]) -> dict[str, Any]:
        """What an optimizer keeps in a group that is no option."""
        defaults = getattr(delegate_of(self.inner), "defaults", None)
        return {
            name: item
            for name, item in group.items()
            if name not in NOT_OPTIONS
            and not is_value(item)
            and (
                not is_option(item)
                or (defaults and name not in defaults and not name.endswith("lr"))
            )
        }

    def find_names(self, stored_order: Sequence[str]) -> list[list[Slot]]:
        """For each parameter, all its names. Without one it goes by its number, as `#0`."""
        given = [
            (p, name)
            for group in self.optimizer.param_groups
            for p, name in zip(
                group["params"],
                group.get("param_names") or [None] * len(group["params"]),
                strict=True,
            )
        ]
        if stored_order and all(name.startswith("#") for name in stored_order):
            return [[Slot(f"#{number}")] for number in range(len(given))]
        uses = Counter(one.name for p, _ in given for one in self.places.get(id(p), []))
        names = []
        for number, (parameter, own_name) in enumerate(given):
            slots = []
            for component, name, _ in self.places.get(id(parameter), []):
                slots.append(self.scope.entries.slot_of(component, name))
                if uses[name] > 1:  # Two modules have it.
                    slots[-1].name = f"{component}.{slots[-1].name}"
            fallback = own_name or (parameter if isinstance(parameter, str) else f"#{number}")
            # A save may not have known the parameter by its memory.
            if number < len(stored_order) and stored_order[number] == fallback:
                slots = [slot for slot in slots if slot.name == fallback] and slots
            names.append(slots or [Slot(fallback)])
        return names

    def members(self) -> list[tuple[int, Any, ParameterState]]:
        """For each parameter whose state is here: its group, its key in the state, and itself."""
        is_builtin = type(delegate_of(self.inner)).__module__.startswith("torch.optim.")
        listed = [
            (number, group, parameter)
            for number, group in enumerate(self.optimizer.param_groups)
            for parameter in group["params"]
        ]
        return [
            (
                number,
                self.numbers[id(p)],
                ParameterState(
                    self.scope,
                    self.path,
                    p,
                    held_as(self.places.get(id(p), [])),
                    names,
                    is_builtin,
                    bool(group.get("capturable") or group.get("fused")),
                ),
            )
            for (number, group, p), names in zip(listed, self.names, strict=True)
            if id(p) in self.numbers
        ]

    def stored_groups(self) -> list[int]:
        """For each group, the stored one with its options. DCP flattens groups away."""
        numbers = list(range(len(self.groups)))
        if self.scope.hint("regroup", self.path):
            for number, _, member in self.members():
                if (stored := member.stored_group()) is not None:
                    numbers[number] = stored
        return numbers

    def declare_group(
        self, number: int, group: dict[str, Any], load: Callable[[Any], object] | None
    ) -> None:
        slot = Slot(join(self.path, f"groups/{number}"))
        options = options_of(
            {k: v for k, v in group.items() if k not in NOT_OPTIONS and is_option(v)}, slot.name
        )
        if not isinstance(self.optimizer, SavedOptimizer):
            kind = options["optimizer"] = kind_of(self.optimizer, group)
            stored = self.scope.shared.values.get(slot.name, {}) if load else {}
            if stored.get("optimizer", kind) != kind:
                raise MismatchError(
                    f"it was saved from {stored['optimizer']}, and this is {kind}; "
                    "nothing was loaded"
                )
        self.scope.entries.value(slot, options, load)

    def declare_order(self) -> None:
        self.scope.marker(Slot(join(self.path, "order")), [slots[0].name for slots in self.names])

    def save(self) -> None:
        for number, group in enumerate(self.groups):
            self.declare_group(number, group, None)
        self.declare_order()
        for group, key, member in self.members():
            member.save(group, self.contents["state"].get(key, {}))
        if extra := self.extra():
            save_contents(self.scope, join(self.path, EXTRA), extra)

    def restore(self) -> None:
        """Makes the tensors that the restore fills. The optimizer gets them only if it succeeds."""
        scope, path = self.scope, join(self.path, EXTRA)
        options: dict[int, Any] = {}
        sources = self.stored_groups()
        for number, group in dict(zip(sources, self.groups, strict=True)).items():
            self.declare_group(number, group, partial(options.__setitem__, number))
        if join(self.path, "order") in scope.shared:
            self.declare_order()
        fields = fields_by_parameter(scope.shared.tensors, join(self.path, ""))
        used = {memory_of(parameter) for parameter in parameters_of(self.optimizer)}
        states = {
            key: member.restore(sources[group], self.contents["state"].get(key, {}), fields, used)
            for group, key, member in self.members()
        }
        extra: Callable[[], dict[str, Any]] = self.extra  # An import has none, for one.
        if scope.shared.under(path):
            extra = Rebuild(scope, path, self.extra(), Rules(parts_aliases=True)).result
        if join(self.path, "groups/0") in scope.shared:
            scope.entries.after_restore(
                lambda: self.load(
                    {n: options[s] for n, s in enumerate(sources) if s in options}, states, extra()
                )
            )

    def load(self, options: dict[int, Any], states: dict[Any, Any], extra: dict[str, Any]) -> None:
        live = self.contents["state"]
        restored = {key: get() if get else live.get(key) for key, get in states.items()}
        state = {key: one for key, one in restored.items() if one is not None}
        groups = [dict(group) for group in self.contents["param_groups"]]
        for number, stored in options.items():
            load_options(groups[number], stored)
            if self.inner is not self.optimizer:
                load_options(self.optimizer.param_groups[number], stored)
        for number, tensors in extra.get("param_groups", {}).items():
            groups[int(number)].update(tensors)
        contents = extra | {"state": state | extra.get("state", {}), "param_groups": groups}
        if self.runs_hooks:
            load_into(self.inner, contents)
        else:
            self.inner.__setstate__(contents | {"state": defaultdict(dict, contents["state"])})
