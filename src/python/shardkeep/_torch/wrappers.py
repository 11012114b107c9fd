"""`torch.compile`, DDP and their like: what they wrap, and what they put into weights' names."""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from .imported import is_of, is_torch
from .private import COMPILED, WRAPPER_NAMES, own_part
from .types import Module, Optimizer

# The module and the name of each class, and the attribute with what it wraps.
WRAPPERS = (
    COMPILED,
    ("torch.nn.parallel", "DistributedDataParallel", "module"),
    ("torch.nn", "DataParallel", "module"),
    ("torch.distributed.optim", "ZeroRedundancyOptimizer", "optim"),
)


def wrapped_by(value: "Module | Optimizer") -> "Module | Optimizer | None":
    for module, name, attribute in WRAPPERS:
        if is_of(value, module, name):
            return getattr(value, attribute)
    return None


def unwrap(value: "Module | Optimizer") -> "Module | Optimizer":
    """What has the state. DDP would add a prefix, and ZeRO would need its state gathered."""
    return value if (inner := wrapped_by(value)) is None else unwrap(inner)


def parts_of(module: Module) -> list[Module]:
    """What its wrappers have of their own, and at last what they wrap. They share one path."""
    if (inner := wrapped_by(module)) is None:
        return [module]
    own = own_part(module, inner)
    return parts_of(inner) if own is None else [own, *parts_of(inner)]


def has_usual_methods(optimizer: Optimizer) -> bool:
    base = sys.modules["torch"].optim.Optimizer
    return (
        isinstance(optimizer, base)
        and type(optimizer).state_dict is base.state_dict
        and type(optimizer).load_state_dict is base.load_state_dict
    )


def delegate_of(optimizer: Optimizer) -> Optimizer:
    """What an optimizer such as accelerate's hands its calls on to. Those calls are still made."""
    inner = getattr(optimizer, "optimizer", None)
    if has_usual_methods(optimizer) or not is_torch(inner, "optim", "Optimizer"):
        return optimizer
    return delegate_of(inner)


def stored_name(key: str) -> str:
    """Without what `torch.compile` adds, also to a part of a module."""
    return key.replace(f"{COMPILED[2]}.", "")


def without_wrappers(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in WRAPPER_NAMES)


def unwrapped_names(names: Iterable[str]) -> dict[str, str]:
    """A `module` is a wrapper's only if it has nothing beside it, unlike an averaged model's."""
    paths = {
        name: tuple(part for part in name.split(".") if part not in WRAPPER_NAMES) for name in names
    }
    children: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for path in paths.values():
        for depth, part in enumerate(path):
            children[path[:depth]].add(part)
    return {
        name: ".".join(
            part
            for depth, part in enumerate(path)
            if depth == len(path) - 1 or children[path[:depth]] != {"module"}
        )
        or name
        for name, path in paths.items()
    }


def barest_name(name: str) -> str:
    """Without anything that may be a wrapper's."""
    *owners, last = name.split(".")
    return ".".join([*(part for part in owners if part not in (*WRAPPER_NAMES, "module")), last])


def through_wrappers(live: Collection[str], stored: Collection[str]) -> dict[str, str]:
    """The stored name for each live one, where only wrappers differ and there is no doubt."""
    ours = [name for name in live if name not in stored]
    theirs = [name for name in stored if name not in live]
    uses = Counter(map(barest_name, [*ours, *theirs]))
    by_bare = {barest_name(name): name for name in theirs}
    return {
        name: by_bare[bare]
        for name in ours
        if (bare := barest_name(name)) in by_bare and uses[bare] == 2
    }
