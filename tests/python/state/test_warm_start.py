"""A warm start takes the modules wherever they stand, and nothing that stands beside them."""

import argparse
import collections
import dataclasses

import pytest
import torch
from support.models import same
from support.saving import Holder, save, warm_start
from torch import nn

import shardkeep as sk


@dataclasses.dataclass
class Agent:
    parts: list


GROUPS = {
    "list": list,
    "tuple": tuple,
    "deque": collections.deque,
    "dict": lambda parts: dict(zip("abcdefgh", parts, strict=False)),
    "int keys": lambda parts: dict(enumerate(parts)),
    "nested": lambda parts: {"a": [{"b": part} for part in parts]},
    "dataclass": Agent,
    "namespace": lambda parts: argparse.Namespace(parts=parts),
    "per rank": sk.PerRank,
    "each per rank": lambda parts: [sk.PerRank(part) for part in parts],
}


def parts(steps):
    modules = [nn.Linear(2, 1), nn.Linear(2, 1)]
    optimizer = torch.optim.Adam(nn.ModuleList(modules).parameters())
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    for _ in range(steps):
        sum(module(torch.ones(2)) for module in modules).backward()
        optimizer.step()
        scheduler.step()
    return [*modules, optimizer, scheduler, torch.full((1,), steps), Holder({"n": steps})]


def loaded(saved, fresh):
    def contents(part):
        return part if isinstance(part, torch.Tensor) else part.state_dict()

    return [same(contents(one), contents(other)) for one, other in zip(saved, fresh, strict=True)]


@pytest.mark.parametrize("scope", ["model", "model_and_scheduler", "everything"])
@pytest.mark.parametrize("group", GROUPS)
def test_each_scope_takes_its_own_of_a_group(run, group, scope):
    saved, fresh = parts(2), parts(0)
    save(run, {"agent": GROUPS[group](saved), "count": {"n": 2}})
    state = {"agent": GROUPS[group](fresh), "count": {"n": 0}}
    result = warm_start(run, state, scope=scope)
    rest = scope == "everything"
    assert loaded(saved, fresh) == [True, True, rest, scope != "model", rest, rest]
    assert bool(fresh[2].state) == rest
    assert fresh[2].param_groups[0]["lr"] == (0.001 if scope == "model" else 0.00025)
    assert (result.missing, result.unexpected) == ([], [])
    assert ("count/n" in result.skipped) == (state["count"] == {"n": 0}) == (not rest)


def test_a_group_that_is_named_model_is_taken_whole_but_for_optimizers_and_schedulers(run):
    saved, fresh = parts(2), parts(0)
    save(run, {"model": saved})
    warm_start(run, {"model": fresh})
    assert loaded(saved, fresh) == [True, True, False, False, True, True]
    assert not fresh[2].state


def test_a_group_need_not_have_what_stood_beside_its_modules(run):
    save(run, {"agent": (saved := parts(2))})
    warm_start(run, {"agent": (fresh := parts(0)[:2])})
    assert loaded(saved[:2], fresh) == [True, True]


@pytest.mark.parametrize(
    ("live", "problem"),
    [
        ([nn.Linear(2, 1), nn.Linear(2, 1)], "missing: critics/1/weight"),
        ([nn.Linear(2, 1, bias=False)], "unexpected: critics/0/bias"),
    ],
)
def test_a_module_in_a_group_must_fit(run, live, problem):
    save(run, {"critics": [nn.Linear(2, 1)]})
    with pytest.raises(sk.MismatchError, match=problem):
        warm_start(run, {"critics": live})
