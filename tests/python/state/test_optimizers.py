"""Optimizers and schedulers in one process. test_jobs.py has them sharded."""

import copy
import shutil

import pytest
import torch
from support.models import same
from support.optimizers import RULES, Unusual, Wrapper
from support.programs import ROOT, manifest_of
from support.saving import Holder, restore, save, warm_start
from torch import nn
from torch.optim import lr_scheduler as schedules

import shardkeep as sk


def steps(state, count):
    for _ in range(count):
        state["model"].zero_grad()
        weight = state["model"].weight
        state["model"](torch.arange(1, 4, dtype=weight.dtype)).square().sum().backward()
        state["optimizer"].step()
    return copy.deepcopy(state["model"].state_dict())


@pytest.mark.parametrize("wrap", [Wrapper, lambda optimizer: optimizer])
@pytest.mark.parametrize("rule", RULES)
def test_state_of_any_form_resumes_without_a_first_step(run, rule, wrap):
    def job():
        model = nn.Linear(3, 4, bias=False)
        return {"model": model, "optimizer": wrap(Unusual(model.parameters(), rule))}

    first, second = job(), job()
    steps(first, 2)
    save(run, first)
    restore(run, second)
    assert same(steps(second, 2), steps(first, 2))


def test_sparse_momentum_keeps_its_entries_and_their_order(run):
    def job():
        model = nn.Embedding(9, 2, sparse=True)
        return {"model": model, "optimizer": torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)}

    def step(state):
        state["optimizer"].zero_grad()
        state["model"](torch.tensor([4, 1, 4])).square().sum().backward()
        state["optimizer"].step()
        momentum = state["optimizer"].state[state["model"].weight]["momentum_buffer"]
        return [state["model"].weight, momentum._indices(), momentum._values()]

    first, second = job(), job()
    step(first)
    save(run, first)
    restore(run, second)
    assert same(step(second), step(first))
    assert sk.load(run)["optimizer"][".state"]["weight"]["momentum_buffer"].is_sparse


def with_hooks(optimizer, notes):
    optimizer.register_state_dict_post_hook(lambda _, contents: contents | {"notes": notes[:]})
    optimizer.register_load_state_dict_pre_hook(lambda _, sd: notes.extend(sd.pop("notes")))
    optimizer.register_load_state_dict_post_hook(lambda one: notes.append(len(one.state)))
    return optimizer


def adam_job(**options):
    model = nn.Linear(3, 2, dtype=options.pop("dtype", None))
    return {"model": model, "optimizer": torch.optim.Adam(model.parameters(), **options)}


def test_an_optimizer_s_hooks_run_and_what_they_add_comes_back(run):
    first, second, notes = adam_job(), adam_job(), []
    with_hooks(first["optimizer"], [torch.ones(1)])
    with_hooks(second["optimizer"], notes)
    steps(first, 1)
    save(run, first)
    restore(run, second)
    assert same(notes, [torch.ones(1), 2])


def test_wide_moments_stay_wide_and_groups_and_rates_stay_the_same_objects(run):
    first, second = (adam_job(lr=torch.tensor(rate), dtype=torch.bfloat16) for rate in (0.5, 1.0))
    steps(first, 1)
    moment = first["optimizer"].state[first["model"].bias]["exp_avg"] = torch.rand(2)
    group = second["optimizer"].param_groups[0]
    rate = group["lr"]
    save(run, first)
    restore(run, second)
    assert same(second["optimizer"].state[second["model"].bias]["exp_avg"], moment)
    assert second["optimizer"].param_groups[0] is group
    assert group["lr"] is rate
    assert rate == 0.5


def test_a_fused_optimizer_gets_the_step_that_it_needs(run):
    first, second = adam_job(fused=True), adam_job(fused=True)
    steps(first, 2)
    save(run, first)
    torch.set_default_dtype(torch.float64)
    try:
        restore(run, second)
    finally:
        torch.set_default_dtype(torch.float32)
    assert same(second["optimizer"].state_dict(), first["optimizer"].state_dict())


SCHEDULES = {
    "step": lambda o: [schedules.StepLR(o, 2, 0.5)],
    "cosine": lambda o: [schedules.CosineAnnealingLR(o, 9)],
    "cycle": lambda o: [schedules.OneCycleLR(o, [1, 2], 12)],
    "in turn": lambda o: [schedules.ExponentialLR(o, 0.5), schedules.StepLR(o, 2, 0.1)],
    "chained": lambda o: [
        schedules.ChainedScheduler([schedules.LinearLR(o, 0.1), schedules.ExponentialLR(o, 0.9)])
    ],
    "sequential": lambda o: [
        schedules.SequentialLR(o, [schedules.LinearLR(o, 0.1), schedules.StepLR(o, 1)], [2])
    ],
}


def scheduled_job(name, rate=0.8):
    model = nn.Linear(3, 2)
    groups = [{"params": [model.weight]}, {"params": [model.bias], "lr": rate / 8}]
    optimizer = torch.optim.SGD(groups, lr=rate, momentum=0.5)
    state = {"model": model, "optimizer": optimizer}
    return state | {f"schedule {i}": one for i, one in enumerate(SCHEDULES[name](optimizer))}


def rates(state, count):
    used = []
    for _ in range(count):
        used.append([(group["lr"], group["momentum"]) for group in state["optimizer"].param_groups])
        state["optimizer"].step()
        for name in list(state)[2:]:
            state[name].step()
    return used


@pytest.mark.parametrize("name", SCHEDULES)
def test_the_rates_follow_a_scheduler_that_is_loaded_without_its_optimizer(run, name):
    first, left_out, warm, cold = (scheduled_job(name, rate) for rate in (0.8, 0.8, 0.3, 0.8))
    rates(first, 4)
    save(run, first)
    restore(run, left_out, leave_out=["optimizer"])
    warm_start(run, warm, scope="model_and_scheduler")
    warm_start(run, cold)
    assert rates(left_out, 4) == rates(warm, 4) == rates(first, 4)
    assert rates(cold, 4) == rates(scheduled_job(name), 4)


def test_what_helps_to_rebuild_objects_is_stored_where_an_older_reader_ignores_it(run):
    save(run, scheduled_job("step"))
    manifest = manifest_of(run, 1)
    assert "rates" in str(manifest["hints"])
    assert ".hints" not in str(manifest["values"]) + str(sk.load(run))


def fixture_job(seed):
    """With seed 0, what tests/fixtures/format-1/python-objects has."""
    torch.manual_seed(seed)
    state = scheduled_job("step", 0.01)
    other = nn.Linear(3, 2)
    state["wrapped"] = {"model": other, "optimizer": Wrapper(torch.optim.NAdam(other.parameters()))}
    state["sums"] = Holder({"z": torch.rand(2), "train/loss": torch.rand(1), "n": [seed]})
    state["own"] = sk.PerRank(Holder({"order": [torch.randperm(4)], "at": seed}))
    for _ in range(0 if seed else 3):
        steps(state["wrapped"], 1)
        steps(state, 1)
        state["schedule 0"].step()
    return state


def test_objects_that_were_saved_without_hints_resume(run):
    def contents(value):
        value = value.value if isinstance(value, sk.PerRank) else value
        if hasattr(value, "state_dict"):
            return value.state_dict()
        return {key: contents(item) for key, item in value.items()}

    shutil.copytree(ROOT / "tests/fixtures/format-1/python-objects", run)
    stored, ours, notes = fixture_job(0), fixture_job(1), []
    restore(run, ours)
    assert same(contents(ours["sums"]), contents(stored["sums"]))
    assert list(ours["sums"].contents) == ["z", "train/loss", "n"]
    assert same(contents(ours["own"]), contents(stored["own"]))
    for part in (lambda state: state, lambda state: state["wrapped"]):
        torch.testing.assert_close(steps(part(ours), 2), steps(part(stored), 2))

    ours = fixture_job(1)
    restore(run, ours, leave_out=["optimizer"])
    assert [group["lr"] for group in ours["optimizer"].param_groups] == [0.005, 0.005 / 8]
    with_hooks(ours["optimizer"], notes)
    restore(run, ours)
    assert notes == [2]


def test_tensors_in_a_group_come_back_and_tensor_rates_follow_a_sequential_schedule(run):
    def job():
        return scheduled_job("sequential", torch.tensor(0.8))

    first, second = job(), job()
    rates(first, 3)
    first["optimizer"].param_groups[0].update(norms=torch.rand(3), scale=torch.tensor(2))
    save(run, first)
    restore(run, second)
    for state in (first, second):
        rates(state, 2)
    assert same(second["optimizer"].state_dict(), first["optimizer"].state_dict())


def test_the_rates_follow_a_scheduler_inside_another_object(run):
    class Around:
        def __init__(self, inner):
            self.inner = inner
            self.step, self.state_dict = inner.step, inner.state_dict
            self.load_state_dict = inner.load_state_dict

    first, second = scheduled_job("step"), scheduled_job("step")
    for state in (first, second):
        state["schedule 0"] = Around(state["schedule 0"])
    rates(first, 3)
    save(run, first)
    restore(run, second, leave_out=["optimizer"])
    assert rates(second, 3) == rates(first, 3)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_state_keeps_its_strides_whatever_the_parameter_s(run, is_transposed):
    def job():
        weight = nn.Parameter(torch.ones(3, 3).T if is_transposed else torch.ones(3, 3))
        return {"model": {"w": weight}, "optimizer": torch.optim.SGD([weight])}

    def strides(state):
        (own,) = state["optimizer"].state.values()
        return [one.stride() for one in (own["rows"], own["columns"], *own["list"], own["in"]["a"])]

    first, second, rows = job(), job(), torch.rand(3, 3)
    first["optimizer"].state[first["model"]["w"]] = {
        "rows": rows,
        "columns": rows.T,
        "list": [torch.rand(2, 5).T],
        "in": {"a": rows.T},
        "step": torch.tensor(2**40 + 1),
    }
    save(run, first)
    restore(run, second)
    assert strides(second) == strides(first)
    assert same(second["optimizer"].state_dict(), first["optimizer"].state_dict())


@pytest.mark.parametrize("hold", [Wrapper, lambda optimizer: optimizer])
@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.NAdam, torch.optim.ASGD])
def test_every_tensor_of_an_optimizer_keeps_its_address(run, kind, hold):
    model = nn.Linear(3, 2)
    state = {"model": model, "optimizer": hold(optimizer := kind(model.parameters()))}
    steps(state, 1)
    save(run, state)
    stored = copy.deepcopy(optimizer.state[model.bias])
    steps(state, 1)
    before = dict(optimizer.state[model.bias])
    restore(run, state)
    assert same(before, stored)
    assert all(
        one.data_ptr() == before[key].data_ptr() for key, one in optimizer.state[model.bias].items()
    )


@pytest.mark.parametrize("hold", [Wrapper, lambda optimizer: optimizer])
def test_the_log_says_which_option_is_in_force_where_the_program_has_another(run, hold, capfd):
    def said(rate):
        state = scheduled_job("cycle" if rate is None else "step", rate or 0.8)
        capfd.readouterr()
        sk.Reader(run).restore(state | {"optimizer": hold(state["optimizer"])})
        return capfd.readouterr().err

    for name, rate in (("cycle", None), ("step", 0.8)):
        rates(first := scheduled_job(name), 5)
        save(run, first | {"optimizer": hold(first["optimizer"])})
        assert "in force" not in said(rate)
    assert "the stored initial_lr of 0.8 is in force, and not the program's 0.3" in said(0.3)
    assert said(0.3).count("in force") == 2
