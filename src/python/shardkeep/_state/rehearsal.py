"""Finds out which of its tensors a `load_state_dict` only passes on, before it is called.

Those can be filled in place, and the code cannot tell. All others need a second copy. The function
is run on stand-ins for everything that it can reach, its globals too, so the run changes nothing.
If what it does depends on something that a stand-in does not know, nothing counts as passed on.
"""

import builtins
import contextlib
import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from .._torch.imported import is_torch
from .._torch.private import (
    has_usual_state_dict,
    hooks_after_loading,
    is_pytorch_s_loader,
    loading_steps,
)
from .._torch.spans import Spans
from .._torch.tensors import is_tensor, memory_of
from .._torch.types import Module
from .._torch.wrappers import without_wrappers
from .._tree.kinds import SCALARS, is_container, is_object, is_plain, leaves_of
from .reachable import names_in, optimizers_in, places_in
from .stand_ins import UNKNOWN, StandIn, Undecided, is_stored, real_of, stand_ins_in

HARMLESS: tuple[object, ...] = (all, any, bool, dict, enumerate, getattr, hasattr, isinstance)
HARMLESS += (iter, len, list, map, next, range, reversed, set, setattr, sorted, str, tuple, zip)
FACTS = ("shape", "dtype", "device", "ndim", "requires_grad")
SAME_VALUES = ("detach", "to", "cpu", "cuda", "contiguous")
LISTINGS = ("parameters", "buffers", "children", "modules", "items", "keys", "values")
DCP_SETTERS = ("set_state_dict", "set_model_state_dict", "set_optimizer_state_dict")
LIBRARIES = {*sys.stdlib_module_names, "numpy", "torch"}
TRANSPARENT = {*SCALARS, StandIn, slice, range, type, type(...)}
MOST_CALLS = 200_000  # A loop may wait for the effect of a call that is not made.


class Rehearsal:
    """The first two sets have tensors by their `memory_of`."""

    def __init__(self) -> None:
        self.passed: set[object] = set()  # The stored one has gone into the live one.
        self.spoilt: set[object] = set()  # The two must be apart.
        self.touched = Spans()  # The live tensors that may have been read or changed.
        self.exposed: dict[int, object] = {}  # What unknown code may have changed.
        self.calls = 0
        self.stored: list[weakref.ref[StandIn]] = []
        # These have all that the program would keep.
        self.made: dict[int, tuple[object, Any]] = {}
        self.assigned: dict[tuple[int, str], object] = {}
        self.followed: list[object] = []

    def contents(self, live: Any) -> object:
        """What the function is given. The stored values are not known yet."""
        if is_tensor(live):
            self.stored.append(weakref.ref(tensor := StandIn(self, live, is_stored=True)))
            return tensor
        if not is_container(live) or (len(live) > 100 and is_plain(live)):
            return None if live is None else self.unknown()
        if isinstance(live, list | tuple):
            return list(map(self.contents, live))
        return {key: self.contents(item) for key, item in live.items()}

    def stand_in(self, real: Any) -> Any:
        if type(real) in SCALARS or any(real is one for one in HARMLESS):
            return real
        if id(real) not in self.made:
            self.made[id(real)] = real, StandIn(self, real)
            if isinstance(real, dict) and not is_object(real):
                items = {self.stand_in(key): self.stand_in(item) for key, item in real.items()}
                self.made[id(real)] = real, items
            elif type(real) in (list, tuple, set):
                self.made[id(real)] = real, type(real)(map(self.stand_in, real))
        return self.made[id(real)][1]

    def unknown(self, *involved: object) -> StandIn:
        """The result of code that is not followed, which may do anything to what it is given."""
        if not all(type(leaf) in TRANSPARENT for _, leaf in leaves_of(involved)):
            raise Undecided  # An iterator or a lambda may have any stand-in in it.
        for one in stand_ins_in(involved):
            if is_stored(one):
                self.spoilt.add(memory_of(real_of(one)))
            elif id(real_of(one)) not in self.exposed:
                self.expose(real_of(one))
        return StandIn(self, UNKNOWN)

    def expose(self, real: object) -> None:
        for *_, value in places_in([real], is_thorough=True):
            if id(value) in self.exposed:
                continue
            self.exposed[id(value)] = value
            is_module = is_torch(value, "nn", "Module")
            for tensor in (*value.parameters(), *value.buffers()) if is_module else [value]:
                self.touched.add(tensor)

    def copy(self, target: object, source: object) -> object:
        if is_stored(target) or not is_stored(source):
            self.unknown(target, source)
            return target
        memory = memory_of(real_of(source))
        if self.touched.overlaps(real_of(source)):
            self.spoilt.add(memory)
        if memory == memory_of(real_of(target)):
            self.passed.add(memory)
        else:
            self.touched.add(real_of(target))
        return target

    def attribute(self, owner: StandIn, name: str) -> object:
        real = real_of(owner)
        if real is UNKNOWN:
            return owner
        if (id(real), name) in self.assigned:
            return self.unless_changed(real, self.assigned[id(real), name])
        if is_tensor(real) and name not in FACTS:
            if name in SAME_VALUES:
                return lambda *_, **__: owner
            if name == "copy_":
                return lambda source, *_, **__: self.copy(owner, source)
            return owner if name == "data" else self.unknown(owner)
        of_class = getattr(type(real), name, None)
        if isinstance(of_class, property) and not is_tensor(real):
            return self.follow(of_class.fget, (owner,), {})
        if isinstance(of_class, functools.cached_property) and name not in vars(real):
            return self.unknown(owner)
        return self.unless_changed(real, self.stand_in(getattr(real, name)))

    def unless_changed(self, owner: object, value: object) -> object:
        is_stale = id(owner) in self.exposed and type(value) in SCALARS and not is_tensor(owner)
        return self.unknown() if is_stale else value

    def call(self, real: Any, given: tuple[Any, ...], words: dict[str, Any]) -> object:
        self.calls += 1
        if self.calls > MOST_CALLS:
            raise Undecided
        owner, name, callee = None, getattr(real, "__name__", ""), self.stand_in(real)
        if isinstance(real, types.MethodType):
            owner, real = real.__self__, real.__func__
            given = (self.stand_in(owner), *given)
        if is_torch(owner, "nn", "Module") and name.removeprefix("named_") in LISTINGS:
            return self.stand_in(list(real(owner, *given[1:], **words)))
        if is_torch(owner, "nn", "Module") and name == "state_dict" and not given[1:] and not words:
            return self.state_dict_of(owner)
        if not any(map(is_stored, stand_ins_in([given, words]))):
            if str(getattr(real, "__module__", "torch")).partition(".")[0] not in LIBRARIES:
                with contextlib.suppress(Undecided, Exception):
                    return self.follow(real, given, words)
            return self.unknown(callee, given, words)
        if not is_pytorch_s_loader(real):
            return self.follow(real, given, words)
        if name in DCP_SETTERS or is_torch(owner, "optim", "Optimizer"):
            self.hand_over(stand_ins_in([given, words]))
        elif name == "load_state_dict":
            contents = given[1] if given[1:] else words["state_dict"]
            self.load_module(
                owner, {without_wrappers(key): one for key, one in contents.items()}, ""
            )
        elif name == "_load_from_state_dict":
            self.load_own(owner, *given[1:3])
        else:
            return self.unknown(given, words)
        return self.unknown()

    def follow(self, function: Any, given: tuple[Any, ...], words: dict[str, Any]) -> object:
        if not inspect.isfunction(function):
            return self.unknown(self.stand_in(function), given, words)
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        first = real_of(given[0]) if given and not is_container(given[0]) else None

        def parent(*classes: object) -> object:
            chosen = map(real_of, classes) if classes else (cells["__class__"].cell_contents, first)
            return self.stand_in(super(*chosen))

        reached = vars(builtins) | function.__globals__
        names = {name: self.stand_in(reached[name]) for name in names_in(code) & reached.keys()}
        names["super"] = parent
        names["__builtins__"] = {
            "__import__": lambda name, _, __, *rest: self.stand_in(
                __import__(name, function.__globals__, None, *rest)
            )
        }
        closure = tuple(types.CellType(self.stand_in(one.cell_contents)) for one in cells.values())
        twin = types.FunctionType(code, names, None, self.stand_in(function.__defaults__), closure)
        twin.__kwdefaults__ = self.stand_in(function.__kwdefaults__)
        self.followed.append(twin)
        return twin(*given, **words)

    def state_dict_of(self, module: Module) -> object:
        """Calling it might be collective."""
        if not has_usual_state_dict(module):
            return self.unknown(self.stand_in(module))
        return {
            without_wrappers(name): self.stand_in(tensor)
            for listing in (module.named_parameters, module.named_buffers)
            for name, tensor in listing(remove_duplicate=False)
        }

    def hand_over(self, involved: list[StandIn]) -> None:
        """To PyTorch's code that gives modules and optimizers what is theirs."""
        takers = [real_of(one) for one in involved]
        own = {
            memory_of(leaf)
            for optimizer in optimizers_in(takers)
            for _, leaf in leaves_of([optimizer.state, optimizer.param_groups])
        } - {
            memory_of(p)
            for one in optimizers_in(takers)
            for group in one.param_groups
            for p in group["params"]
        }
        for module in takers:
            if is_torch(module, "nn", "Module") and not any(map(loading_steps, module.modules())):
                own.update(map(memory_of, (*module.parameters(), *module.buffers())))
        for one in filter(is_stored, involved):
            if memory_of(real_of(one)) in own:
                self.copy(real_of(one), one)
            else:
                self.unknown(one)

    def load_module(self, module: Module, contents: dict[str, object], prefix: str) -> None:
        version = {"version": self.unknown()}
        for step in (steps := loading_steps(module)):
            try:
                self.call(step, (contents, prefix, version, True, [], [], []), {})
            except (Undecided, Exception):
                self.unknown(self.stand_in(step), self.stand_in(module), contents)
        if not steps:
            self.load_own(module, contents, prefix)
        for name, part in module.named_children():
            start = without_wrappers(f"{prefix}{name}.")
            self.load_module(
                part, {key: one for key, one in contents.items() if key.startswith(start)}, start
            )
        for hook in hooks_after_loading(module):
            if not is_pytorch_s_loader(hook):
                self.unknown(self.stand_in(hook), self.stand_in(module))

    def load_own(self, module: Module, contents: dict[str, object], prefix: str) -> None:
        for listing in (module.named_parameters, module.named_buffers):
            for name, tensor in listing(recurse=False, remove_duplicate=False):
                if prefix + name in contents:
                    self.copy(self.stand_in(tensor), contents[prefix + name])


def rehearse(load: Callable[..., object], live: object) -> Rehearsal:
    """Afterwards, `passed` has the tensors in `live` that get their stored values from `load`, and
    are used in no other way.
    """
    play = Rehearsal()
    try:
        given = [play.contents(live)]
        if play.stored:
            play.call(load, (given.pop(),), {})
    except (Undecided, Exception):
        play.passed.clear()
        play.expose(load)
    play.spoilt |= {memory_of(real_of(one)) for ref in play.stored if (one := ref()) is not None}
    play.passed -= play.spoilt
    return play
