"""What no restore could give back is refused at the save, and what is like it is not."""

import dataclasses
import enum
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from support.saving import Holder, restore, save
from torch import nn

import shardkeep as sk
from shardkeep._tree.nearest_json import nearest_json


class Side(enum.Enum):
    LEFT = 1


@dataclasses.dataclass(frozen=True)
class Pair:
    first: object
    second: object = None


def plain(one):
    return one


PLACES = pytest.mark.parametrize("place", [plain, lambda one: [one], Holder, Pair, sk.PerRank])


@PLACES
def test_a_key_without_a_lasting_name_is_refused(run, place):
    module = nn.Linear(1, 1)
    for key in (module.weight, module, object(), frozenset("ab"), (1, object()), Pair(len)):
        with pytest.raises(sk.MisuseError, match="the same in every process"):
            save(run, {"it": place({key: torch.ones(1)})})


@pytest.mark.parametrize("place", [plain, Holder])
def test_keys_with_lasting_names_come_back(run, place):
    keys = [Side.LEFT, True, 0.5, None, b"x", (Side.LEFT, ("a", 2)), frozenset({1, 2}), Pair(1)]
    keys += [Path("a"), torch.float16, ".deque", ".other"]
    save(run, {"it": place({key: torch.ones(1) for key in keys})})
    restore(run, state := {"it": place({key: torch.zeros(1) for key in keys})})
    assert getattr(state["it"], "contents", state["it"]) == dict.fromkeys(keys, 1)


@PLACES
def test_two_keys_with_one_text_are_refused(run, place):
    with pytest.raises(sk.MisuseError, match="two entries have the name"):
        save(run, {"it": place({1: {"a": torch.ones(1)}, "1": {"b": torch.ones(1)}})})


@PLACES
def test_reserved_keys_are_refused(run, place):
    for key in (".kind", "a/.kind", ".value", ".deque", ".sparse"):
        with pytest.raises(sk.MisuseError, match="is reserved"):
            save(run, {"it": place({key: torch.ones(1)})})


def test_hints_is_reserved_only_at_the_top(run):
    with pytest.raises(sk.MisuseError, match="is reserved"):
        save(run, {"it": {".hints": {"a": torch.ones(1)}}})
    save(run, state := {"it": {"in": {".hints": {"a": torch.ones(1)}}, "value": {".kind": 1}}})
    assert sk.load(run) == state


def doubled(leaf, pair=lambda *both: list(both), levels=40):
    for _ in range(levels):
        leaf = pair(leaf, leaf)
    return leaf


HUGE = {
    "values": lambda: doubled(1),
    "tensors": lambda: doubled(np.ones(1)),
    "records": lambda: doubled(1, Pair, 30),
    "wide": lambda: [[[0] * 10**4] * 10**4] * 10**4,
}


@PLACES
@pytest.mark.parametrize("name", HUGE)
def test_a_tree_that_repeats_its_parts_past_a_limit_is_refused(run, name, place):
    with pytest.raises(sk.MisuseError, match="above the limit"):
        save(run, {"it": place(HUGE[name]())})


def test_extra_past_the_limit_is_refused(run):
    ones = np.broadcast_to(1, 10**12)
    with sk.Checkpointer(run) as ckpt:
        for extra in (*(make() for make in HUGE.values()), range(10**12), [range(10**30)], ones):
            with pytest.raises(sk.MisuseError, match="above the limit"):
                ckpt.save({"it": 1}, 1, extra=extra)
        ckpt.save(state := {"it": [doubled(1, levels=5), range(10**12)]}, 1)
    assert sk.load(run) == state


def test_metrics_take_the_values_and_tensors_of_a_state(run):
    cases = [
        (1 + 2j, [1, 2]),
        (np.complex64(2j), [0, 2]),
        (torch.tensor([2j]), [[0, 2]]),
        (torch.eye(2).to_sparse(), [[1, 0], [0, 1]]),
        (random.Random(), "Random"),
        (np.random.RandomState(), "RandomState(MT19937)"),
        (nn.UninitializedParameter(), "UninitializedParameter"),
    ]
    metrics = {str(number): given for number, (given, _) in enumerate(cases)}
    assert list(nearest_json(metrics, "metrics").values()) == [stored for _, stored in cases]
    with sk.Checkpointer(run) as ckpt:
        ckpt.save({"it": 1}, 1, metrics)
