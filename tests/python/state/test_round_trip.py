"""Random modules, optimizers and objects come back as they do through `torch.save`."""

import collections
import copy
import io
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from support.models import same
from support.saving import Holder, restore, save
from torch import nn

WIDTH = 4


class Growing(nn.Module):
    """Each pass lengthens a buffer and the extra state."""

    def __init__(self):
        super().__init__()
        self.register_buffer("means", torch.zeros(1))
        self.sizes = {}

    def forward(self, x):
        self.means = torch.cat([self.means, x.detach().mean()[None]])
        self.sizes[f"pass/{len(self.sizes)}"] = torch.tensor(x.shape)
        return x + self.means.sum() + len(self.sizes)

    def get_extra_state(self):
        return self.sizes

    def set_extra_state(self, sizes):
        self.sizes = sizes

    def _load_from_state_dict(self, contents, prefix, *rest):
        self.means = torch.empty_like(contents[prefix + "means"])
        super()._load_from_state_dict(contents, prefix, *rest)


class Derived(nn.Linear):
    """It stores its weight doubled, and derives a scale when it is loaded."""

    def __init__(self):
        super().__init__(WIDTH, WIDTH)
        self.scale = 1.0
        self.register_state_dict_post_hook(lambda _, sd, at, __: Derived.times(sd, at, 2))
        self.register_load_state_dict_pre_hook(lambda _, sd, at, *__: Derived.times(sd, at, 0.5))
        self.register_load_state_dict_post_hook(Derived.derive)

    @staticmethod
    def times(contents, prefix, factor):
        contents[prefix + "weight"] = contents[prefix + "weight"] * factor

    def derive(self, _):
        self.scale = self.weight.abs().mean().item()

    def forward(self, x):
        return super().forward(x) * self.scale


def random_module(choose, depth=0):
    def tied():
        first, second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        second.weight = first.weight
        return nn.Sequential(first, nn.Tanh(), second)

    makers = [
        lambda: nn.Linear(WIDTH, WIDTH, bias=choose.random() < 0.5),
        lambda: nn.Linear(WIDTH, WIDTH).requires_grad_(False),
        lambda: nn.BatchNorm1d(WIDTH),
        lambda: nn.LazyLinear(WIDTH),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(WIDTH, WIDTH)),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(WIDTH, WIDTH)),
        tied,
        Growing,
        Derived,
    ]
    if depth > 1 or (depth and choose.random() < 0.7):
        return choose.choice(makers)()
    parts = [random_module(choose, depth + 1) for _ in range(choose.randint(1, 3))]
    return nn.Sequential(*parts, nn.Linear(WIDTH, WIDTH))


def random_value(choose, depth=0):
    def several():
        return [random_value(choose, depth + 1) for _ in range(choose.randint(0, 3))]

    def keyed(keys):
        return dict(zip(choose.sample(keys, 3), several(), strict=False))

    shape = [choose.randint(0, 3) for _ in range(choose.randint(0, 2))]
    leaves = [
        lambda: (torch.rand(shape) * 9).to(choose.choice([torch.float32, torch.int8, torch.half])),
        lambda: torch.rand(3, 2).T,
        lambda: np.full(shape, choose.random()),
        lambda: choose.choice([None, True, 7, 0.5, "text", b"\0", Path("a/b"), torch.int8]),
    ]
    containers = [
        several,
        lambda: tuple(several()),
        lambda: collections.deque(several(), 4),
        lambda: keyed(["b", "a", "c/d", "e/f/g", "10", "2"]),
        lambda: keyed([3, -1, 20, 0]),
    ]
    return choose.choice(
        containers if depth < 3 and choose.random() < 0.7 - depth / 9 else leaves
    )()


def random_job(seed, weights_seed):
    choose = random.Random(seed)
    torch.manual_seed(weights_seed)
    model = random_module(choose)
    trained = [p for p in model.parameters() if p.requires_grad]
    cut = choose.randint(1, len(trained) - 1)
    name = choose.choice(["SGD", "Adam", "AdamW", "RMSprop", "Adadelta", "NAdam", "Adafactor"])
    groups = [{"params": trained[:cut]}, {"params": trained[cut:], "lr": 0.002}]
    optimizer = getattr(torch.optim, name)(groups, lr=0.001 * (1 + weights_seed))
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    # Its form follows from the weights' seed, so a restore finds another than was saved.
    things = Holder(random_value(random.Random(seed * 7 + weights_seed)))
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "things": things}
    return dict(choose.sample(list(state.items()), len(state)))


def train(state, steps):
    for step in range(steps):
        torch.manual_seed(step)
        state["optimizer"].zero_grad()
        state["model"](torch.randn(5, WIDTH)).tanh().square().mean().backward()
        state["optimizer"].step()
        state["scheduler"].step()
    return copy.deepcopy({name: part.state_dict() for name, part in state.items()})


def in_order(value):
    """So that `same` sees the order of keys too."""
    if isinstance(value, dict):
        return ["dict", [(key, in_order(item)) for key, item in value.items()]]
    if isinstance(value, list | tuple | collections.deque):
        return [type(value), getattr(value, "maxlen", None), [in_order(item) for item in value]]
    return value


@pytest.mark.parametrize("seed", range(60))
def test_a_restore_gives_what_torch_save_and_load_state_dict_do(run, seed):
    saved, plain, ours = random_job(seed, 0), random_job(seed, 1), random_job(seed, 1)
    torch.save(train(saved, 1 + seed % 3), file := io.BytesIO())
    save(run, saved)
    for state in (plain, ours) if seed % 2 else ():  # As when a job rolls back.
        train(state, 4)
    for name, contents in torch.load(io.BytesIO(file.getvalue()), weights_only=False).items():
        plain[name].load_state_dict(contents)
    restore(run, ours)
    assert same(in_order(ours["things"].contents), in_order(plain["things"].contents))
    del ours["things"], plain["things"]
    assert same(train(ours, 2), train(plain, 2))
