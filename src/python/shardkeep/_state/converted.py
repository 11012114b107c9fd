"""Weights that are stored as plain tensors and are of a subclass now, or the other way round."""

import sys
from collections.abc import Callable
from dataclasses import replace

from .._errors import MismatchError
from .._torch import subclasses
from .._torch.compound import take_apart
from .._torch.imported import is_dtensor, is_torch
from .._torch.tensors import dtype_name
from .._torch.types import Tensor
from .._tree.names import ITSELF, join
from .forms import outer_local
from .rebuild import Rebuild, Rules
from .scope import Scope


def declare_converted(scope: Scope, name: str, live: Tensor) -> Callable[[], Tensor] | None:
    """The result gives what to copy into `live`. It is None if nothing needs converting."""
    if not is_torch(live, "Tensor"):
        return None
    slot, is_subclass = scope.slot(name), subclasses.is_subclass(outer_local(live))
    if slot.skipped:
        return None
    if slot.name in scope.stored_here.tensors:
        return from_plain(scope, name, live) if is_subclass and take_apart(live) else None
    if take_apart(live):
        return None
    path = "" if slot.name == ITSELF else slot.name
    if join(path, ".subclass/class") in scope.stored_here.values:
        return to_plain(replace(scope, strict=True), path, live)
    if is_subclass and scope.held_names(join(path, ".dtensor")):
        return Rebuild(
            replace(scope, strict=True), path, None, Rules(meshes=[live.device_mesh])
        ).result
    return None


def from_plain(scope: Scope, name: str, live: Tensor) -> Callable[[], Tensor]:
    cut = subclasses.cut_parts(live) if is_dtensor(live) else set()
    if cut is None:
        raise MismatchError(
            f"{name}: it is not known how to cut the stored tensor into these shards"
        )
    values = sys.modules["torch"].empty(live.shape, dtype=live.dtype, device="cpu")
    scope.tensor(name, values)
    return lambda: (
        subclasses.from_values(live, cut, values) if is_dtensor(live) else values.to(live.device)
    )


def to_plain(scope: Scope, path: str, live: Tensor) -> Callable[[], Tensor]:
    shape = scope.shared.values.get(join(path, ".subclass/shape"), list(live.shape))
    if shape != list(live.shape):
        raise MismatchError(f"{path}: stored as {shape}, and the state has {list(live.shape)}")
    rebuild = Rebuild(scope, path, None, Rules(device=live.device, is_whole=True))

    def values() -> Tensor:
        whole = subclasses.values_of(rebuild.result())
        if whole.dtype != live.dtype and not scope.cast:
            raise MismatchError(
                f"{path}: stored as {dtype_name(whole)}, and the state has {dtype_name(live)}"
            )
        return subclasses.share_of(whole, live) if is_dtensor(live) else whole

    return values


def restore_tensor(scope: Scope, name: str, live: Tensor, otherwise: Callable[[], None]) -> None:
    """Outside any module."""
    if get := declare_converted(scope, name, live):
        scope.entries.after_restore(lambda: live.detach().copy_(get()))
    else:
        otherwise()
