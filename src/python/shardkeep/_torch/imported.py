"""Looks at modules that the program has imported. Nothing here imports one."""

import functools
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


# A walk asks these several times of each tensor, and a class's answer never changes.
@functools.lru_cache(maxsize=256)
def is_dtensor_class(kind: type) -> bool:
    return getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None) in kind.__mro__


@functools.lru_cache(maxsize=256)
def is_lazy_class(kind: type) -> bool:
    return (
        getattr(sys.modules.get("torch.nn.parameter"), "UninitializedTensorMixin", None)
        in kind.__mro__
    )


def is_dtensor(value: Any) -> bool:
    return is_dtensor_class(value.__class__)


def is_lazy(value: Any) -> bool:
    return is_lazy_class(value.__class__)


def is_plain(value: object) -> bool:
    """Whether it is a dense tensor or parameter of PyTorch's own class, as nearly all are."""
    tensor: Any = value
    return (
        (torch := sys.modules.get("torch")) is not None
        and (type(value) is torch.Tensor or type(value) is torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)
    )


def class_name(value: object) -> str:
    return f"{type(value).__module__}:{type(value).__qualname__}"


def find_class(name: str) -> type | None:
    """The class that `class_name` named, or None. The caller must check what kind it is."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None
