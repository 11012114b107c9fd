"""Looks at modules that the program has imported. Nothing here imports one."""

import sys
from typing import Any


def is_torch(value: object, *path: str) -> bool:
    """Whether the value is of a class of PyTorch, such as `"nn", "Module"`."""
    found: Any = sys.modules.get("torch")
    for name in path:
        found = getattr(found, name, None)
    return found is not None and isinstance(value, found)


def is_of(value: object, module: str, name: str) -> bool:
    found = getattr(sys.modules.get(module), name, None)
    return found is not None and isinstance(value, found)


def is_dtensor(value: object) -> bool:
    return is_of(value, "torch.distributed.tensor", "DTensor")


def is_lazy(value: object) -> bool:
    return is_of(value, "torch.nn.parameter", "UninitializedTensorMixin")


def class_name(value: object) -> str:
    return f"{type(value).__module__}:{type(value).__qualname__}"


def find_class(name: str) -> type | None:
    """The class that `class_name` named, or None. The caller must check what kind it is."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None
