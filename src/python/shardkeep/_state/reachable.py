"""What the program's objects refer to, such as the modules and optimizers in a wrapper."""

import collections
import types
from collections.abc import Iterator
from typing import Any

from .._torch.imported import is_torch
from .._torch.tensors import is_tensor
from .._torch.types import Module, Optimizer
from .._torch.wrappers import has_usual_methods
from .._tree.kinds import SCALARS, items_of

DEEPEST = 6
# An object may refer to a whole program, or to its data.
MOST_PLACES = 20_000
NOT_SEARCHED = (type, types.ModuleType, types.FunctionType, types.MethodType)


def places_in(root: object) -> Iterator[tuple[Any, Any, Any]]:
    """The nearest first, each as a container, a key and a value. An object's attributes count as a
    dict. It does not go into modules and PyTorch's own optimizers.
    """
    waiting, seen, count = collections.deque([(root, 0)]), {id(root)}, 0
    while waiting:
        node, depth = waiting.popleft()
        container = node if isinstance(node, dict | list | tuple) else getattr(node, "__dict__", ())
        if len(container) > MOST_PLACES - count:
            continue
        count += len(container)
        for key, value in list(items_of(container)):
            if type(value) in SCALARS:
                continue
            yield container, key, value
            is_end = is_tensor(value) or is_torch(value, "nn", "Module")
            is_end = is_end or (is_torch(value, "optim", "Optimizer") and has_usual_methods(value))
            if depth < DEEPEST and not (
                is_end or isinstance(value, NOT_SEARCHED) or id(value) in seen
            ):
                seen.add(id(value))
                waiting.append((value, depth + 1))


def found_in(root: object, *kind: str) -> list[Any]:
    """Those of a class of PyTorch, each once."""
    values = (value for *_, value in places_in([root]))
    return list({id(one): one for one in values if is_torch(one, *kind)}.values())


def modules_in(root: object) -> list[Module]:
    return found_in(root, "nn", "Module")


def optimizers_in(root: object) -> list[Optimizer]:
    return found_in(root, "optim", "Optimizer")
