"""An optimizer whose state is stored by the names of its parameters."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._core import Slot
from .._errors import MismatchError
from .._torch.tensors import memory_of
from .._torch.types import Optimizer, Tensor
from .._torch.wrappers import delegate_of, has_usual_methods, unwrap
from .._tree.flatten import is_value
from .._tree.kinds import SavedOptimizer
from .._tree.names import join
from .contents import save_contents
from .index import Named
from .inherited import ABSENT, INHERITED, is_builtin, note_inherited, still_inherited
from .optimizer_format import (
    EXTRA,
    NOT_OPTIONS,
    Numbers,
    fields_by_parameter,
    is_option,
    load_options,
    numbers_on_devices,
    options_of,
)
from .optimizer_load import load_into
from .parameter_state import ParameterState
from .rebuild import Rebuild, Rules
from .scope import Scope
from .stages import StoredOptimizers, take_list_itself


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


def held_as(places: list[Named]) -> object:
    return places[0].value if places else None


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
        self.homes = [path] * len(self.names)  # The stored optimizer of each parameter.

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
        is_pytorch_s = is_builtin(delegate_of(self.inner))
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
                    home,
                    p,
                    held_as(self.places.get(id(p), [])),
                    names,
                    is_pytorch_s,
                    bool(group.get("capturable") or group.get("fused")),
                ),
            )
            for (number, group, p), names, home in zip(listed, self.names, self.homes, strict=True)
            if id(p) in self.numbers
        ]

    def find_moved(self) -> None:
        """Looks for parameters that the optimizers of other pipeline stages have saved."""
        stored = StoredOptimizers(self.scope, self.path)
        for number, slots in enumerate(self.names if stored.paths else ()):
            if found := stored.find([slot.name for slot in slots]):
                self.homes[number], moved = found[0], Slot(found[1])
                moved.skipped = slots[0].skipped
                self.names[number] = [moved]

    def stored_groups(self, regroups: bool) -> list[str]:
        """For each group, the stored one with its options."""
        names = [
            join(self.homes[0] if self.homes else self.path, f"groups/{n}")
            for n in range(len(self.groups))
        ]
        found: dict[int, str] = {}
        values = self.scope.shared.values
        for number, _, member in self.members() if regroups else ():
            if (stored := member.stored_group()) is None:
                continue
            name = join(member.path, f"groups/{stored}")
            names[number] = found.setdefault(number, name)
            if values.get(name) != values.get(names[number]):
                raise MismatchError(
                    f"group {number} has parameters that were saved with the different options of "
                    f"{names[number]} and {name}; nothing was loaded"
                )
        return names

    def options_of(self, group: dict[str, Any], name: str, known: Numbers) -> dict[str, Any]:
        options = options_of(
            {k: v for k, v in group.items() if k not in NOT_OPTIONS and is_option(v)}, name, known
        )
        if not isinstance(self.optimizer, SavedOptimizer):
            options["optimizer"] = kind_of(self.optimizer, group)
        return options

    def save(self) -> None:
        scope, known = self.scope, numbers_on_devices(self.groups, self.contents["state"].values())
        inherited = set(map(id, still_inherited(self.inner)))
        for number, group in enumerate(self.groups):
            name = join(self.path, f"groups/{number}")
            scope.entries.value(Slot(name), self.options_of(group, name, known), None)
        scope.marker(Slot(join(self.path, "order")), [slots[0].name for slots in self.names])
        for group, key, member in self.members():
            state = self.contents["state"].get(key, {})
            if not state or id(member.parameter) in inherited:
                member.scope = replace(scope, precedence=INHERITED if state else ABSENT)
            member.save(group, state, known)
        if extra := self.extra():
            save_contents(scope, join(self.path, EXTRA), extra)

    def declare_groups(self, sources: list[str]) -> dict[int, Any]:
        """Returns the stored options of each group that is loaded."""
        scope, options = self.scope, {}
        for number, (name, group) in enumerate(zip(sources, self.groups, strict=True)):
            stored, kind = scope.shared.values.get(name, {}), kind_of(self.optimizer, group)
            if stored.get("optimizer", kind) != kind:
                raise MismatchError(
                    f"it was saved from {stored['optimizer']}, and this is {kind}; "
                    "nothing was loaded"
                )
            scope.marker(Slot(name), None)
            if scope.entries.will_load(Slot(name)):
                options[number] = stored
        return options

    def restore(self) -> None:
        """Makes the tensors that the restore fills. The optimizer gets them only if it succeeds."""
        self.find_moved()
        scope, homes = self.scope, list(dict.fromkeys(self.homes)) or [self.path]
        has_moved = homes != [self.path]
        regroups = has_moved or bool(scope.hint("regroup", self.path))  # DCP flattens groups away.
        options = self.declare_groups(self.stored_groups(regroups))
        for home in homes:
            groups = scope.shared.under(join(home, "groups")) if has_moved else []
            for name in (*groups, *scope.shared.under(join(home, "order"))):
                scope.marker(Slot(name), None)
        take_list_itself(scope, self.path)
        fields = {home: fields_by_parameter(scope.shared.tensors, join(home, "")) for home in homes}
        used = {memory_of(parameter) for parameter in parameters_of(self.optimizer)}
        members, live = self.members(), self.contents["state"]
        states = {
            key: member.restore(
                None if regroups else group, live.get(key, {}), fields[member.path], used
            )
            for group, key, member in members
        }
        inherited = [member.parameter for *_, member in members if member.was_inherited]
        report, is_alone = scope.entries.report(), scope.entries.ranks == 1
        extra: Callable[[], dict[str, Any]] = self.extra  # An import has none, for one.
        if scope.shared.under(path := join(homes[0], EXTRA)):
            extra = Rebuild(
                scope, path, self.extra(), Rules(parts_aliases=True, is_shared=True)
            ).result

        def load() -> None:
            self.load(options, states, extra())
            is_known = is_alone or report.is_as_saved
            note_inherited(
                self.inner, inherited if is_known else [one.parameter for *_, one in members]
            )

        if join(homes[0], "groups/0") in scope.shared:
            scope.entries.after_restore(load)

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
