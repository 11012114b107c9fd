"""Wrappers that have state of their own, beside that of the module in them."""

import pytest
import torch
from support.models import same
from support.saving import restore, save
from torch import nn

import shardkeep as sk


class Migrating(nn.Linear):
    """It is offered every entry that nothing else has claimed."""

    _version = 7

    def _load_from_state_dict(self, contents, prefix, metadata, *rest):
        self.given = set(contents), metadata["version"]
        super()._load_from_state_dict(contents, prefix, metadata, *rest)


class Scaled(nn.DataParallel):
    def __init__(self, module):
        super().__init__(module)
        self.scale, self.head = nn.Parameter(torch.randn(2)), nn.Linear(1, 1, bias=False)
        self.register_buffer("mean", torch.randn(2))
        self.register_buffer("cache", torch.randn(2), persistent=False)
        self.weight, self.again = module.weight, module
        self.notes = {"seen": torch.randn(1).item()}

    def get_extra_state(self):
        return self.notes

    def set_extra_state(self, notes):
        self.notes = notes


def compiled(module):
    wrapper = torch.compile(module, backend="eager")
    wrapper.register_buffer("outer", torch.randn(1))
    return wrapper


@pytest.mark.parametrize("wrap", [lambda one: one, compiled])
def test_a_wrapper_s_own_state_is_stored_beside_the_module_s(run, wrap):
    def make():
        model = wrap(Scaled(inner := Migrating(2, 2)))
        return {"model": model, "optimizer": torch.optim.Adam(model.parameters())}, inner

    (saved, _), (live, inner) = make(), make()
    sum(one.sum() for one in saved["model"].parameters()).backward()
    saved["optimizer"].step()
    save(run, saved)
    restore(run, live)
    assert all(same(live[name].state_dict(), saved[name].state_dict()) for name in saved)
    assert inner.given == ({"weight", "bias"}, 7)
    names = {"weight", "bias", "scale", "head.weight", "mean", "_extra_state"}
    assert set(sk.load(run)["model"]) == names | ({"outer"} if wrap is compiled else set())


def test_a_version_without_the_wrapper_s_state_needs_strict_off(run):
    save(run, {"model": (plain := nn.Linear(2, 2))})
    model = Scaled(nn.Linear(2, 2))
    with pytest.raises(sk.MismatchError, match="scale"):
        restore(run, {"model": model})
    with sk.Checkpointer(run) as ckpt:
        ckpt.restore({"model": model}, strict=False)
    assert same(model.module.weight, plain.weight)


def test_a_name_of_both_the_wrapper_and_the_module_is_refused(run):
    model = nn.DataParallel(nn.Linear(2, 2))
    model.bias = nn.Parameter(torch.ones(2))
    with pytest.raises(sk.MisuseError, match="bias: both a wrapper and the module"):
        save(run, {"model": model})
