"""What the program's objects refer to, such as the modules and optimizers in a wrapper."""

import collections
import functools
import gc
import types
from collections.abc import Iterator
from typing import Any

from .._torch.imported import is_torch
from .._torch.tensors import is_tensor
from .._torch.types import Module, Optimizer
from .._torch.wrappers import has_usual_methods
from .._tree.kinds import SCALARS, items_of

DEEPEST = 8
# An object may refer to a whole program, or to its data.
MOST_PLACES = 20_000


def names_in(code: types.CodeType) -> set[str]:
    inner = (names_in(one) for one in code.co_consts if isinstance(one, types.CodeType))
    return set(code.co_names).union(*inner)


def attributes_of(node: object, is_thorough: bool) -> Any:
    """As a container, which is empty for what is not searched."""
    if isinstance(node, dict | list | tuple):
        return node
    if is_tensor(node) or isinstance(node, type | types.ModuleType):
        return ()
    if isinstance(node, functools.partial) and is_thorough:
        return node.func, node.args, node.keywords
    if isinstance(node, types.MethodType | types.BuiltinMethodType) and is_thorough:
        return node.__self__, getattr(node, "__func__", None)
    if isinstance(node, types.FunctionType) and is_thorough:
        return [*(node.__closure__ or ()), *map(node.__globals__.get, names_in(node.__code__))]
    if isinstance(node, types.CellType):
        return gc.get_referents(node)
    is_pytorch_s = is_torch(node, "nn", "Module") or (
        is_torch(node, "optim", "Optimizer") and has_usual_methods(node)
    )
    if not is_thorough and (
        is_pytorch_s or isinstance(node, types.FunctionType | types.MethodType)
    ):
        return ()
    return getattr(node, "__dict__", ())


def places_in(root: object, is_thorough: bool = False) -> Iterator[tuple[Any, Any, Any]]:
    """The nearest first, each as a container, a key and a value. An object's attributes count as a
    dict. Only a thorough search goes into functions, modules and PyTorch's own optimizers.
    """
    waiting, seen, count = collections.deque([(root, 0)]), {id(root): root}, 0
    while waiting:
        node, depth = waiting.popleft()
        container = attributes_of(node, is_thorough)
        if len(container) > MOST_PLACES - count:
            continue
        count += len(container)
        for key, value in list(items_of(container)):
            if type(value) in SCALARS:
                continue
            yield container, key, value
            if depth < DEEPEST and id(value) not in seen:
                seen[id(value)] = value
                waiting.append((value, depth + 1))


def found_in(root: object, *kind: str) -> list[Any]:
    """Those of a class of PyTorch, each once."""
    values = (value for *_, value in places_in([root]))
    return list({id(one): one for one in values if is_torch(one, *kind)}.values())


def modules_in(root: object) -> list[Module]:
    return found_in(root, "nn", "Module")


def optimizers_in(root: object) -> list[Optimizer]:
    return found_in(root, "optim", "Optimizer")
