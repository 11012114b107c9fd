"""Modules. Their tensors are filled in place, but for those that their own code must see apart."""

import contextlib
import copy
import sys
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from .._errors import MismatchError, MisuseError
from .._torch import compound
from .._torch.imported import is_lazy, is_plain, is_torch
from .._torch.private import EXTRA_STATE, loads_in_its_own_way, metadata_of, set_metadata
from .._torch.tensors import is_tensor, memory_of
from .._torch.types import Module, Tensor
from .._torch.wrappers import stored_name
from .._tree.names import first_key, hint_name, join
from .._tree.values import decode
from .adapters import is_adapted
from .contents import save_contents
from .converted import declare_converted
from .foreign import adopt_adapter, adopt_names
from .index import takes
from .nested import note_models, recall_models
from .rebuild import Rebuild, Rules
from .rehearsal import rehearse
from .scope import Scope
from .stages import moved_weights


def is_one_tensor(item: object) -> bool:
    return is_plain(item) or (is_tensor(item) and compound.take_apart(item) is None)


def versions_in(contents: dict[str, object]) -> dict[str, int]:
    """For each part of a module, the `_version` by which its class may migrate older weights."""
    return {
        stored_name(f"{name}.")[:-1]: facts["version"]
        for name, facts in metadata_of(contents).items()
        if type(facts.get("version")) is int
    }


def distinct_parts(scope: Scope, path: str, module: Module) -> list[Module]:
    parts = scope.index.parts_of(module)
    names: set[str] = set()
    for part in parts if len(parts) > 1 else ():
        own = set(map(stored_name, scope.index.contents_of(part)))
        if both := names & own:
            raise MisuseError(
                f"{join(path, min(both))}: both a wrapper and the module in it have this name"
            )
        names |= own
    return parts


def save_module(scope: Scope, path: str, module: Module) -> None:
    for part in distinct_parts(scope, path, module):
        save_part(scope, path, part)


def save_part(scope: Scope, path: str, module: Module) -> None:
    if not scope.holder:
        note_models(scope, path, module)
    of_buffers = replace(scope, buffer=True)
    parameters = None
    contents = scope.index.contents_of(module)
    if versions := versions_in(contents):  # The stages of a pipeline each give their own.
        part = zlib.crc32(" ".join(versions).encode())
        scope.held_by(None).give_hint("versions", join(path, part), versions)
    for key, item in contents.items():
        is_buffer = not is_torch(item, "nn", "Parameter") and is_torch(item, "Tensor")
        if is_buffer:  # Or a parameter that a `state_dict` of the program's has detached.
            parameters = parameters or {memory_of(one) for one in module.parameters()} | {None}
            is_buffer = memory_of(item) not in parameters
        chosen, name = of_buffers if is_buffer else scope, join(path, stored_name(key))
        if is_one_tensor(item) and not key.endswith(EXTRA_STATE):
            chosen.tensor(name, item)
        else:
            save_contents(chosen, name, item)


class ModuleRestore:
    """A part that loads in its own way decides on the names and shapes below it."""

    def __init__(self, scope: Scope, path: str, module: Module, live: dict[str, Any]) -> None:
        """`live` is its `state_dict`, or the part of that which is to be restored."""
        self.scope, self.path, self.module, self.live = scope, path, module, live
        self.prefixes = tuple(
            f"{name}." if name else ""
            for name, part in module.named_modules(remove_duplicate=False)
            if loads_in_its_own_way(part)
        )
        self.moved = moved_weights(scope, path, list(self.live))
        self.rules, self.spoilt = Rules((), module, keeps_dtype=True), set()
        if self.prefixes:
            play = rehearse(module.load_state_dict, self.live)
            self.rules, self.spoilt = replace(self.rules, in_place=play.passed), play.spoilt
            scope.index.touched.setdefault(scope.entries.component, []).append(play.touched)
        self.report = scope.entries.report()
        self.getters: dict[str, Callable[[], Tensor]] = {}
        self.left_to_module: list[str] = []  # It has these keys, and the checkpoint does not.
        self.offered: list[str] = []  # The checkpoint has these, and no rank does.

    def name_of(self, key: str) -> str:
        own = join(self.path, stored_name(key))
        if key not in self.moved or self.scope.slot(own).skipped:
            return own
        return join(self.moved[key], stored_name(key))

    def is_stored(self, key: str) -> bool:
        name = self.scope.slot(self.name_of(key)).name
        return bool(self.scope.shared.under(name) or self.scope.own.under(name))

    def declare(self) -> None:
        stored = {key for key in self.live if self.is_stored(key)}
        if self.prefixes:
            self.offer_unclaimed()
        if not stored and not self.offered:
            self.prefixes = ()
        filled = {memory_of(self.live[key]) for key in stored} if self.prefixes else set()
        for key, home in self.moved.items():
            if self.scope.slot(join(self.path, stored_name(key))).skipped:
                self.scope.skip(self.scope.shared.under(join(home, stored_name(key))))
        for key, item in sorted(self.live.items(), key=lambda one: one[0] not in stored):
            lacks = key.startswith(self.prefixes) and key not in stored
            if lacks and memory_of(item) not in filled and self.is_left_to_module(key):
                self.left_to_module.append(key)
            else:
                self.getters[key] = self.declare_item(key, item, key in stored)
        if stored or self.offered:
            self.scope.entries.after_restore(self.load)

    def is_left_to_module(self, key: str) -> bool:
        """What is skipped stays as it is, and what other ranks hold is the core's to judge."""
        name = self.name_of(key)
        return not self.scope.slot(name).skipped and not self.scope.entries.holders(name)

    def declare_item(self, key: str, item: Tensor, is_stored: bool) -> Callable[[], object]:
        scope, name = self.scope, self.name_of(key)
        if key.endswith(EXTRA_STATE):
            return Rebuild(scope, name, item, Rules((), self.module)).result
        slot = scope.slot(name)
        facts = scope.stored_here.tensors.get(slot.name)
        if is_lazy(item) and facts and scope.entries.will_load(slot):
            room = sys.modules["torch"].empty(facts[1], dtype=item.dtype, device=item.device)
            scope.tensor(name, room)
            return partial(materialize, item, room)
        if converted := declare_converted(scope, name, item):
            return converted
        if is_stored and not is_one_tensor(item):  # Its parts are those that are stored.
            scope = replace(scope, strict=True)
        is_spoilt = bool(self.spoilt) and memory_of(item) in self.spoilt
        if is_stored and (key.startswith(self.prefixes) or is_spoilt):
            return Rebuild(scope, name, item, self.rules).result
        if not is_one_tensor(item):
            return Rebuild(scope, name, item, Rules(keeps_dtype=True)).result
        if self.rules.rooms:  # A tied weight goes where its other name does.
            item = self.rules.rooms.get(memory_of(item), item)
        if (first := scope.weights.get(name)) is not None and first[0] is not self.module:
            return lambda: first[1]  # An earlier stage has it too.
        scope.weights[name] = self.module, item
        scope.tensor(name, item, self.module)
        return lambda: item

    def offer_unclaimed(self) -> None:
        """Such as an older name of a weight, or a buffer that the module makes when it loads."""
        start = join(self.path, "")
        known = {self.name_of(key) for key in self.live}
        for name in self.scope.entries.unclaimed():
            key = first_key(name, self.path)
            owners = [one for one in self.prefixes if key.startswith(stored_name(one))]
            if not name.startswith(start) or not owners or join(self.path, key) in known:
                continue
            known.add(join(self.path, key))
            rebuild = Rebuild(self.scope, join(self.path, key), None, Rules())
            if rebuild.is_stored and self.scope.entries.will_load(self.scope.entries.slot(name)):
                key = owners[-1] + key.removeprefix(stored_name(owners[-1]))
                self.offered.append(key)
                self.getters[key] = rebuild.result

    def stored_metadata(self) -> dict[str, Any]:
        versions = {
            name: version
            for path in {self.path, *self.moved.values()}
            for hint in self.scope.shared.hints_below("versions", path)
            if hint.removeprefix(hint_name("versions", join(path, "0"), "")[:-1]).isdigit()
            for name, version in decode(self.scope.shared.values[hint]).items()
        }
        metadata = copy.deepcopy(metadata_of(self.live))
        for name, facts in metadata.items():
            stored = versions.get(stored_name(f"{name}.")[:-1])
            if stored is not None and f"{name}.".lstrip(".") in self.prefixes:
                facts["version"] = stored
        return dict(metadata)

    def load(self) -> None:
        contents = copy.copy(self.live)
        if self.prefixes and metadata_of(contents):
            set_metadata(contents, self.stored_metadata())
        for key in self.left_to_module:
            del contents[key]
        for key, get in self.getters.items():
            item = get()
            is_parameter = is_torch(item, "nn", "Parameter") and not is_lazy(item)
            contents[key] = item.detach() if is_parameter else item
        load = self.module.load_state_dict
        try:
            # The core has compared tied weights under their own names, but not under others.
            with tie_guard(self.live) if self.offered else contextlib.nullcontext():
                result = load(contents, strict=False) if takes(load, "strict") else load(contents)
        except KeyError:
            if not self.left_to_module:
                raise
            raise MismatchError(f"missing: {', '.join(self.left_to_module)}") from None
        except RuntimeError as error:
            if "Error(s) in loading state_dict" not in str(error):
                raise
            raise MismatchError(" ".join(str(error).split())) from error
        for key in set(getattr(result, "missing_keys", ())) & set(self.left_to_module):
            self.report.missing(self.name_of(key))
        for key in getattr(result, "unexpected_keys", ()) if self.offered else ():
            self.report.unexpected(self.name_of(key))


def tie_guard(live: dict[str, object]) -> Any:
    """A context in which different values cannot be copied into one of these tensors."""
    torch = sys.modules["torch"]
    names = {memory_of(item): key for key, item in live.items() if is_tensor(item)}
    loaded = set()

    def copy_once(
        _: object, function: Any, types: object, given: Any = (), words: Any = None
    ) -> Any:
        if function is torch.Tensor.copy_ and (memory := memory_of(given[0])) in names:
            target, source = given[:2]
            if memory_of(source) != memory:
                if memory in loaded and not torch.equal(target, source.to(target)):
                    raise MismatchError(
                        f"{names[memory]} shares its memory with another weight, and they were "
                        "saved with different contents"
                    )
                loaded.add(memory)
        return function(*given, **words or {})

    return type(
        "TieGuard", (torch.overrides.TorchFunctionMode,), {"__torch_function__": copy_once}
    )()


def materialize(lazy: Tensor, values: Tensor) -> Tensor:
    """The lazy tensor takes the memory over, so there is no second copy."""
    lazy.materialize((0,))
    lazy.data = values
    return values


def restore_module(scope: Scope, path: str, module: Module) -> None:
    parts = distinct_parts(scope, path, module)
    recall_models(scope, path, parts[-1])
    if scope.entries.is_foreign:
        if is_adapted(parts[-1]) and (live := adopt_adapter(scope, path, parts[-1])):
            ModuleRestore(replace(scope, cast=True), path, parts[-1], live).declare()
            return
        scope = adopt_names(scope, path, parts[-1])
    for part in parts:  # The wrapped one is last, since it may be offered all that is unclaimed.
        ModuleRestore(scope, path, part, scope.index.contents_of(part)).declare()
