"""Turns the components of a Python state into the core's entries."""

import sys
from collections.abc import Callable, Mapping, MutableMapping
from functools import partial
from typing import Any

from . import _core
from ._errors import MisuseError
from ._nesting import ITSELF, KIND, join, kind_of, nest
from ._optimizer import OptimizerWalk, Parameters, SavedOptimizer
from ._placement import PerRank
from ._random import RNG
from ._tensors import Declarer, Mode, empty, is_tensor, is_torch
from ._values import DEEPEST, decode, encode

State = Mapping[str, Any]
Setter = Callable[[Any], object]


def is_stateful(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether it can be stored as one value, if at all."""
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return depth > DEEPEST or all(is_plain(item, depth + 1) for item in items)
    return not (
        is_tensor(value) or is_stateful(value) or isinstance(value, PerRank | RNG | SavedOptimizer)
    )


def unwrap(module: Any) -> Any:
    """DDP and `torch.compile` would put a prefix before each name."""
    while (
        hasattr(module, "_orig_mod")
        or is_torch(module, "nn", "parallel", "DistributedDataParallel")
        or is_torch(module, "nn", "DataParallel")
    ):
        module = module._orig_mod if hasattr(module, "_orig_mod") else module.module
    return module


class Walk:
    """One component, in one save or restore."""

    def __init__(self, state: State, entries: _core.Entries, mode: Mode) -> None:
        self.state = state
        self.entries = entries
        self.stored = entries.stored()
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
            OptimizerWalk(self.entries, self.tensors, self.stored, path).run(value, self.parameters)
        elif is_torch(value, "nn", "Module"):
            self.visit_module(path, unwrap(value))
        elif is_stateful(value):
            self.visit_object(path, value)
        elif is_plain(value) and (path or not has_string_keys(value)):
            self.visit_value(path, value, assign)
        else:
            self.visit_container(path, value)

    def visit_value(self, path: str, value: Any, assign: Setter | None) -> None:
        def load(stored: Any) -> None:
            new = decode(stored)
            if type(value) is type(new) and isinstance(value, dict | list):
                value.clear()  # In place, for those who refer to it.
                value.update(new) if isinstance(value, dict) else value.extend(new)
            elif assign:
                assign(new)
            elif new != value:
                raise MisuseError(
                    f"{path}: it cannot be restored in place; put it in a dict or list"
                )

        self.entries.value(self.slot(path), encode(value, path or "it"), load)

    def visit_container(self, path: str, container: Any) -> None:
        if path.count("/") > DEEPEST:
            raise MisuseError(
                f"{path[:80]}: it nests deeper than {DEEPEST} levels, or contains itself"
            )
        if kind := kind_of(container):
            self.entries.value(self.slot(join(path, KIND)), kind, None)
        elif not has_string_keys(container):
            raise MisuseError(
                f"{path}: the keys of a dict that has tensors must be all str or all int"
            )
        mutable = isinstance(container, MutableMapping | list)
        for key, item in list(
            container.items() if isinstance(container, Mapping) else enumerate(container)
        ):
            self.visit(
                join(path, key), item, partial(container.__setitem__, key) if mutable else None
            )

    def visit_per_rank(self, path: str, holder: PerRank) -> None:
        if holder.on_resize not in ("refuse", "keep"):
            raise MisuseError(f"{path}: on_resize is 'refuse' or 'keep'")
        outer, self.holder = self.holder, holder
        self.visit(path, holder.value, partial(setattr, holder, "value"))
        self.holder = outer

    def visit_module(self, path: str, module: Any) -> None:
        contents = module.state_dict(keep_vars=True)
        # Buffers may differ between ranks, as BatchNorm's do, and the lowest rank's are stored.
        self.buffers |= {
            join(path, name)
            for name, item in contents.items()
            if is_torch(item, "Tensor") and not is_torch(item, "nn", "Parameter")
        }
        self.visit_container(path, contents)
        # Parameters are filled where they are. Anything else may be a copy that a hook has made.
        if self.stored and not all(is_torch(item, "nn", "Parameter") for item in contents.values()):
            self.entries.after_restore(lambda: module.load_state_dict(contents))

    def visit_object(self, path: str, owner: Any) -> None:
        contents = [owner.state_dict()]
        if self.stored is None:
            self.visit(path, contents[0], None)
            return
        if (
            not path
            and self.stored[1].keys() == {"state"}
            and not self.stored[0]
            and "state" not in contents[0]
        ):
            path = "state"  # That is how C++ stores such an object.
        contents[0] = self.fit(path, contents[0])
        self.visit(path, contents[0], partial(contents.__setitem__, 0))
        self.entries.after_restore(lambda: owner.load_state_dict(contents[0]))

    def fit(self, path: str, live: Any) -> Any:
        """A copy of an object's state with room for the tensors that it makes only later."""
        assert self.stored is not None
        tensors, values = self.stored
        if self.holder or is_stateful(live) or is_tensor(live):
            return live
        if (path or ITSELF) in values:
            return None if is_plain(live) and self.entries.will_load(self.slot(path)) else live
        if (path or ITSELF) in tensors and is_plain(live):
            return empty(*tensors[path or ITSELF], "torch" in sys.modules)[0]
        start = join(path, "")
        below = {
            name.removeprefix(start): None for name in (*tensors, *values) if name.startswith(start)
        }
        if not below or not self.entries.will_load(self.slot(start + next(iter(below)))):
            return live
        items = (
            live.items()
            if isinstance(live, Mapping)
            else enumerate(live)
            if isinstance(live, list | tuple)
            else ()
        )
        known = {str(key): item for key, item in items}
        for name in below:
            parts = name.split("/")  # A key of its own may have a slash in it.
            if name != KIND and not any(
                "/".join(parts[: end + 1]) in known for end in range(len(parts))
            ):
                known[parts[0]] = None
        fitted = {key: self.fit(join(path, key), item) for key, item in known.items()}
        kind = values.get(join(path, KIND))
        return nest({**fitted, KIND: kind}) if kind else fitted

    def parameters(self) -> Parameters:
        """By its `id`, the component and name of each tensor that an optimizer might train."""
        found: Parameters = {}

        def search(component: str, path: str, value: Any) -> None:
            if is_torch(value, "nn", "Module"):
                value = unwrap(value).state_dict(keep_vars=True)
            if is_torch(value, "Tensor") or (is_tensor(value) and hasattr(value, "local")):
                found.setdefault(id(getattr(value, "local", value)), []).append(
                    (component, path or ITSELF, value)
                )
            elif isinstance(value, Mapping | list | tuple) and path.count("/") < DEEPEST:
                for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                    search(component, join(path, key), item)

        for component, value in self.state.items():
            search(component, "", value)
        return found


def has_string_keys(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(key, str) for key in value)


def core_state(state: State, mode: Mode) -> _core.State:
    """The components are looked up and walked only when a save or restore needs them."""
    if not has_string_keys(state):
        raise MisuseError('a state is a dict of named components, such as {"model": model}')

    def walk(name: str, entries: _core.Entries) -> None:
        assign = partial(state.__setitem__, name) if isinstance(state, MutableMapping) else None
        Walk(state, entries, mode).visit("", state[name], assign)

    result = _core.State()
    for name, value in state.items():
        is_scheduler = is_torch(value, "optim", "lr_scheduler", "LRScheduler")
        result.add(
            name,
            partial(walk, name),
            "model" if is_torch(value, "nn", "Module") else "scheduler" if is_scheduler else "",
        )
    return result
