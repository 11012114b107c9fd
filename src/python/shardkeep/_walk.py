"""Turns the components of a Python state into the core's entries."""

from collections.abc import Callable, Mapping, MutableMapping
from functools import partial
from typing import Any

from . import _core
from ._errors import MisuseError
from ._kinds import contents_of, has_string_keys, is_plain, is_stateful, unwrap
from ._nesting import ITSELF, KIND, join, kind_of
from ._optimizer import OptimizerWalk, Parameters, SavedOptimizer, is_walkable
from ._placement import PerRank, Shard, is_dtensor
from ._random import RNG
from ._room import Room
from ._tensors import Declarer, Mode, is_tensor, is_torch
from ._values import DEEPEST, decode, encode, like

State = Mapping[str, Any]
Setter = Callable[[Any], object]


class Walk:
    """One component, in one save or restore."""

    def __init__(self, state: State, entries: _core.Entries, mode: Mode) -> None:
        self.state = state
        self.entries = entries
        self.stored = entries.stored(None)
        self.tensors = Declarer(entries, self.stored is not None, mode)
        self.holder: PerRank | None = None
        self.buffers: set[str] = set()

    def slot(self, path: str) -> _core.Slot:
        slot = self.entries.slot(path or ITSELF)
        slot.buffer = path in self.buffers
        if self.holder:
            slot.place_per_rank(self.holder.id, self.holder.on_resize == "keep")
        return slot

    def visit(self, path: str, value: Any, assign: Setter | None) -> None:
        """`assign` puts a restored value in this one's place, where that can be done."""
        if is_tensor(value):
            self.tensors.declare(self.slot(path), value)
        elif isinstance(value, RNG):
            if path:
                raise MisuseError(f"{path}: an RNG must be a component of its own")
            value._declare(self.entries)
        elif isinstance(value, PerRank):
            self.visit_per_rank(path, value)
        elif isinstance(value, SavedOptimizer) or is_torch(value, "optim", "Optimizer"):
            self.visit_optimizer(path, value)
        elif is_torch(value, "nn", "Module"):
            self.visit_module(path, unwrap(value))
        elif is_stateful(value):
            self.visit_object(path, value)
        elif not is_plain(value):
            self.visit_container(path, value, assign)
        elif path or not has_string_keys(value):
            self.visit_value(path, value, assign)
        else:
            self.visit_dict_of_values(value, assign)

    def visit_value(self, path: str, value: Any, assign: Setter | None) -> None:
        def load(stored: Any) -> None:
            new = like(value, decode(stored))
            if type(value) is type(new) and isinstance(value, dict | list | set):
                value.clear()  # In place, for those who refer to it.
                value.extend(new) if isinstance(value, list) else value.update(new)
            elif assign:
                assign(new)
            elif new != value:
                raise MisuseError(f"{path}: it cannot be restored in place; put it in a dict")

        self.entries.value(self.slot(path), encode(value, path or "it"), load)

    def visit_dict_of_values(self, values: Any, assign: Setter | None) -> None:
        """Such a component comes back whole, whatever keys it has now."""
        stored = self.entries.stored(self.holder.id) if self.holder else self.stored
        names = stored[1].keys() if stored and not stored[0] and isinstance(values, dict) else set()
        if ITSELF in names:
            return self.visit_value("", values, assign)
        self.visit_container("", values, assign)
        for name in sorted(names - values.keys()):
            self.visit_value(name, None, partial(values.__setitem__, name))

    def visit_container(self, path: str, container: Any, assign: Setter | None = None) -> None:
        if path.count("/") > DEEPEST:
            raise MisuseError(
                f"{path[:80]}: it nests deeper than {DEEPEST} levels, or contains itself"
            )
        if kind := kind_of(container):
            slot = self.entries.slot(join(path, KIND))
            slot.buffer = True
            self.entries.value(slot, kind, None)
        elif not has_string_keys(container):
            raise MisuseError(
                f"{path}: the keys of a dict that has tensors must be all str or all int"
            )
        target = list(container) if isinstance(container, tuple) and assign else container
        mutable = isinstance(target, MutableMapping | list)
        for key, item in list(target.items() if isinstance(target, Mapping) else enumerate(target)):
            self.visit(join(path, key), item, partial(target.__setitem__, key) if mutable else None)
        if assign and target is not container:
            self.entries.after_restore(lambda: assign(getattr(container, "_make", tuple)(target)))

    def visit_per_rank(self, path: str, holder: PerRank) -> None:
        if holder.on_resize not in ("refuse", "keep"):
            raise MisuseError(f"{path}: on_resize is 'refuse' or 'keep'")
        outer, self.holder = self.holder, holder
        self.visit(path, holder.value, partial(setattr, holder, "value"))
        self.holder = outer

    def visit_optimizer(self, path: str, optimizer: Any) -> None:
        if is_walkable(optimizer) and not self.holder:
            walk = OptimizerWalk(self.entries, self.tensors, self.stored, path)
            return walk.run(optimizer, self.parameters)
        if any(is_dtensor(p) for group in optimizer.param_groups for p in group["params"]):
            raise MisuseError(
                f"{path or 'it'}: an optimizer over DTensors must keep all its state by parameter, "
                "and cannot be PerRank"
            )
        self.visit_object(path, optimizer)

    def visit_module(self, path: str, module: Any) -> None:
        original, contents = contents_of(module)
        # Buffers may differ between ranks, as BatchNorm's do, and the lowest rank's are stored.
        others = [name for name, item in contents.items() if not is_torch(item, "nn", "Parameter")]
        self.buffers |= {join(path, name) for name in others if is_torch(contents[name], "Tensor")}
        self.visit_container(path, contents)

        def load() -> None:
            original.update(zip(list(original), contents.values(), strict=True))
            module.load_state_dict(original)

        # Parameters are filled where they are. Anything else may be a copy that a hook has made.
        if others:
            self.entries.after_restore(load)

    def visit_object(self, path: str, owner: Any) -> None:
        contents = [owner.state_dict()]
        if stored := self.entries.stored(self.holder.id) if self.holder else self.stored:
            if (
                not path
                and stored[1].keys() == {"state"}
                and not stored[0]
                and "state" not in contents[0]
            ):
                path = "state"  # That is how C++ stores such an object.
            assert self.stored is not None
            room = Room(
                stored,
                self.stored[1],
                lambda name: self.entries.will_load(self.slot(name)),
                bool(self.holder),
            )
            contents[0] = room.fit(path, contents[0])
        self.visit(path, contents[0], partial(contents.__setitem__, 0))
        self.entries.after_restore(lambda: owner.load_state_dict(contents[0]))

    def parameters(self) -> Parameters:
        """Each tensor of the state that an optimizer might train."""
        found: Parameters = {}

        def search(component: str, path: str, value: Any) -> None:
            if is_torch(value, "nn", "Module"):
                value = contents_of(unwrap(value))[1]
            if is_torch(value, "Tensor") or isinstance(value, Shard):
                tensor = value.local if isinstance(value, Shard) else value
                found.setdefault(id(tensor), []).append((component, path or ITSELF, value))
            elif isinstance(value, Mapping | list | tuple) and path.count("/") < DEEPEST:
                for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                    search(component, join(path, key), item)

        for component, value in self.state.items():
            search(component, "", value)
        return found


def role_of(value: object) -> str:
    if is_torch(value, "nn", "Module"):
        return "model"
    return "scheduler" if is_torch(value, "optim", "lr_scheduler", "LRScheduler") else ""


def core_state(state: State, mode: Mode) -> _core.State:
    """The components are looked up and walked only when a save or restore needs them."""
    if not has_string_keys(state):
        raise MisuseError('a state is a dict of named components, such as {"model": model}')

    def walk(name: str, entries: _core.Entries) -> None:
        assign = partial(state.__setitem__, name) if isinstance(state, MutableMapping) else None
        Walk(state, entries, mode).visit("", state[name], assign)

    result = _core.State()
    for name, value in state.items():
        result.add(name, partial(walk, name), role_of(value))
    return result
