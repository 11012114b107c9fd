"""A plain dict holds whatever an object's contents can. A list takes its stored length."""

import collections
import dataclasses

import numpy as np
import pytest
import torch
from support.models import same
from support.saving import Holder, restore, save
from torch import nn

import shardkeep as sk

Step = collections.namedtuple("Step", "seen reward")


@dataclasses.dataclass
class Box:
    inside: object


PLACES = {
    "component": (lambda value: value, lambda kept: kept),
    "dict": (lambda value: {"v": value}, lambda kept: kept["v"]),
    "beside a tensor": (lambda value: {"v": value, "t": torch.ones(1)}, lambda kept: kept["v"]),
    "nested": (lambda value: {"a": {"b": value, "n": 1}}, lambda kept: kept["a"]["b"]),
    "tuple": (lambda value: (1, value), lambda kept: kept[1]),
    "list": (lambda value: [value, torch.ones(1)], lambda kept: kept[0]),
    "beside a module": (lambda value: [nn.Tanh(), value], lambda kept: kept[1]),
    "dataclass": (Box, lambda kept: kept.inside),
    "object": (lambda value: Holder({"v": value}), lambda kept: kept.contents["v"]),
    "per rank": (sk.PerRank, lambda kept: kept.value),
    "dict per rank": (lambda value: sk.PerRank({"a": {"v": value}}), lambda k: k.value["a"]["v"]),
}
ITEMS = {
    "tensors": lambda n: torch.full((2,), n),
    "arrays": lambda n: np.full(2, n),
    "named tuples": lambda n: Step(torch.full((2,), n), n),
    "dicts": lambda n: {"z/y": torch.full((2,), n), "a": n},
}
COMPOUNDS = {
    "sparse": lambda dense: dense.to_sparse(),
    "compressed": lambda dense: dense.to_sparse_csr(),
    "quantised": lambda dense: torch.quantize_per_tensor(dense, float(dense.max()), 0, torch.qint8),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("stored", [0, 3])
def test_a_list_takes_its_stored_length(run, place, stored):
    wrap, unwrap = PLACES[place]
    saved = {name: [make(n + 1) for n in range(stored)] for name, make in ITEMS.items()}
    save(run, {name: wrap(items) for name, items in saved.items()})
    for length in (0, 2, 3, 5):
        state = {name: wrap([make(0) for _ in range(length)]) for name, make in ITEMS.items()}
        restore(run, state)
        assert repr({name: unwrap(kept) for name, kept in state.items()}) == repr(saved)


def test_a_list_that_changes_its_length_stays_the_same_list_with_the_same_tensors(run):
    save(run, {"replay": {"pool": [torch.ones(2), torch.ones(3)]}})
    pool = [first := torch.zeros(2)]
    restore(run, state := {"replay": {"pool": pool}})
    assert state["replay"]["pool"] is pool
    assert pool[0] is first
    assert same(pool, [torch.ones(2), torch.ones(3)])


def test_a_skipped_list_keeps_its_length(run):
    save(run, {"replay": {"pool": [torch.ones(2)], "n": 1}})
    state = {"replay": {"pool": [torch.zeros(2), torch.zeros(2)], "n": 0}}
    restore(run, state, skip=["replay/pool/*"])
    assert same(state, {"replay": {"pool": [torch.zeros(2)] * 2, "n": 1}})


ONE = torch.ones(1)


@pytest.mark.parametrize(
    ("saved", "live"),
    [
        ({"a": ONE, "b": ONE}, {"a": ONE}),
        ({"a": ONE}, {"a": ONE, "b": torch.ones(1)}),
        ({"a": ONE}, {}),
        ({}, {"a": ONE}),
        ({"pool": [], "n": 1}, {"pool": [ONE]}),
        ({"pool": [ONE], "n": 1}, {"pool": []}),
        ({"pool": 7}, {"pool": [ONE]}),
        ((ONE, ONE), (ONE,)),
        ([nn.Linear(1, 1)] * 2, [nn.Linear(1, 1)]),
        ([nn.Linear(1, 1)], [nn.Linear(1, 1), nn.Linear(1, 1)]),
        ([nn.Linear(1, 1)], []),
        ([sk.Shard(ONE, (1,), (0,))] * 2, [sk.Shard(ONE, (1,), (0,))]),
    ],
)
def test_the_keys_of_a_dict_must_match_and_so_must_the_count_of_objects(run, saved, live):
    save(run, {"it": {"inner": saved}})
    with pytest.raises(sk.MismatchError, match="nothing was loaded"):
        restore(run, {"it": {"inner": live}})


@pytest.mark.filterwarnings("ignore:.*(beta|deprecated)")
@pytest.mark.parametrize("place", PLACES)
def test_a_compound_tensor_can_be_anywhere(run, place):
    wrap, unwrap = PLACES[place]
    dense = torch.eye(3) * 2
    save(run, {name: wrap(make(dense)) for name, make in COMPOUNDS.items()})
    for other in (torch.eye(3).flip(0), torch.ones(3, 3)):
        restore(run, state := {name: wrap(make(other)) for name, make in COMPOUNDS.items()})
        for name, kept in state.items():
            tensor = unwrap(kept)
            assert tensor.layout == COMPOUNDS[name](dense).layout
            assert same(tensor.dequantize() if tensor.is_quantized else tensor.to_dense(), dense)


def test_a_sparse_tensor_in_a_dict_is_filled_in_place(run):
    save(run, {"graph": {"edges": nn.Parameter(torch.eye(3).to_sparse())}})
    edges = nn.Parameter(torch.ones(3, 3).to_sparse())
    restore(run, state := {"graph": {"edges": edges}})
    assert state["graph"]["edges"] is edges
    assert same(edges.to_dense(), torch.eye(3))


def test_a_dict_of_tensors_can_have_keys_of_several_kinds(run):
    def counts(fill):
        return {"by": {("user", 1): torch.full((1,), fill), 2: fill, "z": np.full(1, fill)}}

    save(run, {"it": counts(1)})
    restore(run, state := {"it": counts(0)})
    assert same(state["it"], counts(1))


def test_load_gives_a_plain_dict_the_keys_that_it_had(run):
    state = {"sums": {"train/loss": ONE, "by": {"a/b": ONE}}, "best": {"val/loss": 0.5}}
    save(run, state)
    assert same(sk.load(run), state)
