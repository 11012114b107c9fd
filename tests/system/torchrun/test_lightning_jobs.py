"""A real Trainer on several ranks. An epoch has four steps."""

import json
import sys

import pytest
import torch
from support.models import same
from support.programs import ROOT, call, mpirun
from support.torchrun import ENVIRONMENT, torchrun

import shardkeep as sk

PROGRAM = ROOT / "tests/support/fitting.py"
SAVING = {"every_steps": 3, "background_in_step": False}


def orders(ranks, strategy, *fits):
    shared = {"devices": ranks, "strategy": strategy, "enable_progress_bar": False, "means": True}
    return json.dumps([shared | one for one in fits], default=str)


def trained(run):
    return sk.load(run, components=["model", "optimizer", "scheduler"])


def watchers(run):
    """The average, the counts of early stopping and the best score, where the run has them."""
    trainer = sk.load(run, components=["trainer"])["trainer"]
    states = [one for name, one in trainer["keepers"].items() if name != "Timer"]
    scores = [
        [one.get(at) for at in ("best_score", "wait_count", "best_model_score")] for one in states
    ]
    return [trainer["checkpoint"]["state_dict"], scores]


def weights(run):
    return sk.load(run, components=["model"])["model"]


@pytest.mark.parametrize("strategy", ["ddp", "fsdp2"])
def test_a_killed_fit_resumes_exactly_and_at_another_size(tmp_path, strategy):
    noisy, steady = {"run": tmp_path / "noisy"}, {"run": tmp_path / "steady", "noise": 0}
    noisy["watched"] = strategy == "ddp"
    manual, grown = (
        {"run": tmp_path / at, "noise": 0, "by_hand": True} for at in ("manual", "grown")
    )
    first = [
        manual | {"run": tmp_path / "manual-unbroken"},
        manual | {"max_steps": 7},
        grown | {"max_steps": 7},
        noisy | {"run": tmp_path / "noisy-unbroken"},
        steady | {"run": tmp_path / "steady-unbroken"},
        steady | {"max_steps": 6},
        noisy | {"saving": SAVING, "fail_at": 8, "how": "SIGKILL"},
    ]
    torchrun(2, PROGRAM, orders(2, strategy, *first), code=1)
    assert "resumed noisy at 6" in torchrun(2, PROGRAM, orders(2, strategy, noisy, manual))
    assert same(trained(noisy["run"]), trained(tmp_path / "noisy-unbroken"))
    assert same(watchers(noisy["run"]), watchers(tmp_path / "noisy-unbroken"))
    assert same(weights(manual["run"]), weights(tmp_path / "manual-unbroken"))
    assert "resumed steady at 6" in torchrun(3, PROGRAM, orders(3, strategy, steady, grown))
    torch.testing.assert_close(weights(steady["run"]), weights(tmp_path / "steady-unbroken"))
    torch.testing.assert_close(weights(grown["run"]), weights(manual["run"]))


def test_a_term_saves_under_the_trainers_own_launcher_and_mpirun_resumes(run):
    stopping = {"saving": {"stop_on_signal": True}, "fail_at": 1, "how": "SIGTERM"}
    program = (sys.executable, PROGRAM)
    call(*program, orders(2, "ddp", {"run": run} | stopping), env=ENVIRONMENT, code=75)
    (stopped,) = sk.Run(run).list()[-1:]
    assert (stopped.ranks, stopped.step < 12) == (2, True)
    said = mpirun(2, *program, orders(2, "ddp", {"run": run}), env=ENVIRONMENT).stdout
    assert f"resumed run at {stopped.step}" in said
