"""Work grows as the state does, and what is past a limit is refused before any work."""

import sys

import numpy as np
import pytest
import torch
from support.models import same
from support.saving import Holder, restore, save
from torch import nn

import shardkeep as sk


def calls_in(work):
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


def tied_everywhere(count):
    weight = nn.Parameter(torch.ones(2))
    model = nn.ParameterDict({f"w{n}": weight for n in range(count)})
    optimizer = torch.optim.SGD([weight], momentum=0.9)
    optimizer.state[weight]["momentum_buffer"] = torch.ones(2)
    average = Holder({f"w{n}": weight.detach() for n in range(count)})
    return {"model": model, "optimizer": optimizer, "average": average}


STATES = {
    "slashes": lambda count: {"it": Holder({f"data/part{n}": n for n in range(count)})},
    "many names": tied_everywhere,
    "sparse": lambda count: {"it": Holder([torch.eye(2).to_sparse() for _ in range(count)])},
    "lists": lambda count: {"it": [[torch.ones(1)] for _ in range(count)]},
}


@pytest.mark.parametrize("name", STATES)
def test_four_times_the_entries_take_four_times_the_calls(run, name):
    def calls(count):
        state, folder = STATES[name](count), run.with_name(str(count))
        return calls_in(lambda: (save(folder, state), restore(folder, state)))

    calls(1)
    assert calls(400) < 4.2 * calls(100)


VALUES = {
    "numbers": lambda count: list(range(count)),
    "mixed": lambda count: [None, 1, 0.5, "text", True] * count,
    "tuple": lambda count: tuple(range(count)),
    "sorted keys": lambda count: {f"{n:06}": n for n in range(count)},
    "other keys": lambda count: {str(-n): n for n in range(count)},
    "int keys": lambda count: dict.fromkeys(range(count), 0.5),
    "rows": lambda count: [[n, 0.5] for n in range(count)],
    "pairs": lambda count: {n: (n, "a") for n in range(count)},
    "history": lambda count: [{"step": n, "loss": 0.5} if n % 2 else {} for n in range(count)],
}


@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: {"v": one}, lambda v: Holder([v])])
@pytest.mark.parametrize("name", VALUES)
def test_a_save_makes_no_call_for_each_plain_value(run, name, wrap):
    value = VALUES[name](20_000)
    with sk.Checkpointer(run) as ckpt:
        assert calls_in(lambda: ckpt.save({"it": wrap(value)}, 1)) < 2000
    restore(run, state := {"it": wrap(type(value)())})
    assert same(*(getattr(one, "contents", one) for one in (state["it"], wrap(value))))


def test_one_unusual_item_among_plain_ones_is_noticed(run):
    state = {"it": {"list": [1, 2**64, "é"], "keys": {-(2**63) - 1: 1, 2: 2}}, "top": {"n": 2**64}}
    save(run, state)
    assert same(sk.load(run), state)
    with pytest.raises(sk.MisuseError, match="list/1: the text is not valid Unicode"):
        save(run, {"it": {"list": ["a", "\ud800"]}})


@pytest.mark.parametrize(
    "odd",
    [
        {"$x": 1},
        {True: 1},
        {1: 1},
        {"a": 2**64},
        {2**64: 1},
        {"a": {1}},
        {"a": torch.ones(1)},
        (1,),
    ],
    ids=str,
)
@pytest.mark.parametrize("wrap", [list, Holder])
def test_one_unusual_row_of_a_table_is_noticed(run, odd, wrap):
    rows = [{"b": 1, "a": 2}, {"a": 1}, {1.0: 1}] * 4 + [odd]
    save(run, {"it": wrap(rows)})
    restore(run, state := {"it": wrap([])})
    assert repr(getattr(state["it"], "contents", state["it"])) == repr(rows)


def nested(levels, leaf):
    return [nested(levels - 1, leaf)] if levels else leaf


@pytest.mark.parametrize("leaf", [1, torch.ones(1)])
def test_a_component_can_nest_100_levels_and_no_more(run, leaf):
    save(run, {"it": nested(100, leaf)})
    restore(run, state := {"it": nested(100, leaf * 0)})
    assert same(state["it"], nested(100, leaf))
    with pytest.raises(sk.MisuseError, match="deeper than 100 levels"):
        save(run, {"it": nested(101, leaf)})


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: {"packed": bytes(270_000_000)}, "packed.*limit of 536870912"),
        (lambda: ["x" * 2**24] * 2**16, "limit of 536870912"),  # A terabyte.
        (lambda: [[1] * 2**20] * 2**20, "limit of 536870912"),
        (lambda: [[np.ones(1)] * 1001] * 1000, "limit of 1000000"),
    ],
)
def test_what_is_past_a_limit_is_refused_before_anything_is_written(run, make, limit):
    with pytest.raises(sk.MisuseError, match=limit):
        save(run, {"it": make()})
    assert not list(run.rglob("*.h5"))
