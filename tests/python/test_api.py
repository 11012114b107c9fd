"""The Python package, in one process."""

import collections
import copy
import random
import re
import sys
import threading
from functools import partial

import numpy as np
import pytest
import torch
from support.models import Net, same, train
from support.programs import ROOT, call, cli, damage
from support.saving import Holder, save
from torch.multiprocessing.reductions import StorageWeakRef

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


def test_errors_have_their_kinds(run):
    with pytest.raises(sk.AbsentError):
        sk.load(run)
    for wrong in ({"keep_lats": 1}, {"keep_last": "x"}, {"keep_best": (1, "loss", "least")}):
        with pytest.raises(sk.MisuseError, match=r"keep_la|least"):
            sk.Checkpointer(run, **wrong)
    save(run, {"model": {"w": torch.ones(9)}})
    with pytest.raises(sk.MismatchError, match="model/w"):
        sk.Reader(run).restore({"model": {"w": torch.ones(2)}})
    with pytest.raises(sk.MisuseError, match="read-only"):
        sk.Reader(run).restore({"model": {"w": np.frombuffer(bytes(36), "float32")}})
    damage(run, 1)
    with pytest.raises(sk.DamagedError, match="model/w"):
        sk.load(run)


def test_steps_retention_hooks_snapshots_and_switches(run):
    commits = []
    state = {"model": {"w": torch.zeros(1)}}
    options = {
        "every_steps": 1,
        "snapshot_epochs": 2,
        "keep_last": 1,
        "keep_best": (1, "loss", "min"),
    }
    with sk.Checkpointer(
        run, config={"betas": (1, 2)}, on_commit=lambda *given: commits.append(given), **options
    ) as ckpt:
        for step, loss in enumerate([3, 1, 2, 4], 1):
            state["model"]["w"] += 1
            assert ckpt.step(state, step, {"loss": torch.tensor(loss)}, epoch=step).saving
        ckpt.request_stop()
        assert ckpt.step(state, 5).exit_code == 76
        assert [path.name[-1] for path in sorted((run / "versions").iterdir())] == ["2", "5"]
        ckpt.switch_to("epoch_4")
        resumed = ckpt.restore(state)
        pending = [ckpt.save_async(state, step=step) for step in (5, 6)]
        assert [one.wait() for one in pending] == [6, 7]
    assert (resumed.version, resumed.step, resumed.metrics, resumed.config) == (
        4,
        4,
        {"loss": 4},
        {"betas": [1, 2]},
    )
    assert commits[:2] == [(1, 1), (2, 2)]


def test_a_change_before_the_fence_fails_an_overlapped_save(run):
    state = {"w": torch.zeros(1)}
    with sk.Checkpointer(run, overlap=True) as ckpt:
        pending = ckpt.save_async(state, step=1)
        state["w"] += 1
        with pytest.raises(sk.Error, match="changed"):
            pending.wait()


def test_a_save_of_a_later_step_needs_a_fence_as_in_cpp(run):
    state = {"w": torch.zeros(1)}
    with sk.Checkpointer(run, overlap=True) as ckpt:
        first = ckpt.save_async(state, step=1)
        ckpt.fence()
        ckpt.save_async(state, step=2)
        with pytest.raises(sk.MisuseError, match="fence"):
            ckpt.save(state, step=3)
        assert first.wait() == 1
    assert [one.step for one in sk.Run(run).list()] == [1]


def test_a_step_whose_notes_cannot_be_stored_is_not_saved_without_them(run):
    state = {"w": torch.zeros(1)}
    with sk.Checkpointer(run, every_steps=2) as ckpt:
        with pytest.raises(sk.MisuseError, match="extra/place"):
            ckpt.step(state, 2, extra={"place": object()})
        assert ckpt.step(state, 3, extra={"place": 3}).saving
        assert ckpt.info().extra == {"place": 3}


def test_a_stop_is_saved_with_the_notes_that_can_be_stored_and_raises_for_the_others(run):
    with sk.Checkpointer(run) as ckpt:
        ckpt.request_stop()
        with pytest.raises(sk.MisuseError, match="metrics/took"):
            ckpt.step({"w": torch.zeros(1)}, 1, {"took": object()}, extra={"place": 1})
        assert ckpt.info().extra == {"place": 1}


def test_a_refused_save_leaves_no_error_for_the_next(run):
    state = {"w": torch.zeros(1)}
    with sk.Checkpointer(run, overlap=True) as ckpt:
        ckpt.save_async(state, 1)
        with pytest.raises(sk.MisuseError, match="metrics/took"):
            ckpt.save(state, 2, {"took": object()})
        with pytest.raises(sk.MisuseError, match="fence"):
            ckpt.wait()
        assert ckpt.save(state, 3) > 0


@pytest.mark.parametrize("overlap", [False, True])
def test_a_temporary_of_a_state_dict_is_let_go_once_it_is_copied(run, overlap):
    made = []

    class Mean:
        def state_dict(self):
            mean = torch.ones(9) / 3
            made.append(StorageWeakRef(mean.untyped_storage()))
            return {"mean": mean}

        def load_state_dict(self, contents):
            pass

    with sk.Checkpointer(run, overlap=overlap) as ckpt:
        ckpt.save_async({"mean": Mean()}, 1)
        ckpt.fence()
        assert [one.expired() for one in made] == [True]


def test_an_epoch_snapshot_whose_pending_save_failed_is_made_at_the_next_step(run):
    state = {"w": torch.zeros(1)}
    with sk.Checkpointer(run, overlap=True, snapshot_epochs=1) as ckpt:
        pending = ckpt.save_async(state, step=1, epoch=1)
        state["w"] += 1
        with pytest.raises(sk.Error, match="changed"):
            pending.wait()
        assert ckpt.step(state, 2, epoch=1).saving
    assert (run / "snapshots/epoch_1").is_dir()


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


def test_an_exception_releases_the_run(run):
    with pytest.raises(ZeroDivisionError), sk.Checkpointer(run) as ckpt:
        ckpt.save_async({"w": torch.zeros(1)}, step=1).wait() / 0
    assert save(run, {}) == 2


def test_every_option_of_the_core_has_a_keyword(run):
    from shardkeep._options import Options

    header = (ROOT / "include/shardkeep/options.hpp").read_text()
    bindings = "".join(
        (ROOT / f"src/python/bindings/{name}.cpp").read_text()
        for name in ("keywords", "checkpointer")
    )
    fields = set(re.findall(r"^  [^/\n]*?(\w+)(?:\{.*\}| = .*);", header, re.MULTILINE))
    assert len(fields) > 60
    unbound = {field for field in fields if not re.search(rf"\.{field}\b", bindings)}
    assert unbound == {
        "count",
        "metric",
        "goal",
        "epoch",
        "extra",
        "init_from",
    }  # These are arguments.
    assert set(Options.__annotations__) <= set(re.findall(r'\("(\w+)"', bindings))


def test_loading_needs_no_mpi_and_saving_no_torch(run):
    saving = f"import shardkeep, numpy, sys; c = shardkeep.Checkpointer('{run}')"
    saving += "; c.save_async({'a': numpy.ones(2)}, 1)"
    call(sys.executable, "-c", f"{saving}; assert 'torch' not in sys.modules")
    loading = f"import shardkeep, sys; assert shardkeep.load('{run}', numpy=True)['a'].sum() == 2"
    call(sys.executable, "-c", f"{loading}; assert 'mpi4py' not in sys.modules")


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


def test_a_pending_save_knows_its_own_version_after_later_ones(run):
    with sk.Checkpointer(run, every_steps=1) as ckpt:
        pending = ckpt.save_async({}, 1)
        assert all(ckpt.step({}, step).saving for step in (2, 3))
        assert (pending.wait(), ckpt.wait()) == (1, 3)


def test_a_pending_save_that_committed_gives_its_version_whatever_follows(run):
    def hook(version, _):
        if version == 1:
            raise RuntimeError("the hook failed")

    with sk.Checkpointer(run, on_commit=hook, log_level="off") as ckpt:
        first = ckpt.save_async({}, 1)
        assert first.wait() == 1
        with pytest.raises(sk.Error, match=r"the hook failed.*version 1 itself is committed"):
            ckpt.wait()
        second = ckpt.save_async({}, 2)
        with pytest.raises(sk.Error, match="bad"):
            ckpt.save({"bad": {"value": object()}}, 3)
    assert (first.wait(), second.wait()) == (1, 2)


def test_both_writers_store_the_same(run):
    state = {"w": torch.arange(3_000_000)}
    for writer in ("collective", "direct"):
        save(run / writer, state, writer=writer)
    assert cli("diff", run / "collective", run / "direct").stdout == "identical\n"
    with pytest.raises(sk.Error, match=r"collective.*direct"):
        sk.Checkpointer(run, writer="posix")


def test_an_interrupt_inside_a_call_stays_an_interrupt(run):
    def interrupt(_):
        raise KeyboardInterrupt

    with sk.Checkpointer(run, on_save_start=interrupt) as ckpt, pytest.raises(KeyboardInterrupt):
        ckpt.save({}, 1)


def test_python_values_of_format_1_read_as_they_were_written():
    stored = sk.load(ROOT / "tests/fixtures/format-1/python")
    assert stored["count"] == 7
    assert same(stored["things"]["list"], [torch.ones(2), (1, {2}, {"z": 1j, "a": 2**70})])


def test_a_run_is_listed_pinned_and_verified(run):
    state, reader = {"w": torch.ones(9)}, sk.Reader(run)
    assert reader.wait_for_newer(0) is None
    with sk.Checkpointer(run, keep_last=1) as ckpt:
        ckpt.save(state, 10)
        assert reader.wait_for_newer(0) == 1
        reader.pin(60)
        reader.attach_metrics({"score": torch.tensor(2)})
        for step in (20, 30):
            ckpt.save(state, step)
        listed = [(one.step, one.pinned, one.current, one.metrics) for one in sk.Run(run).list()]
        assert listed == [(10, True, False, {"score": 2}), (30, False, True, {})]
        assert reader.verify() == sk.Verification(1, 1, 36, [])
        reader.unpin()
        ckpt.save(state, 40)
    assert [one.version for one in sk.Run(run).list()] == [4]
    damage(run, 4)
    assert [one.tensor for one in sk.Run(run).verify("step=40").damage] == ["w/.value"]


def test_a_reader_warns_of_a_path_that_is_no_run_and_not_of_a_run_that_has_not_saved(run, capfd):
    assert sk.Reader(run).restore({}) is None
    assert f"there is no run at {run}" in capfd.readouterr().err
    with sk.Checkpointer(run):
        assert "starts a new run" in capfd.readouterr().err
        assert sk.Reader(run).restore({}) is None
    assert capfd.readouterr().err == ""


def test_a_step_that_does_not_save_never_looks_at_the_state(run):
    class Counted(dict):
        looks = 0

        def __iter__(self):
            self.looks += 1
            return super().__iter__()

        def items(self):
            self.looks += 1
            return super().items()

    state = Counted(w=torch.ones(1))
    with sk.Checkpointer(run, every_steps=3) as ckpt:
        assert not any(ckpt.step(state, step).saving for step in (1, 2))
        assert state.looks == 0
        assert ckpt.step(state, 3).saving
        assert state.looks > 0
        with pytest.raises(sk.MisuseError, match="dict of named components"):
            ckpt.step({1: 2}, 6)


@pytest.mark.parametrize("how", ["save", "save_async"])
def test_a_hook_cannot_wait_for_its_own_save_or_end_its_checkpointer(run, how):
    refusals, earlier = [], []

    def hook(*_):
        leave = partial(ckpt.__exit__, SystemExit, SystemExit(), None)
        for call_ in (*(one.wait for one in earlier), ckpt.close, leave):
            with pytest.raises(sk.MisuseError, match="hook"):
                call_()
            refusals.append(call_)

    with sk.Checkpointer(run, on_commit=hook) as ckpt:
        pending = ckpt.save_async({}, 1)
        pending.wait()
        earlier.append(pending)
        getattr(ckpt, how)({}, 2)
        assert ckpt.wait() == 2
    assert len(refusals) == 2 + 3


def test_a_traceback_does_not_keep_a_finished_walk_usable(run):
    class Interrupted(Holder):
        def state_dict(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        save(run, {"a": Interrupted({})})
    (entries,) = [one.locals["entries"] for one in caught.traceback if one.name == "walk"]
    with pytest.raises(sk.MisuseError, match="the walk is over"):
        _ = entries.rank


def test_a_mistyped_keyword_or_component_gets_the_nearest(run):
    with pytest.raises(sk.MisuseError, match='did you mean "keep_last"'):
        sk.Checkpointer(run, keep_lats=3)
    save(run, {"optimizer": torch.ones(1)})
    with pytest.raises(sk.MisuseError, match='did you mean "optimizer"'):
        sk.Reader(run).restore({"optimizer": torch.ones(1)}, leave_out=["optimiser"])
