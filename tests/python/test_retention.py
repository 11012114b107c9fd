"""Retention keeps what a person would go back to."""

import math
import sys

import numpy as np
import pytest
import torch
from support.programs import call, cli, cli_json

import shardkeep as sk

BEST = (1, "val/loss", "min")


def steps_in(run):
    return [one.step for one in sk.Run(run).list() if not one.snapshot]


def diverged_in(run):
    return {one.step: one.diverged for one in sk.Run(run).list()}


def small_state():
    return {"model": {"w": np.ones(4)}}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64])
@pytest.mark.parametrize("odd", [math.nan, math.inf])
def test_the_last_version_with_finite_tensors_stays_across_restarts(run, capfd, dtype, odd):
    state = {"model": {"w": torch.ones(1000, dtype=dtype)}}
    for steps in (range(1, 6), range(6, 9)):
        with sk.Checkpointer(run, every_steps=1, keep_last=2) as ckpt:
            ckpt.restore(state)
            for step in steps:
                if step == 3:
                    state["model"]["w"][999] = odd
                ckpt.step(state, step)
    assert diverged_in(run) == {2: [], 7: ["model/w"], 8: ["model/w"]}
    log = capfd.readouterr().err
    assert "version 5 has DIVERGED: model/w is not finite" in log
    assert f"version 2 at step 2: `shardkeep switch {run}@2`" in log
    assert ["DIVERGED" in row for row in cli("ls", run).stdout.splitlines()[1:]] == [0, 1, 1]
    assert cli_json("prune", run, "--keep-last", 1)["pruned"] == [7]


def test_a_metric_that_is_not_finite_counts_until_it_recovers(run):
    with sk.Checkpointer(run, keep_last=1) as ckpt:
        for step, norm in enumerate([1, 2, math.inf, math.nan], 1):
            ckpt.save(small_state(), step, {"grad": {"norms": [1, norm]}})
        assert diverged_in(run) == {2: [], 4: ["grad/norms"]}
        ckpt.save(small_state(), 5, {"grad": {"norms": [1, 1]}})
    assert steps_in(run) == [5]


@pytest.mark.parametrize("options", [{}, {"incremental": True}, {"local_every_steps": 1}])
def test_a_mask_is_no_divergence_and_hides_none(run, options):
    mask = np.full(300_000, -np.inf, np.float32)
    state = {"model": {"mask": mask}, "other": {"w": np.ones(4)}}
    if "local_every_steps" in options:
        options = options | {"local_dir": run.parent / "memory"}
    with sk.Checkpointer(run, keep_last=1, **options) as ckpt:
        for step in range(1, 7):
            mask[0] = {3: 0, 4: np.nan}.get(step, mask[0])
            ckpt.save_async(state, step).wait()
            assert steps_in(run) == sorted({min(step, 3), step})
    assert diverged_in(run) == {3: [], 6: ["model/mask"]}


def test_a_mask_that_is_built_late_marks_one_version_and_hides_no_divergence(run):
    state = {"model": {"w": np.ones(4), "mask": np.zeros(4)}}
    with sk.Checkpointer(run, keep_last=2) as ckpt:
        for step in range(1, 10):
            state["model"]["mask"][0] = -np.inf if step >= 2 else 0
            state["model"]["w"][0] = np.nan if step >= 6 else 1
            ckpt.save(state, step)
            if step == 3:
                assert diverged_in(run) == {1: [], 2: ["model/mask"], 3: []}
    assert diverged_in(run) == {1: [], 5: [], 8: ["model/w"], 9: ["model/w"]}


def test_a_nan_that_is_logged_after_the_save_counts(run, capfd):
    with sk.Checkpointer(run, keep_last=2) as ckpt:
        for step in range(1, 11):
            ckpt.save(small_state(), step)
            ckpt.log(step, {"val_loss": math.nan if step > 4 else 1})
    assert steps_in(run) == [4, 9, 10]
    sk.Reader(run).restore(small_state())
    assert "val_loss is not finite; the last good one is version 4" in capfd.readouterr().err


@pytest.mark.parametrize(("keep_last", "left"), [(2, [91, 98]), (None, [*range(7, 99, 7)])])
def test_no_version_waits_for_a_score_that_has_passed_it_by(run, capfd, keep_last, left):
    with sk.Checkpointer(run, every_steps=7, keep_last=keep_last, keep_best=BEST) as ckpt:
        for step in range(1, 101):
            ckpt.step(small_state(), step, {"loss": 1})
            if step % 30 == 0:
                ckpt.log(step, {"val": {"loss": 1}})
    assert steps_in(run) == left
    assert "came for step 30, which is not saved" in capfd.readouterr().err


def test_a_value_that_is_never_finite_again_hides_no_later_divergence(run):
    state = small_state()
    with sk.Checkpointer(run, keep_last=1) as ckpt:
        for step in range(1, 9):
            state["model"]["w"][0] = np.nan if step >= 6 else 1
            ckpt.save(state, step, {"perplexity": math.inf if step >= 2 else 9})
    assert steps_in(run) == [1, 5, 8]


@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize("spell", [float, lambda score: torch.tensor([[score]])])
def test_a_score_that_is_logged_for_a_version_s_step_counts(run, delay, spell):
    scores = {1: 0.9, 2: 0.25, 3: 0.5, 4: 0.7, 5: 0.8, 6: 0.6}
    with sk.Checkpointer(run, every_steps=1, keep_last=1, keep_best=BEST) as ckpt:
        for step in range(1, 7 + delay):
            ckpt.step(small_state(), step, {"val": {"other": 1}})
            if step > delay:
                ckpt.log(step - delay, {"val": {"loss": spell(scores[step - delay])}})
    with sk.Checkpointer(run, keep_last=1, keep_best=BEST) as ckpt:
        ckpt.restore(small_state())
        ckpt.save(small_state(), 20, {"val": {"loss": [0.3]}})
    assert steps_in(run) == [2, 20]
    assert np.ravel(sk.Run(run).list()[0].metrics["val"]["loss"]) == 0.25
    assert sk.Run(run).list()[0].metrics["val"]["other"] == 1


KILLED_AFTER_VALIDATION = """
import os, pathlib, sys, time, numpy, shardkeep as sk
state = {"model": {"w": numpy.ones(4)}}
ckpt = sk.Checkpointer(sys.argv[1], every_steps=1000, keep_best=(1, "val/loss", "min"))
ckpt.step(state, 1000)
ckpt.log(1000, {"val/loss": 0.1})
for step in range(1001, 2000):
    ckpt.step(state, step)
    if list(pathlib.Path(sys.argv[1]).glob("marks/*.json")):
        break
    time.sleep(0.02)
os._exit(9)
"""


def test_a_score_counts_if_its_job_is_killed_before_the_next_save(run):
    call(sys.executable, "-c", KILLED_AFTER_VALIDATION, run, code=9)
    with sk.Checkpointer(run, keep_best=BEST) as ckpt:
        ckpt.restore(small_state())
        ckpt.save(small_state(), 2000, {"val/loss": 0.5})
    assert steps_in(run) == [1000, 2000]


def test_versions_wait_for_an_evaluator_that_is_behind(run, capfd):
    def evaluate(version, metrics):
        reader = sk.Reader(f"{run}@{version}")
        reader.restore(small_state())
        reader.attach_metrics({"val": metrics})

    with sk.Checkpointer(run, keep_last=1, keep_best=BEST) as ckpt:
        for step in range(1, 8):
            ckpt.save(small_state(), step)
        assert 'waits for the metric "val/loss"' in capfd.readouterr().err
        evaluate(2, {"loss": 0.1})
        evaluate(2, {"accuracy": 1})
        evaluate(5, {"loss": 0.4})
        ckpt.save(small_state(), 8)
        assert steps_in(run) == [2, 6, 7, 8]
        ckpt.save(small_state(), 9, {"val": {"loss": None}})
    assert steps_in(run) == [2, 9]


def test_abandoned_milestones_and_best_stay_until_a_good_line_has_passed_them(run):
    with sk.Checkpointer(run, keep_last=2, keep_every_steps=100, keep_best=BEST) as ckpt:

        def save(step, score=5.0):
            ckpt.save(small_state(), step, {"val": {"loss": score}})
            return [(one.step, one.abandoned) for one in sk.Run(run).list()]

        for step in range(50, 451, 50):
            save(step, 1 if step == 250 else 5)
        ckpt.switch_to("step=100")
        ckpt.restore(small_state())
        old = [(step, True) for step in (200, 250, 300, 400)]
        assert save(110) == [(100, False), *old, (110, False)]
        assert save(500, math.nan) == [(100, False), *old, (110, False), (500, False)]
        ckpt.switch_to("step=110")
        assert save(260) == [(100, False), *old[2:], (110, False), (500, True), (260, False)]
        ckpt.switch_to(8)
    assert sk.Reader(run).info().step == 400
