"""What a tensor is beside its elements: its placements, its strides and a class round it."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._torch.dtensor import describe_layout, new_dtensor
from .._torch.imported import class_name, find_class, is_dtensor, is_torch
from .._torch.private import local_tensor
from .._torch.subclasses import placed_like, wrapping_of
from .._torch.tensors import empty, empty_like, local_elements
from .._torch.types import Device, DTensor, Mesh, Tensor
from .._tree.flatten import classes_of
from .._tree.unflatten import with_classes
from .scope import Scope

Order = Sequence[int] | None  # The axes from the outermost in, or None if they are in order.


def order_of(tensor: Tensor) -> Order:
    local: Tensor = local_elements(tensor)
    if local is None or local.ndim < 2:
        return None
    is_array = isinstance(local, np.ndarray)
    if local.flags.c_contiguous if is_array else local.is_contiguous():
        return None
    strides = local.strides if is_array else local.stride()
    order = sorted(range(local.ndim), key=lambda axis: -abs(strides[axis]))
    return None if order == sorted(order) else order


def outer_local(tensor: Tensor) -> Tensor:
    return local_tensor(tensor) if is_dtensor(tensor) else tensor


def give_layout(scope: Scope, name: str, tensor: DTensor) -> None:
    """So that a restore can make the DTensor."""
    scope.held_by(None).give_hint("layout", name, describe_layout(tensor))


def give_form(
    scope: Scope,
    name: str,
    tensor: Tensor,
    usual_order: Order = None,
    usual_device: "Device | None" = None,
) -> None:
    """Without a usual device, that is the CPU."""
    if (order := order_of(tensor)) != usual_order:
        scope.give_hint("axes", name, order or [])
    device = (
        tensor.device if is_torch(tensor, "Tensor") and not is_dtensor(tensor) else usual_device
    )
    if device != usual_device and (usual_device or not tensor.is_cpu):
        scope.give_hint("device", name, place_of(scope, tensor.device))
    if is_torch(tensor, "Tensor") and (wrapping := wrapping_of(local := outer_local(tensor))):
        scope.give_hint("wrapper", name, [class_name(local), *wrapping, classes_of(wrapping[1])])


def devices_of(scope: Scope) -> list[int]:
    return scope.index.devices or [sys.modules["torch"].accelerator.current_device_index()]


def place_of(scope: Scope, device: Device) -> list[object]:
    """Its type, index and place among the state's, since a resumed rank may have others."""
    used = [] if device.type == "cpu" else devices_of(scope)
    return [device.type, device.index, used.index(device.index) if device.index in used else None]


def stored_device(scope: Scope, name: str, leader: "Device | None") -> "Device | None":
    """Where a new tensor belongs, if a hint says that. What was on an accelerator follows its
    `leader`, as optimizer state does its parameter.
    """
    if (hint := scope.hint("device", name)) is None:
        return None
    torch, (kind, index, place) = sys.modules["torch"], hint
    here = None if kind == "cpu" else torch.accelerator.current_accelerator(check_available=True)
    if here is None or leader:
        return leader if here else torch.device("cpu")
    is_own = scope.holder or scope.entries.ranks == 1  # A shared hint is the lowest rank's.
    if place is None and is_own and index < torch.accelerator.device_count():
        return torch.device(here.type, index)
    used = devices_of(scope)
    return torch.device(here.type, used[min(place or 0, len(used) - 1)])


def new_like_stored(
    scope: Scope,
    name: str,
    facts: tuple[str, list[int]],
    live: Tensor,
    device: "Device | None",
    meshes: Callable[[], Sequence[Mesh]],
    leader: "Device | None",
) -> Tensor:
    """Of this dtype and shape. Without a device it is an array. `live` is what it replaces."""
    (dtype, shape), layout, torch = facts, scope.hint("layout", name), sys.modules.get("torch")
    if torch and is_dtensor(live) and list(live.shape) == shape:
        room = empty_like(live, None, getattr(torch, dtype))
    elif layout and (known := [live.device_mesh] if is_dtensor(live) else meshes()):
        room = new_dtensor(dtype, shape, layout, known, name)
    elif device is None or not torch:
        room = empty(dtype, shape, with_torch=False)[0]
    else:
        stays = is_torch(live, "Tensor") and not live.is_cpu
        device = stored_device(scope, name, device if stays else leader) or device
        room = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
    if order := scope.hint("axes", name):
        room = empty_like(room, order)
    return wrapped(scope, name, room, live)


def wrapped(scope: Scope, name: str, room: Tensor, live: object) -> Tensor:
    """In the wrapper that the live tensor has, or without one in that of the stored tensor."""
    if not is_torch(room, "Tensor"):
        return room
    torch, local = sys.modules["torch"], outer_local(room)
    kind: Any = None
    if is_torch(live, "Tensor"):
        kind, wrapping = type(outer_local(live)), wrapping_of(outer_local(live))
    elif hint := scope.hint("wrapper", name):
        kind, wrapping = find_class(hint[0]), (hint[1], with_classes(hint[2], None, hint[3]))
    if kind is None or not issubclass(kind, torch.Tensor) or not wrapping:
        return room
    made = kind.__tensor_unflatten__({wrapping[0]: local}, wrapping[1], local.shape, local.stride())
    return placed_like(room, made) if is_dtensor(room) else made
