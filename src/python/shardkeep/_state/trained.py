"""Tensors that a restore must fill in place, since an optimizer or the program refers to them."""

import contextlib
import sys
from typing import Any

from .._errors import MismatchError
from .._torch.imported import is_torch
from .._torch.tensors import dtype_name, is_tensor
from .._torch.types import Tensor
from .._tree.flatten import Classes, Flat
from .._tree.names import is_within
from .scope import Scope


def is_trained(value: object) -> bool:
    """An optimizer may refer to it, so an object that keeps what it is given must get it back."""
    return is_torch(value, "nn", "Parameter") or (
        is_torch(value, "Tensor") and bool(getattr(value, "requires_grad", False))
    )


def trained_in(flat: Flat) -> dict[str, Tensor]:
    """A compound tensor counts as one, without its parts."""
    found = {path: one for path, one in flat.in_parts.items() if is_trained(one)}
    return found | {
        name: leaf
        for name, leaf in flat.leaves.items()
        if is_trained(leaf) and not is_within(name, found)
    }


def had_parameters(classes: Classes) -> bool:
    inner = [classes["all"]] if "all" in classes else classes.get("each", {}).values()
    return "parameter" in classes or any(map(had_parameters, inner))


def check_part(scope: Scope, name: str, part: Any) -> None:
    """Of a compound tensor, so that most misfits are refused before anything is loaded."""
    slot = scope.slot(name)
    if is_tensor(part):
        ours = dtype_name(part)
        theirs = scope.stored_here.tensors.get(slot.name, (ours,))[0]
        if scope.cast and "float" in ours and "float" in theirs:
            return
    elif name.endswith("/shape"):
        ours, theirs = part, scope.shared.values.get(slot.name, part)
    else:
        return
    if ours != theirs and not slot.skipped:
        raise MismatchError(f"{name}: stored as {theirs}, and the state has {ours}")


def copy_compound(live: Any, new: Any) -> bool:
    """Whether `live` is a compound tensor that could take the contents of `new`."""
    if not is_torch(live, "Tensor") or not is_torch(new, "Tensor"):
        return False
    if (live.layout, live.dtype, live.shape) == (new.layout, new.dtype, new.shape):
        torch = sys.modules["torch"]
        are_plain = {type(live), type(new)} <= {torch.Tensor, torch.nn.Parameter}
        if not is_trained(live) and not are_plain:
            return False
        with contextlib.suppress(RuntimeError), torch.no_grad():
            if live.layout not in (torch.strided, torch.sparse_coo):
                new = new.clone()  # It may share parts with `live`.
                live.resize_as_sparse_(new)  # It would refuse another count of elements.
            return live.copy_(new) is live
    return False


def fill_compound(live: Tensor, new: Tensor, cast: bool) -> Tensor:
    """Returns what is to stand in the place of `live`."""
    if cast and live.is_floating_point() and new.is_floating_point():
        new = new.to(live.dtype)
    theirs, ours = (f"{one.layout} {one.dtype} {list(one.shape)}" for one in (new, live))
    if theirs != ours:
        raise MismatchError(f"stored as {theirs}, and the state has {ours}")
    if not is_trained(live):
        return new
    if not copy_compound(live, new):
        raise MismatchError("it is trained, and cannot take the stored contents in place")
    return live
