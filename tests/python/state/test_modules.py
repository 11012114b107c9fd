"""A module gets what its own `load_state_dict` would give it."""

import copy

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support.models import same
from support.saving import Holder, restore, save, warm_start
from torch import nn

import shardkeep as sk
from shardkeep._state.rehearsal import rehearse


def as_in_pytorch(run, saved, build):
    """Restores into one new module, loads into another, and returns both."""
    plain, ours = build(), build()
    plain.load_state_dict(copy.deepcopy(saved.state_dict()))
    save(run, {"model": saved})
    restore(run, {"model": ours})
    assert same(ours.state_dict(), plain.state_dict())
    return plain, ours


class Hooked(nn.Linear):
    def __init__(self, width=3):
        super().__init__(width, width)
        self.calls = []
        self.register_load_state_dict_pre_hook(lambda module, *_: module.calls.append("pre"))
        self.register_load_state_dict_post_hook(
            lambda module, _: module.calls.append(module.weight.sum().item())
        )

    def _load_from_state_dict(self, contents, prefix, metadata, *rest):
        self.calls.append(metadata["version"])
        super()._load_from_state_dict(contents, prefix, metadata, *rest)


def test_hooks_run_in_pytorch_s_order_and_see_the_loaded_weights(run):
    plain, ours = as_in_pytorch(run, nn.Sequential(Hooked()), lambda: nn.Sequential(Hooked()))
    assert ours[0].calls == plain[0].calls
    assert len(ours[0].calls) == 3


def test_a_hook_can_keep_an_old_weight_and_transpose_a_stored_one(run):
    def hook(module, contents, *_):
        contents["bias"] = module.bias
        contents["weight"] = contents["weight"].T

    def build():
        torch.manual_seed(1)
        module = nn.Linear(3, 3)
        module.register_load_state_dict_pre_hook(hook)
        return module

    saved = nn.Linear(3, 3)
    _, ours = as_in_pytorch(run, saved, build)
    assert same(ours.weight, saved.weight.T)
    assert same(ours.bias, build().bias)


def test_tensors_arrive_in_place_under_hooks_that_only_look(run):
    saved, ours = Hooked(), Hooked()
    assert len(rehearse(ours.load_state_dict, ours.state_dict()).passed) == 2
    address = ours.weight.data_ptr()
    save(run, {"model": saved})
    restore(run, {"model": ours})
    assert ours.weight.data_ptr() == address
    assert same(ours.weight, saved.weight)


class Renamed(nn.Linear):
    """It was saved with `gamma`, had no bias then, and makes a buffer when one comes."""

    def _load_from_state_dict(self, contents, prefix, *rest):
        if prefix + "gamma" in contents:
            contents[prefix + "weight"] = contents.pop(prefix + "gamma")
            contents[prefix + "bias"] = torch.zeros(2)
        if prefix + "seen" in contents:
            self.register_buffer("seen", torch.empty_like(contents[prefix + "seen"]))
        super()._load_from_state_dict(contents, prefix, *rest)


def test_a_warm_start_lets_a_module_rename_fill_in_and_add_keys(run):
    stored = {"0.gamma": torch.randn(2, 2), "0.seen": torch.arange(4)}
    save_file(stored, file := run.with_name("old.safetensors"))
    model = nn.Sequential(Renamed(2, 2))
    assert warm_start(file, {"model": model}).loaded == ["model/0.gamma", "model/0.seen"]
    expected = {"weight": stored["0.gamma"], "bias": torch.zeros(2), "seen": stored["0.seen"]}
    assert same(dict(model[0].state_dict()), expected)


def test_keys_that_such_a_module_does_not_take_are_still_reported(run):
    save(run, {"model": {"weight": torch.ones(2, 2), "beta": torch.ones(2)}})
    with pytest.raises(sk.MismatchError, match=r"missing: model/bias\s+unexpected: model/beta"):
        restore(run, {"model": Renamed(2, 2)})
    result = restore(run, {"model": Renamed(2, 2)}, strict=False)
    assert (result.loaded, result.missing, result.unexpected) == (
        ["model/weight"],
        ["model/bias"],
        ["model/beta"],
    )
    with pytest.raises(sk.MismatchError, match="size mismatch for weight"):
        restore(run, {"model": Renamed(3, 2)}, strict=False)


def test_an_ordinary_module_is_refused_before_it_is_touched(run):
    save(run, {"model": nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 3))})
    for model in (nn.Linear(2, 4), nn.Linear(2, 3, bias=False)):
        before = model.weight.clone()
        with pytest.raises(sk.MismatchError, match="nothing was loaded"):
            restore(run, {"model": nn.Sequential(nn.BatchNorm1d(2), model)})
        assert same(model.weight, before)


class WithExtra(nn.Linear):
    def __init__(self, extra):
        super().__init__(2, 2)
        self.extra = extra

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, extra):
        self.extra = extra


@pytest.mark.parametrize(
    "extra", [torch.arange(5), None, {"a/b": [torch.ones(2)], "n": 1}, (1, "x")], ids=repr
)
@pytest.mark.parametrize("fresh", [torch.ones(1), None, {"c": torch.ones(1)}], ids=repr)
def test_extra_state_may_change_its_size_and_its_form(run, extra, fresh):
    as_in_pytorch(run, WithExtra(extra), lambda: WithExtra(copy.deepcopy(fresh)))


def test_lazy_modules_and_their_optimizer_restore_before_a_first_pass(run):
    def job():
        model = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d())
        return {"model": model, "optimizer": torch.optim.Adam(model.parameters())}

    def step(state):
        state["optimizer"].zero_grad()
        state["model"](torch.arange(6.0).reshape(2, 3)).pow(3).sum().backward()
        state["optimizer"].step()
        return state["model"].state_dict()

    first, second = job(), job()
    save(run, first)
    restore(run, second)
    assert second["model"][0].has_uninitialized_params()
    step(first)
    save(run, first)
    restore(run, second)
    assert same(step(second), step(first))


@pytest.mark.filterwarnings("ignore")
def test_observers_take_their_shapes_and_a_converted_model_its_packed_weights(run):
    def build():
        model = nn.Sequential(torch.ao.quantization.QuantStub(), nn.Linear(4, 6))
        model.qconfig = torch.ao.quantization.get_default_qat_qconfig("fbgemm")
        return torch.ao.quantization.prepare_qat(model)

    saved, batch = build(), torch.randn(8, 4)
    saved(batch)
    as_in_pytorch(run, saved, build)
    saved, ours = (torch.ao.quantization.convert(one.eval()) for one in (saved, build()))
    save(run, {"model": saved})
    restore(run, {"model": ours})
    assert same(ours(batch).dequantize(), saved(batch).dequantize())


def test_a_state_dict_of_the_program_s_may_leave_frozen_weights_out(run):
    class Adapter(nn.Linear):
        def state_dict(self):
            return {"bias": self.bias.detach()}

    saved, ours = Adapter(2, 2), Adapter(2, 2)
    frozen = ours.weight.clone()
    save(run, {"model": saved})
    restore(run, {"model": ours})
    assert same([ours.weight, ours.bias], [frozen, saved.bias])


def test_an_object_may_clear_or_add_to_what_it_has(run):
    class Totals:
        def __init__(self, count):
            self.items, self.sum = [torch.full((2,), i) for i in range(count)], torch.tensor(count)

        def state_dict(self):
            return {"items": self.items, "sum": self.sum}

        def load_state_dict(self, contents):
            self.items.clear()
            self.items.extend(contents["items"])
            self.sum += contents["sum"]

    save(run, {"totals": Totals(2)})
    restore(run, {"totals": (ours := Totals(3))})
    assert same(ours.state_dict(), {"items": Totals(2).items, "sum": torch.tensor(5)})


def test_an_object_that_counts_on_loading_in_place_gets_its_tensors(run):
    class InPlace(Holder):
        def load_state_dict(self, _):
            pass

    save(run, {"own": InPlace({"w": torch.ones(2)})})
    with pytest.warns(UserWarning, match="did not take w, so they were loaded in place"):
        restore(run, {"own": (ours := InPlace({"w": torch.zeros(2)}))})
    assert same(ours.contents["w"], torch.ones(2))


def test_an_object_that_keeps_what_it_is_given_still_shares_it_with_the_program(run):
    save(run, {"own": Holder({"w": torch.ones(2)})})
    restore(run, {"own": (ours := Holder({"w": (mine := torch.zeros(2))}))})
    mine += 1
    assert same(ours.contents["w"], torch.full((2,), 2.0))


def test_an_object_may_pass_some_of_its_tensors_over(run):
    save(run, {"own": Refilled({"w": torch.ones(2), "v": torch.ones(2)})})
    with pytest.warns(UserWarning, match="did not take v, which keep their old values"):
        restore(run, {"own": (ours := Refilled({"w": torch.zeros(2), "v": torch.zeros(2)}))})
    assert same(ours.contents, {"w": torch.ones(2), "v": torch.zeros(2)})


def test_a_key_that_an_object_keeps_or_needs_is_missing_from_an_older_checkpoint(run):
    class Keeps(Holder):
        def load_state_dict(self, contents):
            self.contents |= contents

    class Needs(Holder):
        def load_state_dict(self, contents):
            self.contents = {key: contents[key] for key in self.contents}

    save(run, {"own": Holder({"a": 1})})
    for kind in (Keeps, Needs):
        with pytest.raises(sk.MismatchError, match="missing: own/b"):
            restore(run, {"own": kind({"a": 0, "b": 0})})
        assert restore(run, {"own": (ours := kind({"a": 0, "b": 5}))}, strict=False).missing
        assert ours.contents == {"a": 1, "b": 5}


def test_a_module_learns_which_version_of_its_class_saved_it(run):
    class Newer(Hooked):
        _version = 2

    save(run, {"model": nn.Sequential(Hooked(), Newer())})
    restore(run, {"model": (ours := nn.Sequential(Newer(), Newer()))})
    assert [layer.calls[0] for layer in ours] == [1, 2]


class Refilled(Holder):
    def load_state_dict(self, contents):
        self.contents["w"][...] = 0
        self.contents["w"] += contents["w"]


@pytest.mark.parametrize("stored", [np.arange(9), torch.rand(600, 600)])
def test_an_object_may_clear_a_tensor_before_it_adds_the_stored_one(run, stored):
    save(run, {"own": Refilled({"w": stored})})
    restore(run, {"own": (ours := Refilled({"w": stored + 1}))})
    assert same(ours.contents["w"], stored)


def test_a_lenient_restore_does_not_pad_a_stored_list(run):
    save(run, {"own": Holder({"state": [torch.ones(1)]})})
    restore(
        run, {"own": (ours := Holder({"state": [torch.zeros(1), torch.zeros(2)]}))}, strict=False
    )
    assert same(ours.contents, {"state": [torch.ones(1)]})
    save(run, {"own": Holder({"state": 1})})
    restore(run, {"own": (ours := Holder({}))})
    assert ours.contents == {"state": 1}


def test_a_wrapper_is_known_by_its_class_and_not_by_its_attributes(run):
    def make():
        adapter = nn.Linear(2, 2)
        vars(adapter)["_orig_mod"] = nn.Tanh()  # As a module has that forwards its attributes.
        return adapter

    save(run, {"model": nn.DataParallel(saved := make())})
    restore(run, {"model": (fresh := make())})
    assert same(fresh.state_dict(), saved.state_dict())
