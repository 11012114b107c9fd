"""Outside any object, no trained tensor is dropped, replaced or left as it was without a word."""

import argparse
import collections
import dataclasses

import pytest
import torch
from support.models import same
from support.saving import restore, save, warm_start
from torch import nn

import shardkeep as sk

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|deprecated)")


@dataclasses.dataclass
class Box:
    inside: object


def weight(fill):
    return nn.Parameter(torch.full((2,), float(fill)))


PLACES = {
    "component": (lambda value: value, lambda kept: kept),
    "dict": (lambda value: {"v": value}, lambda kept: kept["v"]),
    "per rank": (sk.PerRank, lambda kept: kept.value),
    "dataclass": (Box, lambda kept: kept.inside),
    "namespace": (lambda value: argparse.Namespace(v=value, t=torch.ones(1)), lambda kept: kept.v),
}
GROUPS = {
    "list": list,
    "deque": collections.deque,
    "dict": lambda items: dict(zip("abc", items, strict=False)),
    "fields": lambda items: argparse.Namespace(**dict(zip("abc", items, strict=False))),
}


def items_in(group):
    group = vars(group) if isinstance(group, argparse.Namespace) else group
    return list(group.values() if isinstance(group, dict) else group)


@pytest.mark.parametrize("stored", [0, 1])
@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("place", PLACES)
def test_a_trained_tensor_that_is_not_stored_is_missing(run, place, group, stored):
    wrap, unwrap = PLACES[place]
    save(run, {"model": wrap(GROUPS[group]([weight(1)] * stored)), "n": 1})
    for last in (weight(0), torch.zeros(2, requires_grad=True)):
        held = [weight(0), torch.zeros(2), last]
        state = {"model": wrap(GROUPS[group](held)), "n": 0}
        with pytest.raises(sk.MismatchError, match=r"(?s)nothing was loaded.*missing"):
            restore(run, state)
        assert any(name[-2:] in ("/2", "/c") for name in restore(run, state, strict=False).missing)
        first, between, third = items_in(unwrap(state["model"]))
        assert first is held[0]
        assert between.is_set_to(held[1])
        assert third is last
        assert held[0].tolist() == [stored] * 2


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("make", [weight, lambda fill: weight(fill).detach()])
def test_a_skipped_item_stays_in_its_list(run, place, make):
    wrap, unwrap = PLACES[place]
    save(run, {"model": wrap([make(1)])})
    state = {"model": wrap([make(0), head := make(0)])}
    result = warm_start(run, state, skip=["model*/1"])
    assert [name[-2:] for name in result.skipped] == ["/1"]
    assert unwrap(state["model"])[1] is head
    assert unwrap(state["model"])[0].tolist() == [1, 1]


@pytest.mark.parametrize("length", [0, 1])
def test_a_list_gains_no_parameter(run, length):
    save(run, {"model": [weight(1), weight(1)]})
    with pytest.raises(sk.MismatchError, match="unexpected: model/1"):
        restore(run, {"model": [weight(0) for _ in range(length)]})


@pytest.mark.parametrize(
    "stored", [None, [torch.ones(2)], torch.ones(2).to_sparse(), torch.ones(3)]
)
def test_nothing_else_takes_the_place_of_a_trained_field(run, stored):
    save(run, {"model": Box(stored)})
    with pytest.raises(sk.MismatchError, match="nothing was loaded"):
        restore(run, {"model": Box(weight(0))})


def test_a_new_field_is_missing_only_if_it_has_a_tensor(run):
    save(run, {"it": argparse.Namespace(a=torch.ones(1))})
    live = argparse.Namespace(a=torch.zeros(1), rate=3)
    assert restore(run, {"it": live}).missing == []
    assert same(vars(live), {"a": torch.ones(1), "rate": 3})
    live.b = torch.zeros(1)
    with pytest.raises(sk.MismatchError, match=r"missing: it/\.namespace/b"):
        restore(run, {"it": live})


SPARSE = [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr]


@pytest.mark.parametrize("place", ["component", "dict", "per rank"])
@pytest.mark.parametrize("sparse", SPARSE)
def test_a_sparse_tensor_must_fit_as_a_dense_one_must(run, place, sparse):
    wrap, eye = PLACES[place][0], torch.eye(3)
    stored = {"shape": sparse(torch.eye(2)), "dtype": sparse(eye.double()), "dense": eye}
    stored |= {"value": None, "layout": eye.to_sparse_csc()}
    save(run, {name: wrap(tensor) for name, tensor in stored.items()})
    for name in stored:
        with pytest.raises(sk.MismatchError):
            restore(run, {name: wrap(sparse(eye))}, leave_out=list(stored.keys() - {name}))
    state = {"dtype": wrap(live := sparse(eye * 2))}
    restore(run, state, leave_out=list(stored.keys() - {"dtype"}), cast=True)
    assert same(live.to_dense(), eye)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("sparse", SPARSE)
def test_a_sparse_parameter_is_filled_in_place(run, place, sparse):
    wrap, unwrap = PLACES[place]
    save(run, {"model": wrap(nn.Parameter(sparse(torch.eye(3))))})
    for dense in (torch.ones(3, 3), torch.eye(3).flip(0), torch.zeros(3, 3)):
        restore(run, state := {"model": wrap(live := nn.Parameter(sparse(dense)))})
        assert unwrap(state["model"]) is live
        assert same(live.detach().to_dense(), torch.eye(3))


def test_a_warm_start_skips_an_optimizer_that_the_model_no_longer_has_beside_it(run):
    saved, fresh = nn.Linear(2, 1), nn.Linear(2, 1)
    save(run, {"model": {"net": saved, "adam": torch.optim.Adam(saved.parameters())}})
    assert "model/adam/order" in warm_start(run, {"model": {"net": fresh}}).skipped
    assert same(fresh.state_dict(), saved.state_dict())
