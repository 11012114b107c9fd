"""Tells whether two trees hold the same."""

from typing import Any

from .._torch.imported import is_dtensor
from .._torch.tensors import is_tensor
from .flatten import flatten
from .kinds import is_object
from .values import encode


def is_same_leaf(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if any(is_object(leaf) or is_dtensor(leaf) for leaf in (one, other)):
        return False  # To compare those could be collective.
    if not is_tensor(one) and not is_tensor(other):
        return repr(encode(one, "it")) == repr(encode(other, "it"))
    facts = [(type(leaf), getattr(leaf, "dtype", None)) for leaf in (one, other)]
    return facts[0] == facts[1] and one.shape == other.shape and bool((one == other).all())


def is_same(one: object, other: object) -> bool:
    ours, theirs = flatten(one, "it").leaves, flatten(other, "it").leaves
    return ours.keys() == theirs.keys() and all(is_same_leaf(ours[at], theirs[at]) for at in ours)
