"""What `torch.compile`, DDP and their like put into the names of weights."""

from collections import defaultdict
from collections.abc import Iterable

WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")


def unwrapped_names(names: Iterable[str]) -> dict[str, str]:
    """A `module` is a wrapper's only if it has nothing beside it, unlike an averaged model's."""
    paths = {
        name: tuple(part for part in name.split(".") if part not in WRAPPERS) for name in names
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
    return ".".join([*(part for part in owners if part not in (*WRAPPERS, "module")), last])
