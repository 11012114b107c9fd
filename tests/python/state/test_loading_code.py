"""The program's code for loading sees what it would with `torch.load`, at any size."""

import copy
import itertools
import sys
import warnings

import numpy as np
import pytest
import torch
from support.models import same
from support.programs import call
from support.saving import Around, Holder, restore, save
from torch import nn
from torch.distributed.checkpoint.state_dict import set_model_state_dict

import shardkeep as sk
from shardkeep._state.rehearsal import rehearse

LOADED = []


class Pair:
    """Two large modules and a tensor, which are loaded by `how`."""

    def __init__(self, how, seed):
        torch.manual_seed(seed)
        self.student, self.teacher = nn.Linear(600, 600), nn.Linear(600, 600)
        self.average, self.how, self.calls = torch.randn(600, 600), how, []
        self.keeps_teacher, self.kept = True, None
        self.clear_row = self.average[3].zero_

    def state_dict(self):
        parts = {name: getattr(self, name).state_dict() for name in ("student", "teacher")}
        return parts | {"average": self.average, "step": 3}

    def load_state_dict(self, contents):
        self.calls.append(1)
        self.how(self, contents)

    def note_call(self):
        self.calls.append(1)

    def let_teacher_go(self):
        self.keeps_teacher = False

    def reset(self):
        nn.init.zeros_(self.student.weight)


def passes_on(self, contents):
    for name in ("student", "teacher"):
        getattr(self, name).load_state_dict(contents[name])
    with torch.no_grad():
        self.average.copy_(contents["average"].to(self.average.device))
    self.kept = int(contents["step"]) + 1


def declines(self, contents):
    self.student.load_state_dict(contents["student"])
    if not self.keeps_teacher:
        self.teacher.load_state_dict(contents["teacher"])


def filters(self, contents):
    given = {key: one for key, one in contents["student"].items() if not key.startswith("w")}
    self.student.load_state_dict(given, strict=False)


def swaps(self, contents):
    self.student.load_state_dict(contents["teacher"])
    self.teacher.load_state_dict(contents["student"])


def mixes(self, contents):
    self.average.mul_(0.5).add_(contents["average"])
    for weight, stored in zip(self.teacher.parameters(), contents["teacher"].values(), strict=True):
        weight.data.lerp_(stored, 0.25)


def resets(self, contents):
    self.reset()
    self.average.zero_()
    passes_on(self, contents)


def compares(self, contents):
    self.kept = (self.student.weight - contents["student"]["weight"]).norm().item()
    passes_on(self, contents)


def keeps_a_copy(self, contents):
    passes_on(self, contents)
    self.kept = contents["student"]
    self.student.weight.data += 1


def keeps_both(self, contents):
    self.kept, self.average = self.average, contents["average"]


def asks_the_stored_step(self, contents):
    if contents["step"] > 5:
        passes_on(self, contents)
    self.student.load_state_dict(contents["student"])


def counts_up(self, contents):
    while len(self.calls) < 3:
        self.note_call()
    passes_on(self, contents)
    del self.calls[1:]


def changes_its_mind(self, contents):
    self.student.load_state_dict(contents["student"])
    self.let_teacher_go()
    if self.keeps_teacher:
        self.kept = contents["teacher"]["bias"].sum().item()
    else:
        self.kept = contents["student"]
        self.student.weight.data += 1


def copies_by_name(self, contents):
    for key, tensor in self.student.state_dict().items():
        tensor.copy_(contents["student"][key])


def clears_a_view(self, contents):
    self.clear_row()
    passes_on(self, contents)


def runs_first(self, contents):
    self.kept = self.teacher(torch.ones(600)).detach()
    passes_on(self, contents)


def keeps_a_view(self, contents):
    self.average = contents["average"]
    self.kept = self.average.view(-1)


def clears_through_an_iterator(self, contents):
    torch._foreach_zero_([*itertools.chain(iter([self.average]))])
    passes_on(self, contents)


def tells_a_global(self, contents):
    LOADED.append(contents["teacher"]["weight"])
    set_model_state_dict(self.student, contents["student"])


# With each, the tensors that need no second copy.
WAYS = {passes_on: 5, declines: 2, filters: 1, swaps: 0, mixes: 0, resets: 3, compares: 4}
WAYS |= {keeps_a_copy: 3, keeps_both: 0, asks_the_stored_step: 0, tells_a_global: 2}
WAYS |= {counts_up: 5, changes_its_mind: 0, copies_by_name: 2, clears_a_view: 4, runs_first: 3}
WAYS |= {keeps_a_view: 0, clears_through_an_iterator: 0}


@pytest.mark.filterwarnings("ignore:.*did not take")
@pytest.mark.parametrize("how", WAYS)
def test_an_object_ends_as_with_torch_load_and_its_code_runs_once(run, how):
    saved, plain, ours = Pair(how, 0), Pair(how, 1), Pair(how, 1)
    plain.load_state_dict(copy.deepcopy(saved.state_dict()))
    LOADED.clear()
    save(run, {"pair": saved})
    assert len(rehearse(ours.load_state_dict, ours.state_dict()).passed) == WAYS[how]
    restore(run, {"pair": ours})
    for one in (ours, plain):
        one.average += 1
    assert same([ours.state_dict(), ours.kept], [plain.state_dict(), plain.kept])
    assert (ours.calls, len(LOADED)) == ([1], how is tells_a_global)


def keep_old_weight(module, contents, prefix, *_):
    contents[prefix + "weight"] = module.weight


def transpose(_, contents, prefix, *rest):
    contents[prefix + "weight"] = contents[prefix + "weight"].T


def clear_first(module, *_):
    module.weight.data.zero_()


@pytest.mark.parametrize("wrap", [lambda module: module, Around])
@pytest.mark.parametrize("hook", [keep_old_weight, transpose, clear_first])
def test_a_module_s_hook_may_keep_change_or_clear_a_large_weight(run, hook, wrap):
    def build(seed):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(600, 600), nn.Linear(600, 600))
        model[1].register_load_state_dict_pre_hook(hook)
        return model

    saved, plain, ours = build(0), build(1), build(1)
    plain.load_state_dict(copy.deepcopy(saved.state_dict()))
    save(run, {"model": wrap(saved)})
    with warnings.catch_warnings(action="ignore"):
        restore(run, {"model": wrap(ours)})
    assert same(ours.state_dict(), plain.state_dict())


@pytest.mark.parametrize("put", [dict, lambda parts: {"all": nn.ModuleDict(parts)}])
def test_a_hook_that_resets_what_is_loaded_after_it_does_not_undo_that(run, put):
    def build(seed):
        torch.manual_seed(seed)
        model, average = nn.Linear(2, 2), nn.Linear(2, 2)

        @model.register_load_state_dict_post_hook
        def reset(*_):
            nn.init.zeros_(average.weight)

        return {"model": model, "average": average}

    save(run, put(saved := build(0)))
    restore(run, put(ours := build(1)))
    assert same(ours["average"].weight, saved["average"].weight)


def test_wrappers_that_pass_their_state_on_need_no_second_copy(run):
    script = f"""
import resource, torch, shardkeep as sk
class Hooked(torch.nn.Linear):
    def _load_from_state_dict(self, contents, prefix, *rest):
        if prefix + "gamma" in contents:
            contents[prefix + "weight"] = contents.pop(prefix + "gamma")
        super()._load_from_state_dict(contents, prefix, *rest)
class Counting(torch.optim.SGD):
    def state_dict(self): return super().state_dict() | {{"count": 1}}
    def load_state_dict(self, contents):
        self.count = contents.pop("count")
        super().load_state_dict(contents)
class App:
    def __init__(self): self.parts = {{"model": (model := Hooked(4096, 4096))}}
    def state_dict(self): return {{name: part.state_dict() for name, part in self.parts.items()}}
    def load_state_dict(self, contents):
        for name, part in self.parts.items(): part.load_state_dict(contents[name])
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
app, model = App(), Hooked(4096, 4096)
app.parts["optimizer"] = optimizer = Counting([weight := app.parts["model"].weight], momentum=0.9)
optimizer.state[weight]["momentum_buffer"] = torch.ones_like(weight)
with sk.Checkpointer('{run}', budget_bytes=16 << 20) as ckpt:
    ckpt.save(state := {{"app": app, "model": model}}, 1)
    before = peak()
    ckpt.restore(state)
print(peak() - before)
"""
    assert int(call(sys.executable, "-c", script).stdout) < 32  # Each tensor has 64 MiB.


def test_a_parameter_that_an_object_keeps_is_still_the_optimizer_s(run):
    save(run, {"it": Holder({"w": nn.Parameter(torch.ones(600, 600))})})
    ours = Holder({"w": (weight := nn.Parameter(torch.zeros(600, 600)))})
    restore(run, {"it": ours})
    assert ours.contents["w"] is weight
    assert weight.all()


def test_a_shard_that_an_object_does_not_take_is_filled(run):
    class Table(Holder):
        def state_dict(self):
            return {"rows": sk.Shard(self.contents[0], [4], [0]), "count": self.contents[1]}

        def load_state_dict(self, contents):
            self.contents[1].copy_(contents["count"])

    save(run, {"it": Table([torch.ones(4), torch.ones(1)])})
    restore(run, {"it": (ours := Table([torch.zeros(4), torch.zeros(1)]))})
    assert same(ours.contents, [torch.ones(4), torch.ones(1)])


@pytest.mark.parametrize("fresh", [None, {"t": torch.zeros(2, 3, 4), "a": np.zeros((2, 3))}])
def test_an_object_gets_tensors_with_the_strides_that_they_had(run, fresh):
    saved = {"t": torch.rand(4, 2, 3).permute(1, 2, 0), "a": np.ones((2, 3), order="F")}
    save(run, {"it": Holder(saved)})
    restore(run, {"it": (ours := Holder(fresh))})
    assert same(ours.contents, saved)
    assert (ours.contents["t"].stride(), ours.contents["a"].strides) == ((3, 1, 6), (8, 16))
