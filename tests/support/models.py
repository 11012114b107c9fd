"""Small models, and comparisons bit for bit."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn


class Net(nn.Module):
    """The twin of Net in tests/torch/support.hpp."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.embed = nn.Embedding(11, 6)
        self.hidden = nn.Linear(6, 6)
        self.norm = nn.BatchNorm1d(6)
        self.head = self.embed.weight
        self.hidden.bias.requires_grad_(False)

    def forward(self):
        tokens = torch.arange(11)
        x = self.norm(self.hidden(self.embed(tokens)))
        return nn.functional.cross_entropy(x @ self.head.T, tokens.roll(1))


def train(net, optimizer, steps):
    def closure():
        optimizer.zero_grad()
        loss = net()
        loss.backward()
        return loss

    for _ in range(steps):
        optimizer.step(closure)


def same(one, other):
    """Also in types and dtypes."""
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple):
        return type(one) is type(other) and len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, torch.Tensor):
        bits = [
            t.detach().resolve_conj().resolve_neg().contiguous().view(-1).view(torch.uint8)
            for t in (one, other)
        ]
        return (one.dtype, one.shape) == (other.dtype, other.shape) and torch.equal(*bits)
    if isinstance(one, np.ndarray):
        return one.dtype == other.dtype and np.array_equal(one, other)
    return type(one) is type(other) and repr(one) == repr(other)
