"""Values of ordinary types, in a state and in a config."""

import argparse
import collections
import copy
import dataclasses
import enum
import random
import sys
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
import torch
from support.models import same
from support.programs import call
from support.saving import Holder, restore, save

import shardkeep as sk


class Phase(enum.IntEnum):
    WARMUP = 1
    DECAY = 2


class Parts(enum.Flag):
    HEAD = enum.auto()
    BODY = enum.auto()


@dataclasses.dataclass
class Progress:
    tokens: int
    best: object = None


@dataclasses.dataclass(frozen=True, slots=True)
class Sizes:
    width: int


PAIRS = {
    "path": (Path("a/7"), Path("a/0")),
    "pure path": (PurePosixPath("a"), PurePosixPath("b")),
    "enum": (Phase.DECAY, Phase.WARMUP),
    "flags": (Parts.HEAD | Parts.BODY, Parts(0)),
    "dataclass": (Progress(9, Phase.DECAY), Progress(0)),
    "frozen": (Sizes(8), Sizes(4)),
    "namespace": (argparse.Namespace(lr=0.1, to=Path("x")), argparse.Namespace(lr=1)),
    "deque": (collections.deque([0.5, 0.4], 3), collections.deque(maxlen=3)),
    "dtype": (torch.bfloat16, torch.float32),
    "numpy dtype": (np.dtype("int8"), np.dtype("float32")),
    "device": (torch.device("cuda", 1), torch.device("cpu")),
    "size": (torch.Size([2, 3]), torch.Size([1])),
    "enum keys": ({Phase.DECAY: 1}, {}),
}
PLACES = {
    "component": (lambda value: value, lambda kept: kept),
    "nested": (lambda value: {"a": {"b": [value]}}, lambda kept: kept["a"]["b"][0]),
    "object": (lambda value: Holder({"v": value}), lambda kept: kept.contents["v"]),
    "per rank": (sk.PerRank, lambda kept: kept.value),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", PAIRS)
def test_a_value_comes_back_as_what_it_was(run, name, place):
    (saved, fresh), (wrap, unwrap) = copy.deepcopy(PAIRS[name]), PLACES[place]
    save(run, {"it": wrap(saved)})
    restore(run, state := {"it": wrap(fresh)})
    assert same(unwrap(state["it"]), saved)


@pytest.mark.parametrize("name", PAIRS)
def test_a_config_reports_a_change_of_each_and_no_other(run, name):
    save(run, {}, config={"it": PAIRS[name][0]})
    for value, changed in zip(PAIRS[name], (False, True), strict=True):
        with sk.Checkpointer(run, config={"it": value}) as ckpt:
            assert bool(ckpt.restore({}).config_changes) == changed


def test_generators_and_records_are_restored_in_place_with_their_tensors(run):
    def parts(seed):
        generators = [torch.Generator().manual_seed(seed), np.random.default_rng(seed)]
        recent = collections.deque([torch.ones(i) for i in range(seed)], 5)
        progress = Progress(seed, torch.ones(2) if seed else None)
        return [*generators, np.random.RandomState(seed), random.Random(seed), recent, progress]

    def facts(ours, new, old, python, recent, progress):
        drawn = [torch.rand(2, generator=ours), new.random(), old.randn(), python.random()]
        return [*drawn, list(recent), vars(progress)]

    saved, fresh = parts(3), parts(0)
    save(run, {"all": dict(zip("abcdef", saved, strict=True))})
    restore(run, {"all": dict(zip("abcdef", fresh, strict=True))})
    assert same(facts(*fresh), facts(*saved))


def test_a_class_comes_from_the_state_or_an_imported_module_and_never_from_the_checkpoint(run):
    @dataclasses.dataclass
    class Local:
        count: int

    save(run, {"values": {"known": [Sizes(1)], "local": Local(5)}})
    restore(run, state := {"values": {"known": [], "local": Local(0)}})
    assert state["values"] == {"known": [Sizes(1)], "local": Local(5)}
    with pytest.raises(sk.MismatchError, match="Local is not imported"):
        restore(run, {"values": {"known": [], "local": None}})
    local = enum.Enum("Local", "A B")
    save(run.with_name("keys"), {"it": [{local.B: 1}, {local.B}]})
    restore(run.with_name("keys"), state := {"it": [{local.A: 0}, {local.A}]})
    assert state["it"] == [{local.B: 1}, {local.B}]
    reading = f"import shardkeep; print(shardkeep.load('{run}', numpy=True)['values']['known'])"
    assert call(sys.executable, "-c", reading).stdout == "[{'width': 1}]\n"


@pytest.mark.parametrize("wrap", [sk.PerRank, lambda value: value])
def test_an_object_s_keys_keep_their_slashes_and_their_order(run, wrap):
    contents = {"z": {"train/loss": torch.ones(1), "train": {"n": torch.ones(2)}}, "a/b": 1}
    save(run, {"sums": wrap(Holder(contents))})
    restore(run, {"sums": wrap(fresh := Holder({}))})
    assert repr(fresh.contents) == repr(contents)
    assert list(sk.load(run)["sums"]["z"]) == ["train/loss", "train"]


@pytest.mark.parametrize("leaf", [1, torch.ones(1)])
def test_a_value_that_contains_itself_is_refused_at_once(run, leaf):
    tree = {"leaf": leaf, "children": []}
    tree["children"] += [{"parent": tree} for _ in range(5)]
    record, holder = Progress(leaf), Holder({"leaf": leaf})
    record.best, holder.contents["me"] = [record, record], holder
    with sk.Checkpointer(run) as ckpt:
        for value in (tree, Holder(tree), record, holder):
            with pytest.raises(sk.MisuseError, match="contains itself"):
                ckpt.save({"search": value}, 1)
        with pytest.raises(sk.MisuseError, match="contains itself"):
            ckpt.save({}, 1, extra=tree)


Step = collections.namedtuple("Step", "seen reward")


def test_an_object_gets_the_classes_and_keys_of_what_it_has_not_made_yet(run):
    split = enum.StrEnum("Split", "TRAIN")
    contents = {
        "replay": collections.deque([Step(torch.ones(1), 1), Step(torch.ones(2), 0)], 3),
        "cache": collections.OrderedDict(b=Step(1, 2), a=torch.nn.Parameter(torch.ones(1))),
        "groups": collections.defaultdict(list, {Phase.DECAY: torch.ones(1), (1, "a"): 2}),
    }
    save(run, {"own": Holder(contents), "plain": {split.TRAIN: 1, "torch": torch.__version__}})
    restore(run, state := {"own": Holder({}), "plain": {split.TRAIN: 0}})
    assert repr(state["own"].contents) == repr(contents)
    assert state["plain"] == {split.TRAIN: 1, "torch": str(torch.__version__)}
