"""What the components of one state know of each other, in one save or restore."""

import functools
import inspect
import itertools
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._errors import MismatchError, MisuseError
from .._placement import Shard
from .._torch.imported import is_dtensor, is_of, is_torch
from .._torch.spans import Spans
from .._torch.tensors import memory_of
from .._torch.types import Mesh, Module, Tensor
from .._torch.wrappers import parts_of, stored_name, unwrap, without_wrappers
from .._tree.compare import is_same
from .._tree.flatten import Flat, flatten
from .._tree.kinds import is_stateful
from .._tree.names import ITSELF, join
from .loads import Loads
from .reachable import modules_in

State = Mapping[str, Any]
# No parameter's name has these.
RECORD_TAGS = re.compile(r"(?<![^/])\.(dataclass/fields|namespace)/")


class Named(NamedTuple):
    component: str
    name: str
    value: Tensor  # Or the Shard or module, as the state has it.


def takes(function: Callable[..., object], keyword: str) -> bool:
    given = inspect.signature(function).parameters
    return keyword in given or any(one.kind is one.VAR_KEYWORD for one in given.values())


def flatten_component(name: str, tree: object) -> Flat:
    """Another component may be the one that is being walked, so an error names this one."""
    try:
        return flatten(tree)
    except MisuseError as error:
        raise MisuseError(f"in {name}: {error}") from error


class StateIndex:
    def __init__(self, state: State) -> None:
        self.state = state
        self.modules: dict[int, tuple[Module, dict[str, Any]]] = {}
        self.parts: dict[int, tuple[Module, list[Module]]] = {}
        self.objects: dict[int, tuple[object, object]] = {}
        # These two are by an optimizer's `id`.
        self.loaded_optimizers: set[int] = set()
        self.settings: dict[int, list[dict[str, object]]] = {}
        # A restore may meet one thing in two places. These three are by `id`.
        self.first_places: dict[int, tuple[object, tuple[str, str]]] = {}
        self.filled: dict[int, object] = {}
        self.given: dict[int, tuple[object, Callable[[], object]]] = {}
        self.loads = Loads()
        self.touched: dict[str, list[Spans]] = {}  # By the load hooks of each component's modules.

    def require_alike(self, live: object, contents: Callable[[], object]) -> None:
        """For a thing that cannot be replaced, and is about to be given these contents."""
        _, first = self.given.setdefault(id(live), (live, contents))
        if first is not contents and not is_same(first(), contents()):
            raise MismatchError(
                "it shares its memory with another, and they were saved with different contents"
            )

    def is_touched_before(self, component: str, tensor: Tensor) -> bool:
        earlier = itertools.takewhile(component.__ne__, self.state) if self.touched else ()
        return any(one.overlaps(tensor) for name in earlier for one in self.touched.get(name, ()))

    def parts_of(self, module: Module) -> list[Module]:
        if id(module) not in self.parts:
            self.parts[id(module)] = module, parts_of(module)
        return self.parts[id(module)][1]

    def contents_of(self, module: Module) -> dict[str, Any]:
        """Its `state_dict`, which may be costly or collective, and so is called once."""
        if id(module) not in self.modules:
            words = {"keep_vars": True} if takes(module.state_dict, "keep_vars") else {}
            self.modules[id(module)] = module, module.state_dict(**words)
        return self.modules[id(module)][1]

    def contents_of_object(self, owner: Any) -> Any:
        """For a restore, which may walk the state several times."""
        if id(owner) not in self.objects:
            self.objects[id(owner)] = owner, owner.state_dict()
        return self.objects[id(owner)][1]

    @functools.cached_property
    def leaves(self) -> list[Named]:
        """Those outside any object or deque, which may name a parameter."""
        return [
            Named(component, RECORD_TAGS.sub("", path), leaf)
            for component, tree in self.state.items()
            if not (flat := flatten_component(component, tree)).is_value
            for path, leaf in (flat.leaves | flat.in_parts).items()
            if ".deque/" not in path
        ]

    @functools.cached_property
    def tensors(self) -> list[Named]:
        found = []
        for component, path, leaf in self.leaves:
            if isinstance(leaf, Shard) or is_torch(leaf, "Tensor"):
                found.append(Named(component, path or ITSELF, leaf))
            elif is_torch(leaf, "nn", "Module"):
                found += [
                    Named(component, join(path, stored_name(key)), item)
                    for part in self.parts_of(leaf)
                    for key, item in self.contents_of(part).items()
                    if is_torch(item, "Tensor")
                ]
        return found

    def index_by(self, identity: Callable[[object], object]) -> dict[object, list[Named]]:
        index: dict[object, list[Named]] = {}
        for one in self.tensors:
            tensor = one.value.local if isinstance(one.value, Shard) else one.value
            index.setdefault(identity(tensor), []).append(one)
        return index

    @functools.cached_property
    def by_object(self) -> dict[object, list[Named]]:
        return self.index_by(id)

    @functools.cached_property
    def by_memory(self) -> dict[object, list[Named]]:
        return self.index_by(memory_of)

    def places_of(self, parameter: Tensor) -> list[Named]:
        """Where the state has it: itself, or else a view or a detached tensor of its memory."""
        return self.by_object.get(id(parameter)) or self.by_memory.get(memory_of(parameter), [])

    @functools.cached_property
    def in_wrappers(self) -> dict[int, list[Named]]:
        """By `id`, the parameters of the modules that objects refer to."""
        found: dict[int, list[Named]] = {}
        for component, path, leaf in self.leaves:
            for module in modules_in(leaf) if is_stateful(leaf) else ():
                for key, one in unwrap(module).named_parameters():
                    found.setdefault(
                        id(one), [Named(component, join(path, without_wrappers(key)), one)]
                    )
        return found

    @functools.cached_property
    def meshes(self) -> list[Mesh]:
        tensors = [*self.tensors, *(one for (one,) in self.in_wrappers.values())]
        return list({one.value.device_mesh for one in tensors if is_dtensor(one.value)})

    @functools.cached_property
    def devices(self) -> list[int]:
        """The indices of the accelerators that its tensors and modules are on, in rising order."""
        named = [*self.tensors, *(one for (one,) in self.in_wrappers.values())]
        tensors = [getattr(one.value, "local", one.value) for one in named]
        return sorted(
            {one.device.index for one in tensors if is_torch(one, "Tensor") and not one.is_cpu}
            - {None}
        )

    @functools.cached_property
    def has_unsharded_fsdp(self) -> bool:
        """Whether FSDP1 is in the state, and has every parameter whole on every rank."""
        strategies = {
            part.sharding_strategy.name
            for *_, leaf in self.leaves
            for part in (leaf.modules() if is_torch(leaf, "nn", "Module") else ())
            if is_of(part, "torch.distributed.fsdp", "FullyShardedDataParallel")
        }
        return strategies == {"NO_SHARD"}
