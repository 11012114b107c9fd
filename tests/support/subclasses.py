"""Tensor subclasses in the styles of float8 and NF4 training."""

import collections

import torch
from torch.utils._pytree import tree_map_only

Recipe = collections.namedtuple("Recipe", "name rounds")
STAY_WRAPPED = (
    "detach",
    "clone",
    "empty_like",
    "new_zeros",
    "slice",
    "split",
    "view",
    "as_strided",
)


class Marked(torch.Tensor):
    """It has its values in one plain tensor, and a recipe for computing with them."""

    @staticmethod
    def __new__(cls, plain, recipe=None):
        return torch.Tensor._make_wrapper_subclass(
            cls, plain.shape, plain.stride(), plain.storage_offset(), dtype=plain.dtype
        )

    def __init__(self, plain, recipe=None):
        self.plain, self.recipe = plain, recipe or Recipe("rows", True)

    def __tensor_flatten__(self):
        return ["plain"], self.recipe

    @classmethod
    def __tensor_unflatten__(cls, inner, recipe, *_):
        return cls(inner["plain"], recipe)

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments, keywords=None):
        first = arguments[0]
        arguments, keywords = tree_map_only(cls, lambda one: one.plain, (arguments, keywords or {}))
        result = function(*arguments, **keywords)
        if function.overloadpacket.__name__ not in STAY_WRAPPED:
            return result
        return tree_map_only(torch.Tensor, lambda one: cls(one, first.recipe), result)


class Blocks(torch.Tensor):
    """A matrix as flat codes, a scale for every four of them, and the mean of the whole."""

    @staticmethod
    def __new__(cls, codes, scales, mean, shape):
        return torch.Tensor._make_wrapper_subclass(cls, shape, dtype=torch.float32)

    def __init__(self, codes, scales, mean, shape):
        self.codes, self.scales, self.mean_of_all = codes, scales, mean

    @classmethod
    def of(cls, values):
        blocks = (values - values.mean()).view(-1, 4)
        scales = blocks.abs().amax(1) / 127
        codes = (blocks / scales[:, None]).round().to(torch.int8).view(-1)
        return cls(codes, scales, values.mean(), values.shape)

    def dequantize(self):
        return (self.codes.view(-1, 4) * self.scales[:, None] + self.mean_of_all).view(self.shape)

    def __tensor_flatten__(self):
        return ["codes", "scales", "mean_of_all"], {"shape": self.shape}

    @classmethod
    def __tensor_unflatten__(cls, inner, context, *_):
        return cls(*inner_in_order(inner), context["shape"])

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments, keywords=None):
        name, (first, *rest) = function.overloadpacket.__name__, arguments
        if name == "copy_":
            source = rest[0] if isinstance(rest[0], cls) else cls.of(rest[0])
            for ours, theirs in zip(*map(inner_in_order, (vars(first), vars(source))), strict=True):
                ours.copy_(theirs)
            return first
        if name == "is_pinned":
            return False
        if name == "split":
            count, shape = len(first) // rest[0], (rest[0], first.shape[1])
            pairs = zip(first.codes.chunk(count), first.scales.chunk(count), strict=True)
            return [cls(codes, scales, first.mean_of_all, shape) for codes, scales in pairs]
        if name not in ("detach", "view", "_to_copy"):
            raise NotImplementedError(name)
        return cls(*inner_in_order(vars(first)), first.shape)


def inner_in_order(inner):
    return [inner[name] for name in ("codes", "scales", "mean_of_all")]
