"""What the components of one state know of each other, in one save or restore."""

import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._placement import Shard
from .._torch.imported import is_dtensor, is_of, is_torch
from .._torch.tensors import memory_of
from .._tree.kinds import is_object, is_plain, items_of
from .._tree.names import ITSELF, join
from .._tree.tagged import fields_of, is_record
from .._tree.values import Above, inside

State = Mapping[str, Any]


class Found(NamedTuple):
    component: str
    name: str
    value: Any  # The tensor or Shard, as the state has it.


def unwrap(module: Any) -> Any:
    """DDP would put a prefix before each name."""
    inner = getattr(module, "_orig_mod", module)
    parallel = is_torch(inner, "nn", "parallel", "DistributedDataParallel") or is_torch(
        inner, "nn", "DataParallel"
    )
    return inner.module if parallel else inner


def stored_name(key: str) -> str:
    """Without what `torch.compile` adds."""
    return key.replace("_orig_mod.", "")


def takes(function: Any, keyword: str) -> bool:
    given = inspect.signature(function).parameters
    return keyword in given or any(one.kind is one.VAR_KEYWORD for one in given.values())


class Survey:
    def __init__(self, state: State) -> None:
        self.state = state
        self.modules: dict[int, tuple[Any, Any]] = {}
        self.loaded_optimizers: set[int] = set()  # By `id`.

    def contents_of(self, module: Any) -> Any:
        """Its `state_dict`, which may be costly or collective, and so is called once."""
        if id(module) not in self.modules:
            words = {"keep_vars": True} if takes(module.state_dict, "keep_vars") else {}
            self.modules[id(module)] = module, module.state_dict(**words)
        return self.modules[id(module)][1]

    def search(self, path: str, value: Any, above: Above = ()) -> Iterator[tuple[str, Any]]:
        """The modules and tensors outside any other object."""
        if isinstance(value, Shard) or is_torch(value, "Tensor") or is_torch(value, "nn", "Module"):
            yield path, value
        elif isinstance(value, Mapping | list | tuple) and not is_plain(value, path):
            above = inside(above, value, path)
            for key, item in items_of(value):
                yield from self.search(join(path, key), item, above)
        elif is_record(value) and not is_object(value):
            yield from self.search(path, fields_of(value), inside(above, value, path))

    @functools.cached_property
    def tensors(self) -> list[Found]:
        found = []
        for component, whole in self.state.items():
            for path, value in self.search("", whole):
                if not is_torch(value, "nn", "Module"):
                    found.append(Found(component, path or ITSELF, value))
                    continue
                for key, item in self.contents_of(unwrap(value)).items():
                    if is_torch(item, "Tensor"):
                        found.append(Found(component, join(path, stored_name(key)), item))
        return found

    def index_by(self, identity: Any) -> dict[object, list[Found]]:
        index: dict[object, list[Found]] = {}
        for one in self.tensors:
            tensor = one.value.local if isinstance(one.value, Shard) else one.value
            index.setdefault(identity(tensor), []).append(one)
        return index

    @functools.cached_property
    def by_object(self) -> dict[object, list[Found]]:
        return self.index_by(id)

    @functools.cached_property
    def by_memory(self) -> dict[object, list[Found]]:
        return self.index_by(memory_of)

    def places_of(self, parameter: Any) -> list[Found]:
        """Where the state has it: itself, or else a view or a detached tensor of its memory."""
        return self.by_object.get(id(parameter)) or self.by_memory.get(memory_of(parameter), [])

    def meshes(self) -> list[Any]:
        return [one.value.device_mesh for one in self.tensors if is_dtensor(one.value)]

    @functools.cached_property
    def has_unsharded_fsdp(self) -> bool:
        """Whether the first FSDP is in the state, and has every parameter whole on every rank."""
        strategies = {
            part.sharding_strategy.name
            for whole in self.state.values()
            for _, value in self.search("", whole)
            for part in (value.modules() if is_torch(value, "nn", "Module") else ())
            if is_of(part, "torch.distributed.fsdp", "FullyShardedDataParallel")
        }
        return strategies == {"NO_SHARD"}
