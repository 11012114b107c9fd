"""Saves, scores, NaNs, roll-backs, prunes and a slow mirror at random, and what survives."""

import math
import random
from dataclasses import dataclass

import numpy as np
import pytest
from support.programs import cli
from support.s3 import versions_in

import shardkeep as sk


@dataclass(eq=False)
class Saved:
    version: int
    step: int
    weight: float
    is_good: bool
    parent: "Saved | None"
    score: float | None = None


class Trial:
    """A job, and beside it what its user would expect of the run."""

    def __init__(self, run, address, seed):
        self.run, self.random = run, random.Random(seed)
        self.last, self.best = self.random.randint(1, 2), self.random.randint(1, 2)
        self.every = self.random.choice([70, 1000])
        self.nan_is_in_loss = seed % 2 == 1
        self.options = {
            "keep_last": self.last,
            "keep_every_steps": self.every,
            "keep_best": (self.best, "val", "min"),
            "incremental": seed % 3 == 0,
            "save_to": address,
        }
        self.state = {"model": {"w": np.zeros(8)}, "mask": {"m": np.full(2000, -np.inf)}}
        self.there = {}
        self.current = None
        self.left_behind = set()
        self.open()

    def open(self):
        self.ckpt = sk.Checkpointer(self.run, **self.options)
        self.ckpt.restore(self.state)

    def line(self):
        line, one = [], self.current
        while one:
            line[:0] = [one] * (one.version in self.there)
            one = one.parent
        return line

    def unscored(self):
        """Those since the last score, also if the version that got it has been pruned."""
        waiting, one = [], self.current
        while one and not one.score:
            waiting[:0] = [one] * (one.version in self.there)
            one = one.parent
        return waiting

    def milestones_and_best(self):
        line = self.line()
        firsts = {one.step // self.every: one for one in reversed(line)}
        ranking = sorted((one for one in line if one.score), key=lambda one: one.score)
        return {one for period, one in firsts.items() if period} | {*ranking[: self.best]}

    def wanted_on_line(self):
        line = self.line()
        last_good = [one for one in line if one.is_good][-1:]
        return {*line[-self.last :], *last_good, *self.unscored()} | self.milestones_and_best()

    def check(self):
        for new in self.line():
            self.left_behind -= {
                old
                for old in self.left_behind
                if old.step < new.step and new.is_good >= old.is_good
            }
        wanted = self.wanted_on_line() | (self.left_behind - {*self.line()})
        listed = {one.version: one for one in sk.Run(self.run).list()}
        assert {one.version for one in wanted} <= {*listed}
        self.there = {version: self.there[version] for version in listed}
        assert all(bool(listed[v].diverged) != one.is_good for v, one in self.there.items())

    def save(self, score=None):
        parent = self.current
        is_good = not parent or self.random.random() < (0.85 if parent.is_good else 0.2)
        step = (parent.step if parent else 0) + self.random.randint(1, 40)
        weight = self.random.random() if is_good or self.nan_is_in_loss else math.nan
        self.state["model"]["w"][:] = weight
        metrics = {"loss": math.nan if self.nan_is_in_loss and not is_good else 1}
        metrics |= {"val": [score]} if score else {}
        version = self.ckpt.save_async(self.state, step, metrics).wait()
        self.ckpt.wait()
        self.current = self.there[version] = Saved(version, step, weight, is_good, parent, score)
        self.check()

    def save_with_score(self):
        self.save(1 + self.random.random())

    def score_late(self):
        if not (waiting := self.unscored()):
            return
        one = self.random.choice(waiting[:2])
        one.score = 1 + self.random.random()
        if self.random.random() < 0.5:
            self.ckpt.log(one.step, {"val": one.score})
            self.save()
        else:
            reader = sk.Reader(f"{self.run}@{one.version}")
            reader.restore({})
            reader.attach_metrics({"val": one.score})

    def roll_back(self):
        before = self.milestones_and_best()
        # The mirror's pin may be all that keeps another.
        self.current = self.random.choice(sorted(self.wanted_on_line(), key=lambda one: one.step))
        self.ckpt.switch_to(self.current.version)
        self.ckpt.restore(self.state)
        np.testing.assert_equal(self.state["model"]["w"], self.current.weight)
        self.left_behind |= before - {*self.line()}

    def prune(self):
        rules = ("--keep-last", self.last, "--keep-every", self.every, "--keep-best", self.best)
        if any(one.score for one in self.there.values()):
            cli("prune", self.run, *rules, "--metric", "val")
        self.check()


@pytest.mark.parametrize("seed", range(6))
def test_what_a_person_would_go_back_to_survives(run, address, proxy, seed):
    trial = Trial(run, address, seed)

    def restart():
        proxy.release()
        trial.ckpt.close()
        trial.prune()
        trial.open()

    chances = {
        trial.save: 10,
        trial.save_with_score: 3,
        trial.score_late: 6,
        trial.roll_back: 2,
        restart: 1,
        proxy.hold: 2,
        lambda: proxy.release(3): 2,
    }
    try:
        trial.save_with_score()
        for action in trial.random.choices([*chances], [*chances.values()], k=60):
            action()
        trial.save_with_score()
    finally:
        proxy.release()
        trial.ckpt.close()
    trial.prune()

    assert {*trial.line()} == trial.wanted_on_line()
    assert {*trial.there} <= {*versions_in(address)}
    for place in (run, address):
        cli("verify", place, "--all")
        for version, one in trial.there.items():
            weights = sk.load(f"{place}@{version}", numpy=True)["model"]["w"]
            np.testing.assert_equal(weights, one.weight)
