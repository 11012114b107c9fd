"""Each kind of thing that a state can hold comes back, in one process."""

import collections
import copy
import random
import threading

import numpy as np
import pytest
import torch
from support.models import Net, same, train
from support.programs import ROOT
from support.saving import Holder, restore, save

import shardkeep as sk


@pytest.mark.parametrize(
    "name", ["SGD", "Adam", "AdamW", "Adagrad", "Adafactor", "NAdam", "Rprop", "ASGD", "LBFGS"]
)
def test_training_goes_on_bit_identically(run, name):
    def job(seed):
        net = Net(seed)
        trained = [p for p in net.parameters() if p.requires_grad]
        optimizer = getattr(torch.optim, name)(
            trained, lr=0.01 + seed, **({"momentum": 0.9} if name == "SGD" else {})
        )
        scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])
        scaler = torch.amp.GradScaler("cpu", init_scale=8.0 + seed)
        return {"model": net, "optimizer": optimizer, "scheduler": scheduler, "scaler": scaler}

    def go_on(state):
        for _ in range(2):
            train(state["model"], state["optimizer"], 1)
            state["scheduler"].step()
        return copy.deepcopy({key: part.state_dict() for key, part in state.items()})

    first, second = job(0), job(1)
    go_on(first)
    save(run, first)
    sk.Reader(run).restore(second)
    assert same(go_on(first), go_on(second))


def assortment(fill):
    def tensor(*shape, dtype=torch.float32):
        return (torch.arange(int(np.prod(shape))).reshape(shape) * fill).to(dtype)

    dtypes = (torch.bool, torch.bfloat16, torch.float8_e4m3fn, torch.complex128, torch.uint16)
    return {
        "dtypes": {str(dtype): tensor(2, 3, dtype=dtype) for dtype in dtypes},
        "views": [tensor(4, 5).T, tensor(9)[::2], (tensor(3) * 1j).conj(), tensor(), tensor(0, 3)],
        "arrays": (
            np.arange(6.0)[::-1] * fill,
            (np.arange(6.0) * fill).reshape(2, 3).T,
            np.array(fill, "int8"),
        ),
        "by number": {3: torch.nn.Parameter(tensor(2)), 1: {"a/b": tensor(1), "n": fill}},
        "values": [
            fill,
            None,
            float("nan"),
            2**70 * fill,
            b"\0\xff",
            (1, [2]),
            {1: "a"},
            {fill},
            1j,
            {"$x": 1},
        ],
        "counter": collections.Counter([fill]),
        "text": "é" * fill,
    }


def test_containers_dtypes_views_and_values_come_back_in_place_and_whole(run):
    save(run, {"things": assortment(1), "count": 7, "alone": torch.ones(2)})
    state = {"things": assortment(2), "count": 0, "alone": torch.zeros(2)}
    before = [state["things"]["views"][0], state["things"]["values"]]
    sk.Reader(run).restore(state)
    assert same(state, {"things": assortment(1), "count": 7, "alone": torch.ones(2)})
    assert before[0] is state["things"]["views"][0]
    assert before[1] is state["things"]["values"]

    loaded = sk.load(run)
    assert loaded["count"] == 7
    for key in ("dtypes", "views", "values", "counter"):
        assert same(loaded["things"][key], state["things"][key])
    assert same(loaded["things"]["by number"][1]["a/b"], torch.zeros(1))
    assert same(sk.load(run, components=["alone"], numpy=True), {"alone": np.ones(2, "float32")})


def test_arrays_of_the_other_byte_order_keep_their_values(run):
    save(run, {"a": np.arange(3, dtype=">i4")})
    state = {"a": np.zeros(3, ">i4")}
    sk.Reader(run).restore(state)
    assert state["a"].tolist() == sk.load(run)["a"].tolist() == [0, 1, 2]


def test_an_object_gets_the_tensors_that_it_has_not_made_yet(run):
    grown = {
        "last": torch.ones(2),
        "by": {0: {"sum": torch.ones(3), "n": 2}},
        "all": [torch.ones(1)],
        "k": 1,
    }
    save(run, {"average": Holder(grown)})
    fresh = Holder({"last": None, "by": {}, "all": [], "k": 0})
    sk.Reader(run).restore({"average": fresh})
    assert same(fresh.contents, grown)


def test_all_three_random_streams_go_on(run):
    def draw():
        return [random.gauss(0, 1), np.random.randn(), torch.randn(1).item()]

    draw()
    save(run, {"rng": sk.RNG()})
    expected = draw()
    sk.Reader(run).restore({"rng": sk.RNG()})
    assert draw() == expected


@pytest.mark.parametrize(
    "value",
    [
        threading.Lock(),
        lambda: 1,
        np.array(["a"]),
        np.array([None]),
        torch.nested.nested_tensor([torch.ones(1)], layout=torch.jagged),
        torch.empty(1, device="meta"),
        "\ud800",
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_be_stored_is_refused_by_its_key(run, value):
    with sk.Checkpointer(run) as ckpt:
        with pytest.raises(sk.MisuseError, match=r"things.*inner/culprit"):
            ckpt.save({"things": {"inner": {"culprit": value, "fine": torch.ones(1)}}}, step=1)
        assert ckpt.save({"things": {}}, step=1) == 1


def test_a_warm_start_takes_the_model_and_can_skip_and_cast(run):
    first = Net(0)
    optimizer = torch.optim.Adam(first.parameters())
    train(first, optimizer, 1)
    save(run, {"net": first, "optimizer": optimizer})
    for scope, moments in (("model", 0), ("everything", 3)):
        second = Net(1).double()
        state = {"net": second, "optimizer": torch.optim.Adam(second.parameters())}
        with sk.Checkpointer(run.with_name(scope)) as ckpt:
            assert ckpt.restore(
                state, init_from=sk.WarmStart(run, scope=scope, skip=["net/hidden.*"], cast=True)
            ).warm_start
        assert same(second.head, first.head.double())
        assert same(second.hidden.weight, Net(1).double().hidden.weight)
        assert len(state["optimizer"].state) == moments
        train(second, state["optimizer"], 1)


Pair = collections.namedtuple("Pair", "left right")


def test_containers_keep_their_order_and_their_classes(run):
    def make(fill):
        grouped = collections.defaultdict(list, {"z": [fill], "a": []} if fill else {})
        return {
            "in": {
                "grouped": grouped,
                "pair": Pair(fill, 0),
                "mixed": Pair(torch.ones(1) * fill, fill),
            },
            "grown": {"loss": [1]} if fill else {},
        }

    save(run, make(1))
    state = make(0)
    sk.Reader(run).restore(state)
    assert repr(state) == repr(make(1))


class Sampler:
    def __init__(self, size):
        self.order, self.seen = (torch.arange(size), {"n": size}) if size else (None, {})
        self.generator = np.random.RandomState(size)

    def state_dict(self):
        return {"order": self.order, "generator": self.generator.get_state(), **self.seen}

    def load_state_dict(self, contents):
        self.order, self.seen = contents["order"], {"n": contents["n"]}
        self.generator.set_state(contents["generator"])


@pytest.mark.parametrize("wrap", [sk.PerRank, lambda value: value])
def test_a_sampler_that_has_not_started_yet_is_restored(run, wrap):
    first, second = Sampler(5), Sampler(0)
    first.generator.randn()
    save(run, {"sampler": wrap(first)})
    sk.Reader(run).restore({"sampler": wrap(second)})
    assert same(second.state_dict(), first.state_dict())


def test_an_optimizer_with_state_of_its_own_keeps_it(run):
    class Counting(torch.optim.Adam):
        count = 0

        def state_dict(self):
            return super().state_dict() | {"count": self.count}

        def load_state_dict(self, contents):
            self.count = contents.pop("count")
            super().load_state_dict(contents)

    nets = [Net(0), Net(1)]
    first, second = (Counting(net.parameters()) for net in nets)
    train(nets[0], first, 2)
    first.count = 2
    save(run, {"optimizer": first})
    sk.Reader(run).restore({"optimizer": second})
    assert same(second.state_dict(), first.state_dict())


def test_a_compiled_block_has_the_names_of_a_plain_one(run):
    compiled, plain = Net(0), Net(1)
    compiled.norm = torch.compile(compiled.norm, backend="eager")
    compiled.norm.running_mean += 1
    save(run, {"model": torch.compile(compiled, backend="eager")})
    for net in (plain, compiled):
        sk.Reader(run).restore({"model": net})
    assert same(plain.norm.running_mean, torch.ones(6))


def test_python_values_of_format_1_read_as_they_were_written():
    stored = sk.load(ROOT / "tests/fixtures/format-1/python")
    assert stored["count"] == 7
    assert same(stored["things"]["list"], [torch.ones(2), (1, {2}, {"z": 1j, "a": 2**70})])


@pytest.mark.parametrize("wrap", [sk.PerRank, lambda value: value])
@pytest.mark.parametrize("keys", [["step8", "step9", "step10"], ["a", "b", "c"], ["z/1", "a"]])
def test_a_component_that_is_a_dict_of_values_keeps_its_order(run, wrap, keys):
    save(run, {"it": wrap(dict.fromkeys(keys, 1))})
    for live in ({}, collections.OrderedDict.fromkeys(keys[::-1], 0), None):
        restore(run, state := {"it": wrap(live)})
        restored = getattr(state["it"], "value", state["it"])
        assert list(restored.items()) == [(key, 1) for key in keys]
        assert live is None or restored is live
    assert wrap is sk.PerRank or list(sk.load(run)["it"]) == keys


def test_none_stays_if_all_keys_of_the_stored_dict_are_skipped(run):
    save(run, {"it": {"loss": 1}})
    restore(run, state := {"it": None}, skip=["it/*"])
    assert state == {"it": None}


def test_none_does_not_take_the_values_of_an_object(run):
    save(run, {"it": Holder({"rate": 1})})
    with pytest.raises(sk.MismatchError, match="unexpected: it/rate"):
        restore(run, {"it": None})


@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: {"in": one}, sk.PerRank])
def test_the_items_that_a_value_has_gained_keep_their_classes(run, wrap):
    grown = [Pair(1, 2), {"by": collections.defaultdict(list, a=[Pair(3, 4)])}]
    save(run, {"it": wrap(grown)})
    restore(run, {"it": wrap(live := [])})
    assert repr(live) == repr(grown)


@pytest.mark.parametrize("empty", [None, []])
def test_an_object_is_not_given_a_dict_for_a_module_that_it_lacks(run, empty):
    net = Net(0)
    save(run, {"it": Holder({"copies": net if empty is None else [net]})})
    with pytest.raises(sk.MismatchError, match="a Net is stored"):
        restore(run, {"it": Holder({"copies": empty})})
