"""Tensor subclasses in one process. test_jobs.py has them sharded."""

import pytest
import torch
from safetensors.torch import load_file
from support.models import same
from support.programs import cli
from support.saving import Around, Holder, restore, save
from support.subclasses import Blocks, Marked, Recipe
from torch import nn

import shardkeep as sk


def layer(wrap, seed):
    torch.manual_seed(seed)
    model = nn.Linear(4, 6, bias=False)
    model.weight = nn.Parameter(wrap(model.weight.detach()), requires_grad=False)
    return model


def values(model):
    weight = model.weight.detach()
    return weight.dequantize() if isinstance(weight, Blocks) else weight + 0


def plain(weight):
    return weight


@pytest.mark.parametrize("hold", [plain, nn.Module.state_dict, Around])
@pytest.mark.parametrize("now", [plain, Marked, Blocks.of])
@pytest.mark.parametrize("then", [plain, Marked, Blocks.of])
def test_weights_move_between_subclasses_and_plain_tensors(run, then, now, hold):
    saved, ours = layer(then, 0), layer(now, 1)
    save(run, {"model": hold(saved)})
    restore(run, {"model": hold(ours)})
    is_rounded = now == Blocks.of and then != Blocks.of
    assert same(
        values(ours), Blocks.of(values(saved)).dequantize() if is_rounded else values(saved)
    )
    assert type(ours.weight) is type(layer(now, 1).weight)


@pytest.mark.parametrize("name", ["model.safetensors", "model.pt"])
def test_a_mere_wrapper_is_exported_as_its_values(run, name):
    save(run, {"model": (saved := layer(Marked, 0))})
    cli("export", run, file := run.with_name(name), "--component", "model")
    assert same((torch.load if name.endswith("pt") else load_file)(file), {"weight": values(saved)})


def test_an_object_gets_a_wrapper_that_it_has_not_made_yet(run):
    save(run, {"it": Holder({"w": Marked(torch.ones(3), Recipe("columns", False))})})
    restore(run, {"it": (ours := Holder({}))})
    assert same(
        vars(ours.contents["w"]), {"plain": torch.ones(3), "recipe": Recipe("columns", False)}
    )


class Scaled(Marked):
    """Its values are not those of its inner tensor."""

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments, keywords=None):
        if function is torch.ops.aten.detach.default:
            return cls(arguments[0].plain, arguments[0].recipe)
        return arguments[0].copy_(arguments[1].plain * arguments[1].recipe)


def test_a_subclass_whose_context_changes_its_values_is_no_mere_wrapper(run):
    save(run, {"it": Holder({"w": Scaled(torch.ones(3), 2.5)})})
    assert sk.load(run)["it"]["w"].recipe == 2.5
    restore(run, {"it": {"w": (ours := torch.zeros(3))}})
    assert ours.tolist() == [2.5] * 3
