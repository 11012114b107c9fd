"""Arrays of structs, and arrays whose length a restore sets."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._errors import MisuseError
from .._placement import Dealt, Shard
from .._torch.imported import is_dtensor, is_torch
from .._torch.tensors import is_dense, is_structs
from .._torch.types import TensorOrArray
from .._tree.names import join
from .scope import Scope, Setter


def is_array(value: object) -> bool:
    """Whether it is nothing but its elements, so that another can take its place."""
    if is_torch(value, "Tensor"):
        tensor: Any = value
        return not is_dtensor(tensor) and is_dense(tensor) and not tensor.requires_grad
    return type(value) in (np.ndarray, np.recarray)


def fields_in(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each is placed as the whole is. An array of numbers is its own only field."""
    if isinstance(value, Dealt):
        yield from ((name, replace(value, value=one)) for name, one in fields_in(path, value.value))
    elif not is_structs(value):
        yield path, value
    elif isinstance(value, Shard):
        for name, one in fields_in(path, value.local):
            yield name, value.with_field(one)
    else:
        for name in value.dtype.names:
            yield from fields_in(join(path, name), value.view(np.ndarray)[name])


def declare_fields(scope: Scope, path: str, value: object) -> None:
    if isinstance(value, Dealt) and (scope.holder or not is_array(value.value)):
        what = "Dealt holds one plain array or tensor that is not trained, outside PerRank"
        raise MisuseError(f"{path}: {what}" if path else what)
    for name, field in fields_in(path, value):
        scope.tensor(name, field)


def room_for(scope: Scope, path: str, live: TensorOrArray, is_dealt: bool) -> TensorOrArray:
    """`live` itself, unless this rank is to get another number of rows."""
    for name, _ in fields_in(path, live) if is_array(live) and live.ndim else ():
        slot = scope.slot(name)
        if is_dealt:
            slot.place_dealt()
        if (rows := scope.entries.stored_rows(slot)) not in (None, len(live)):
            shape = (rows, *live.shape[1:])
            if isinstance(live, np.ndarray):
                return np.zeros_like(live, shape=shape)
            return live.new_zeros(shape)
    return live


def replace_array(
    live: TensorOrArray, room: TensorOrArray, assign: Callable[[Any], object]
) -> None:
    """A tensor stays the object that it is, for those who refer to it. An array cannot."""
    if isinstance(live, np.ndarray):
        assign(room)
    else:
        with sys.modules["torch"].inference_mode(live.is_inference()):
            live.set_(room)


def restore_dealt(scope: Scope, path: str, dealt: Dealt) -> None:
    room = room_for(scope, path, dealt.value, is_dealt=True)
    declare_fields(scope, path, replace(dealt, value=room))
    if room is not dealt.value:
        assign = partial(setattr, dealt, "value")
        scope.entries.after_restore(partial(replace_array, dealt.value, room, assign))


def restore_array(scope: Scope, path: str, live: object, assign: Setter) -> None:
    """A rank's own array takes its stored length, which the program cannot know beforehand."""
    room = room_for(scope, path, live, is_dealt=False) if scope.holder and assign else live
    declare_fields(scope, path, room)
    if assign and room is not live:
        scope.entries.after_restore(partial(replace_array, live, room, assign))
