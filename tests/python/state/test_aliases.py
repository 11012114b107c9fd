"""Two names for one memory cannot take two different stored tensors."""

import collections
import copy
import dataclasses
import random

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support.models import same
from support.saving import Holder, restore, save, warm_start

import shardkeep as sk

VIEWS = {
    "itself": lambda base: base,
    "detached": lambda base: base.detach(),
    "transposed": lambda base: base.T,
    "rows": lambda base: base[1:3],
    "array": lambda base: base.numpy()[:, ::2],
}


def pair(view, base, other, apart):
    second = VIEWS[view](other)
    return {"model": {"a": base}, "more": second} if apart else {"model": {"a": base, "b": second}}


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_aliases_take_equal_tensors_and_refuse_different_ones(run, view, apart):
    stored, live = torch.randn(4, 4), torch.zeros(4, 4)
    save(run, pair(view, stored, stored + 1, apart))
    with pytest.raises(sk.MismatchError, match=r"shares .*memory"):
        restore(run, pair(view, live, live, apart))
    assert view not in ("itself", "detached") or not live.any()
    save(run, pair(view, stored, stored.clone(), apart))
    restore(run, pair(view, live, live, apart))
    assert same(live, stored)


@pytest.mark.parametrize("cast", [False, True])
def test_a_file_without_checksums_is_compared_by_its_bytes(run, cast):
    stored, file = torch.randn(600, 600), run.with_name("model.safetensors")
    other = stored.clone()
    other[-1, -1] += 1
    live = torch.zeros(600, 600, dtype=torch.bfloat16 if cast else None)
    state = {"model": {"embed": live, "head": live}}
    save_file({"embed": stored, "head": other}, file)
    with pytest.raises(sk.MismatchError, match="head shares its memory with embed"):
        warm_start(file, state, cast=cast)
    assert not live.any()
    save_file({"embed": stored, "head": stored.clone()}, file)
    warm_start(file, state, cast=cast)
    assert same(live, stored.to(live.dtype))


def test_interleaved_views_are_no_aliases(run):
    def state(base):
        return {"even": base[:, ::2], "odd": base[:, 1::2], "back": {"all": base[::-1]}}

    stored, live = np.arange(24).reshape(4, 6), np.zeros((4, 6), int)
    save(run, state(stored))
    restore(run, state(live))
    assert same(live, stored)


def test_an_optimizer_knows_a_detached_parameter_by_its_memory(run):
    weight = torch.ones(2, requires_grad=True)
    weight.grad = torch.ones(2)
    optimizer = torch.optim.Adam([weight])
    optimizer.step()
    save(run, {"model": {"w": weight.detach()}, "optimizer": optimizer})
    assert list(sk.load(run)["optimizer"]["exp_avg"]) == ["w"]


class Copier(Holder):
    def load_state_dict(self, contents):
        for key, tensor in self.contents.items():
            tensor.copy_(contents[key])


def test_an_object_may_part_what_is_one_tensor_while_it_is_new(run):
    own = Holder({key: torch.rand(2) for key in ("best", "mean", "var")})
    save(run, saved := {"model": {"w": torch.rand(2)}, "own": own})
    weight, zeros = torch.zeros(2), torch.zeros(2)
    fresh = {"model": {"w": weight}, "own": Holder({"best": weight, "mean": zeros, "var": zeros})}
    restore(run, fresh)
    assert same([weight, fresh["own"].contents], [saved["model"]["w"], saved["own"].contents])
    for best, var in ((weight, torch.zeros(2)), (torch.zeros(2), zeros)):
        fresh["own"] = Copier({"best": best, "mean": zeros, "var": var})
        with pytest.raises(sk.MismatchError, match="shares its memory"):
            restore(run, fresh)


def test_a_hook_that_renames_cannot_put_two_matrices_into_a_tied_weight(run):
    def rename(_, contents, *rest):
        contents.update({key[4:]: contents.pop(key) for key in list(contents) if "old." in key})

    model = torch.nn.Sequential(*(torch.nn.Linear(2, 2, bias=False) for _ in range(2)))
    model[1].weight = model[0].weight
    model.register_load_state_dict_pre_hook(rename)
    save(run, {"model": {"old.0.weight": torch.ones(2, 2), "old.1.weight": torch.ones(2, 2)}})
    restore(run, {"model": model})
    assert same(model[1].weight, torch.ones(2, 2))
    save(run, {"model": {"old.0.weight": torch.ones(2, 2), "old.1.weight": torch.zeros(2, 2)}})
    with pytest.raises(sk.MismatchError, match="shares its memory"):
        restore(run, {"model": model})


@dataclasses.dataclass
class Tally:
    count: int


SHARED = {
    "list": lambda fill: [fill] * fill,
    "dict": lambda fill: {f"key{fill}": fill} if fill else {},
    "set": lambda fill: {fill},
    "deque": lambda fill: collections.deque([fill]),
    "record": Tally,
    "generator": random.Random,
    "tensors": lambda fill: [torch.ones(1) * fill] * fill,
    "mixed": lambda fill: {"count": fill, "same": ONE},
}
ONE = torch.ones(1)
PLACES = {
    "components": lambda a, b: {"a": a, "b": b},
    "keys": lambda a, b: {"it": {"a": a, "b": b}},
    "items": lambda a, b: {"it": [a, b]},
    "deeper": lambda a, b: {"it": {"inner": {"a": a, "b": b}}},
}


def both_in(state):
    while len(state) == 1:
        (state,) = state.values()
    return list(state.values()) if isinstance(state, dict) else state


def told(value):
    return repr(value.getstate() if isinstance(value, random.Random) else value)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", SHARED)
def test_one_value_under_two_names_is_parted_if_it_was_saved_apart(run, kind, place):
    make, put = SHARED[kind], PLACES[place]
    save(run, put(make(1), make(2)))
    restore(run, state := put(live := make(0), live))
    assert list(map(told, both_in(state))) == [told(make(1)), told(make(2))]


@pytest.mark.parametrize("place", ["components", "keys"])
@pytest.mark.parametrize("kind", SHARED)
def test_one_value_under_two_names_stays_one_if_it_was_saved_so(run, kind, place):
    make, put = SHARED[kind], PLACES[place]
    save(run, put(stored := make(2), stored))
    restore(run, state := put(live := make(0), live))
    assert all(one is live for one in both_in(state))
    assert told(live) == told(stored)


def with_buffers(a, b):
    module = torch.nn.Module()
    module.register_buffer("a", a)
    module.register_buffer("b", b)
    return {"model": module}


@pytest.mark.parametrize("put", [with_buffers, PLACES["components"], PLACES["keys"]])
def test_one_sparse_tensor_under_two_names_refuses_different_ones(run, put):
    def sparse(fill):
        return (torch.eye(2) * fill).to_sparse()

    save(run, put(sparse(1), sparse(2)))
    with pytest.raises(sk.MismatchError, match="shares its memory"):
        restore(run, put(live := sparse(0), live))
    save(run, put(sparse(2), sparse(2)))
    restore(run, put(live := sparse(0), live))
    assert same(live.to_dense(), torch.eye(2) * 2)


class Cloner(Holder):
    def load_state_dict(self, contents):
        self.contents = copy.deepcopy(contents)


class Decliner(Holder):
    def load_state_dict(self, contents):
        pass


OTHERS = {
    "tensor": lambda base: base,
    "deque": lambda base: collections.deque([base]),
    "module": lambda base: with_buffers(base, None)["model"],
    "object": Cloner,
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize("kind", [Holder, Cloner, Decliner])
@pytest.mark.filterwarnings("ignore:.*did not take")
def test_an_object_cannot_undo_the_restore_of_memory_that_it_shares(run, kind, other, view):
    def state_of(base):
        return {"it": kind({"view": VIEWS[view](base)}), "other": OTHERS[other](base)}

    stored, live = torch.randn(4, 4), torch.zeros(4, 4)
    save(run, state_of(stored))
    restore(run, state := state_of(live))
    assert other == "object" or same(live, stored)  # A Cloner lets go of it.
    assert same(state["it"].contents["view"], VIEWS[view](stored))
    assert other != "object" or same(state["other"].contents, stored)


def test_an_object_sees_the_old_values_of_its_own_part_of_a_buffer(run):
    class Adder(Holder):
        def load_state_dict(self, contents):
            self.contents += contents

    def state_of(flat):
        return {"it": Adder(flat[:2]), "rest": flat[2:]}

    save(run, state_of(torch.full([4], 2.0)))
    restore(run, state_of(live := torch.ones(4)))
    assert live.tolist() == [3, 3, 2, 2]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("make", [int, lambda n: {"n": torch.tensor([n, torch.nan])}])
def test_one_object_under_two_names_refuses_different_contents(run, make, place):
    put = PLACES[place]
    save(run, put(Holder(make(1)), Holder(make(2))))
    with pytest.raises(sk.MismatchError, match="different contents"):
        restore(run, put(live := Holder(None), live))
    save(run, put(Holder(make(2)), Holder(make(2))))
    restore(run, put(live := Holder(None), live))
    assert same(live.contents, make(2))


def test_a_copy_that_equals_a_weight_at_the_save_does_not_follow_it_afterwards(run):
    model = torch.nn.Linear(2, 2)
    save(run, {"model": model, "best": Holder(stored := copy.deepcopy(model.state_dict()))})
    model = torch.nn.Linear(2, 2)
    restore(run, {"model": model, "best": (best := Holder(model.state_dict()))})
    assert same(model.state_dict(), stored)
    model.weight.data += 1
    assert same(best.contents, stored)
