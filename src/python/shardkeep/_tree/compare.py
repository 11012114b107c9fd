"""Tells whether two trees hold the same."""

from typing import Any

from .._torch.tensors import is_tensor, local_elements
from .flatten import flatten
from .kinds import is_object
from .values import encode


def is_same_leaf(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if is_object(one) or is_object(other) or is_tensor(one) != is_tensor(other):
        return False
    if not is_tensor(one):
        return repr(encode(one, "it")) == repr(encode(other, "it"))
    one, other = local_elements(one), local_elements(other)
    if one is None or other is None:
        return one is other
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    return bool(((one == other) | ((one != one) & (other != other))).all())


def is_same(one: object, other: object) -> bool:
    ours, theirs = flatten(one, "it").leaves, flatten(other, "it").leaves
    return ours.keys() == theirs.keys() and all(is_same_leaf(ours[at], theirs[at]) for at in ours)
