"""DCP's own save and load through our Writer and Reader, in one process."""

import argparse
import collections
import dataclasses
import datetime
import enum
import io
import pathlib
import pickle
import random
import shutil
import sys
import threading
import zoneinfo

import numpy as np
import pytest
import torch
from support.models import Net, same, train
from support.programs import call, cli, damage, version_folder
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import shardkeep as sk
from shardkeep.dcp import Reader, Writer

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def sample(seed):
    torch.manual_seed(seed)
    return {
        "model": {"w": torch.randn(3, 4), "half": torch.randn(5).bfloat16(), "none": torch.ones(0)},
        "loose": torch.randn(()),
        "list": [torch.randn(2), seed, {"deep": [torch.randn(4, 2).T]}],
        "odd/keys": {
            key: torch.randn(1) for key in ("a/b", "a", "50%2F", ".kind", ".pickle", "", "ü")
        },
        "numbered": {0: torch.randn(1), 7: "x" * seed},
        "pickled": {"when": datetime.date(2026, 1, seed), "many": list(range(100 * seed))},
        "step": seed,
    }


def loaded(reader, **options):
    state = sample(9)
    dcp.load(state, storage_reader=reader, **options)
    return state


def as_dcp_itself_loads(seed, tmp_path):
    dcp.save(sample(seed), checkpoint_id=tmp_path / f"dcp-{seed}")
    return loaded(dcp.FileSystemReader(tmp_path / f"dcp-{seed}"))


def test_any_state_loads_as_it_does_from_the_files_of_dcp(run, tmp_path):
    dcp.save(sample(1), storage_writer=Writer(run))
    state = loaded(Reader(run))
    assert same(state, as_dcp_itself_loads(1, tmp_path))
    assert same(state["model"], sample(1)["model"])
    assert same(sk.load(run)["model"], sample(1)["model"])
    cli("verify", run)


def test_saves_are_versions_with_steps_metrics_and_retention(run):
    writer = Writer(run, keep_last=3)
    dcp.save(sample(1), storage_writer=writer)
    dcp.save(sample(2), storage_writer=writer)
    dcp.save(sample(3), storage_writer=Writer(run, step=50, metrics={"loss": 0.5}))
    dcp.async_save(sample(4), storage_writer=writer).result()
    assert [(one.version, one.step) for one in sk.Run(run).list()] == [(2, 2), (3, 50), (4, 51)]
    reader = Reader(f"{run}@step=50")
    assert (loaded(reader)["step"], reader.restored.metrics) == (3, {"loss": 0.5})
    assert loaded(Reader("elsewhere"), checkpoint_id=run)["step"] == 4


@pytest.mark.parametrize("fault", ["a bit", "a file", "the manifest"])
def test_a_damaged_version_is_passed_over_unless_it_is_named(run, tmp_path, fault):
    for seed in (1, 2):
        dcp.save(sample(seed), storage_writer=Writer(run))
    folder = version_folder(run, 2)
    if fault == "a bit":
        damage(run, 2, "w")
    else:
        (folder / ("model.h5" if fault == "a file" else "manifest.json")).write_text("{")
    reader = Reader(run)
    assert same(loaded(reader), as_dcp_itself_loads(1, tmp_path))
    assert (reader.restored.version, len(reader.restored.passed_over)) == (1, 1)
    with pytest.raises(dcp.CheckpointException, match=r"v00000002"):
        loaded(Reader(f"{run}@2"))
    dcp.save(sample(3), storage_writer=Writer(run))
    assert loaded(Reader(run))["step"] == 3


def test_an_older_version_that_lacks_a_key_does_not_stand_in(run):
    dcp.save({"model": {"w": torch.ones(2)}}, storage_writer=Writer(run))
    state = {"model": {"w": torch.ones(2)}, "new": 1}
    dcp.save(state, storage_writer=Writer(run))
    damage(run, 2, "w")
    with pytest.raises(dcp.CheckpointException, match="does not have"):
        dcp.load(state, storage_reader=Reader(run))


def test_a_part_is_loaded_into_another_dtype_and_a_misfit_is_refused(run):
    dcp.save(sample(1), storage_writer=Writer(run))
    part = {"model": {"w": torch.zeros(3, 4, dtype=torch.float64)}}
    dcp.load(part, storage_reader=Reader(run))
    assert same(part["model"]["w"], sample(1)["model"]["w"].double())
    for misfit, cause in (({"w": torch.zeros(4, 4)}, "Size mismatch"), ({"v": 1}, "Missing key")):
        with pytest.raises(dcp.CheckpointException, match=cause):
            dcp.load({"model": misfit}, storage_reader=Reader(run))
    with pytest.raises(dcp.CheckpointException, match="nowhere"):
        loaded(Reader(run / "nowhere"))


def test_a_failure_can_go_to_another_rank_with_its_cause(run):
    with pytest.raises(dcp.CheckpointException) as caught:
        loaded(Reader(run / "nowhere"))
    assert "nowhere" in str(pickle.loads(pickle.dumps(caught.value)))


def test_a_writer_refuses_to_go_to_another_process(run):
    with pytest.raises(sk.MisuseError, match="use a thread"):
        pickle.dumps(Writer(run))


def history(run):
    """Each version's step and weight."""
    return [
        (one.step, sk.load(f"{run}@{one.version}")["model"]["w"].item())
        for one in sk.Run(run).list()
    ]


def weighing(number):
    return {"model": {"w": torch.tensor(float(number))}}


class Yielding(dcp.DefaultSavePlanner):
    """Gives the later saves the time to overtake its own."""

    def __init__(self, overtaken):
        super().__init__()
        self.overtaken = overtaken

    def create_local_plan(self):
        self.overtaken.wait(0.5)
        return super().create_local_plan()


def can_reuse_a_stager():
    stager = DefaultStager(StagingOptions(*[False] * 4))
    stager.stage(weighing(1))
    try:
        stager.stage(weighing(2))
    except KeyError:
        return False
    return True


REUSES_STAGER = pytest.mark.skipif(
    not can_reuse_a_stager(), reason="this PyTorch's DefaultStager cannot stage a second time"
)


@pytest.mark.parametrize(
    "shared", ["nothing", "writer", pytest.param("stager", marks=REUSES_STAGER)]
)
def test_saves_in_flight_commit_whole_and_in_the_order_of_the_calls(run, shared):
    state, overtaken, saves = weighing(0), threading.Event(), []
    writers = [Writer(run)] * 4 if shared == "writer" else [Writer(run) for _ in range(4)]
    stager = DefaultStager(StagingOptions(*[False] * 4)) if shared == "stager" else None
    for planner in (Yielding(overtaken), None, None):
        state["model"]["w"] += 1
        saves.append(
            dcp.async_save(
                state, storage_writer=writers.pop(), planner=planner, async_stager=stager
            )
        )
    dcp.save(weighing(4), storage_writer=writers.pop())
    overtaken.set()
    for save in saves:
        save.result()
    assert history(run) == [(1, 1), (2, 2), (3, 3), (4, 4)]


def test_a_save_that_fails_before_it_writes_holds_up_no_other(run):
    class Failing(dcp.DefaultSavePlanner):
        def create_local_plan(self):
            raise ValueError("no plan")

    first, second = (
        dcp.async_save(weighing(number), storage_writer=Writer(run), planner=planner)
        for number, planner in enumerate((Failing(), None))
    )
    second.result(60)
    assert "no plan" in str(first.exception())
    assert history(run) == [(1, 1)]


def test_saves_that_nothing_waits_for_commit_or_fail_the_process(run):
    program = """if True:
        import sys, torch, torch.distributed.checkpoint as dcp
        from shardkeep.dcp import Writer
        for number, id in enumerate((None, "refused", None), 1):
            state = {"model": {"w": torch.tensor(float(number))}}
            dcp.async_save(state, storage_writer=Writer(sys.argv[1]), checkpoint_id=id)
    """
    assert "nothing asked for its result" in call(sys.executable, "-c", program, run, code=1).stderr
    assert history(run) == [(1, 1), (2, 3)]


@pytest.mark.parametrize(
    ("callback", "code"),
    [
        ("future.result()", 1),
        ("future.exception()", 0),
        ("with suppress(BaseException): future.result()", 0),
    ],
)
def test_an_error_that_escapes_from_a_done_callback_fails_the_process(run, callback, code):
    program = f"""if True:
        import sys, threading, torch.distributed.checkpoint as dcp
        from contextlib import suppress
        from shardkeep.dcp import Writer
        added = threading.Event()
        class Late(Writer):
            def prepare_local_plan(self, _):
                added.wait()
                raise ValueError("no room")
        def done(future):
            {callback}
        dcp.async_save({{"a": 1}}, storage_writer=Late(sys.argv[1])).add_done_callback(done)
        added.set()
    """
    said = call(sys.executable, "-c", program, run, code=code).stderr
    assert ("nothing asked for its result" in said) == bool(code)


@pytest.mark.parametrize(
    "name", ["000125", "100", "step-1k", "step=100-last", "step-100-loss-0.31", "ep1-ba100"]
)
def test_the_name_of_one_save_is_refused_with_no_step_too(run, name):
    with pytest.raises(dcp.CheckpointException, match="is the name of one save"):
        dcp.save(weighing(1), storage_writer=Writer(run / name))


@pytest.mark.parametrize("name", ["step-10", "global_step10", "checkpoint-10/model", "000010"])
def test_a_folder_that_is_named_for_one_save_is_refused(run, name):
    with pytest.raises(dcp.CheckpointException, match="is the name of one save"):
        dcp.save(weighing(1), storage_writer=Writer(run / name, step=10))
    with pytest.raises(sk.MisuseError, match="leave it out"):
        dcp.save(weighing(1), storage_writer=Writer(run), checkpoint_id=run / name)
    assert not run.exists()


def test_a_run_may_have_numbers_in_its_name_and_an_existing_one_any_name(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "4700")
    usual = ("run1", "gpt2", "exp-2026-12-31", "001", "step1-sft", "epoch10-lr0.1")
    for name in (*usual, "4700", "4711", "lr0.1_steps1000", "seed1"):
        dcp.save(weighing(1), storage_writer=Writer(run := tmp_path / name), checkpoint_id=run)
    dcp.save(weighing(2), storage_writer=Writer(run.rename(tmp_path / "step-1"), step=2))
    assert history(tmp_path / "step-1") == [(1, 1), (2, 2)]


@pytest.fixture
def trained(run, tmp_path):
    """A run that another job has saved."""
    for step in (90, 100):
        dcp.save(weighing(step), storage_writer=Writer(tmp_path / "other", step=step))
    return shutil.move(tmp_path / "other", run)


@pytest.mark.parametrize("step", [None, 10, 100])
def test_a_job_that_has_not_loaded_a_run_cannot_take_its_place(trained, step):
    with pytest.raises(dcp.CheckpointException, match="Missing key"):
        dcp.load({"other": 1}, storage_reader=Reader(trained))
    with pytest.raises(dcp.CheckpointException, match="up to step 100 that this job has not"):
        dcp.save(weighing(0), storage_writer=Writer(trained, step=step))
    assert history(trained) == [(90, 90), (100, 100)]


@pytest.mark.parametrize("wanted", [{}, {"module.w": torch.ones(())}, {"step": 0}])
def test_a_load_of_no_tensor_is_no_load_of_the_run(run, wanted):
    dcp.save(weighing(90) | {"step": 90}, storage_writer=Writer(run.with_name("other"), step=90))
    run.with_name("other").rename(run)
    planner = dcp.DefaultLoadPlanner(allow_partial_load=True)
    dcp.load(dict(wanted), storage_reader=Reader(run), planner=planner)
    with pytest.raises(dcp.CheckpointException, match="has not loaded"):
        dcp.save(weighing(1), storage_writer=Writer(run, step=1))


def test_a_run_with_no_tensors_is_loaded_by_its_values(run):
    dcp.save({"step": 90}, storage_writer=Writer(run.with_name("other"), step=90))
    run.with_name("other").rename(run)
    dcp.load({"step": 0}, storage_reader=Reader(run))
    dcp.save({"step": 91}, storage_writer=Writer(run))
    assert [one.step for one in sk.Run(run).list()] == [90, 91]


@pytest.mark.parametrize("right", ["a load", "a roll-back", "a later step", "the option"])
def test_a_job_goes_on_in_a_run_after(trained, right):
    if address := {"a load": trained, "a roll-back": f"{trained}@step=90"}.get(right):
        dcp.load(weighing(0), storage_reader=Reader(address))
    step = 101 if right == "a later step" else 95
    writer = Writer(trained, step=step, save_without_restore=right == "the option")
    dcp.save(weighing(1), storage_writer=writer)
    dcp.save(weighing(2), storage_writer=Writer(trained))
    assert history(trained)[2:] == [(step, 1), (step + 1, 2)]


def test_a_job_that_another_has_overtaken_cannot_take_its_place(run):
    dcp.save(weighing(1), storage_writer=Writer(run, step=1))
    with sk.Checkpointer(run, save_without_restore=True) as other:
        other.save(weighing(100), 100)
    with pytest.raises(dcp.CheckpointException, match="has not loaded"):
        dcp.save(weighing(2), storage_writer=Writer(run, step=2))


class Calling:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call[0], self.call[1:]


@dataclasses.dataclass(frozen=True)
class Marked:
    path: pathlib.Path

    def __post_init__(self):
        self.path.touch()


Phase = enum.Enum("Phase", "warm cool")
Span = collections.namedtuple("Span", "start stop")


class Trainer:
    class Mode(enum.Enum):
        fit = 1

    class Hook:
        pass

    @dataclasses.dataclass(frozen=True, slots=True)
    class Config:
        rate: float

        @dataclasses.dataclass
        class Data:
            name: str

    @staticmethod
    def touch(path):
        path.touch()


@pytest.mark.parametrize(
    "value",
    [
        lambda mark: Calling(pathlib.Path.touch, mark),
        lambda mark: Span(1, collections.deque([Calling(pathlib.Path.touch, mark)])),
        lambda mark: Calling(Marked, mark),
        lambda mark: Calling(Trainer.touch, mark),
    ],
)
def test_a_load_runs_code_from_the_run_only_with_trust(run, tmp_path, value):
    mark = tmp_path / "mark"
    dcp.save({"value": value(mark)}, storage_writer=Writer(run))
    with pytest.raises(dcp.CheckpointException, match=r"value: it holds .*trust=True"):
        dcp.load({"value": 0}, storage_reader=Reader(run))
    assert not mark.exists()
    dcp.load({"value": 0}, storage_reader=Reader(run, trust=True))
    assert mark.exists()


class OwnReducer:
    """Loads as a namespace whose own pickling would import a module."""

    def __reduce__(self):
        return argparse.Namespace, (), {"__reduce_ex__": str, "__module__": "this"}


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (2**2039, "an int of 2040 bits or more"),
        (np.zeros(2, dtype=[("a", "i4")]), "VoidDType"),
        (Trainer(), "Trainer"),
        (Trainer.Hook(), "Trainer.Hook"),
        (collections.defaultdict(Marked), "Marked"),
        (OwnReducer(), "Namespace.__reduce_ex__"),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
def test_a_refusal_names_the_value_and_the_remedy(run, value, name):
    dcp.save({"value": (value,)}, storage_writer=Writer(run))
    with pytest.raises(dcp.CheckpointException, match=rf"value: it holds \S*{name}, .*trust=True"):
        dcp.load({"value": 0}, storage_reader=Reader(run))


def test_ordinary_values_and_the_programs_safe_globals_load_without_trust(run, tmp_path):
    values = [
        *(None, 2**100, 1j, b"", b"\xff", {1}, frozenset([2]), range(3), (0.9, {"a": [1]})),
        *(collections.deque([1, (2,)], 5), collections.deque(), pathlib.Path("a")),
        *(np.float32(2), np.arange(3), np.random.RandomState(0).get_state(), random.getstate()),
        *(torch.bfloat16, torch.device("cpu"), torch.Size([2]), (torch.ones(2),)),
        *(datetime.datetime.now(datetime.UTC), argparse.Namespace(lr=1), Yielding),
        *(Phase.cool, Span(1, Phase.warm), Marked(tmp_path / "mark")),
        *(Trainer.Mode.fit, Trainer.Config(0.1), Trainer.Config.Data("a"), torch.__version__),
        *(np.datetime64("2020-01-01"), np.arange(2).astype("m8[s]"), np.array([b"a"]), ...),
        *(datetime.datetime.now(zoneinfo.ZoneInfo("Europe/Oslo")), 2**2039 - 1),
        # In a tuple, since DCP takes a mapping apart.
        (collections.defaultdict(list, a=[Phase.warm]), collections.defaultdict(int, a=1, b=2)),
        (collections.defaultdict(), collections.ChainMap({1: 2}, {3: 4})),
    ]
    saved = {str(number): value for number, value in enumerate(values)}
    dcp.save(saved | {"log": io.BytesIO(b"x")}, storage_writer=Writer(run))
    state = dict.fromkeys([*saved, "log"], 0)
    with torch.serialization.safe_globals([Yielding, argparse.Namespace]):
        dcp.load(state, storage_reader=Reader(run))
        assert argparse.Namespace in torch.serialization.get_safe_globals()
    assert state.pop("log").getvalue() == b"x"
    assert repr(state) == repr(saved)


def test_deques_keep_their_bounds_their_sharing_and_their_place_as_a_factory(run):
    shared = collections.deque([torch.ones(2), [1], collections.deque([Phase.warm], 1)], 4)
    shared.append(shared)
    by_name = collections.defaultdict(collections.deque, a=shared)
    dcp.save({"value": (shared, by_name, [])}, storage_writer=Writer(run))
    dcp.load(state := {"value": 0}, storage_reader=Reader(run))
    assert repr(state["value"]) == repr((shared, by_name, []))
    shared, by_name, _ = state["value"]
    assert shared is shared[-1] is by_name["a"]
    assert type(by_name["new"]) is collections.deque


def test_what_dcp_has_saved_is_exported_as_dcp_would_have_written_it(run, tmp_path):
    dcp.save(sample(1), storage_writer=Writer(run))
    cli("export", run, tmp_path / "out", "--format", "dcp")
    assert same(loaded(dcp.FileSystemReader(tmp_path / "out")), as_dcp_itself_loads(1, tmp_path))
    ours, theirs = (
        dcp.FileSystemReader(tmp_path / name).read_metadata() for name in ("out", "dcp-1")
    )
    assert ours.planner_data == theirs.planner_data


def test_a_run_of_our_own_is_exported_for_get_state_dict(run, tmp_path):
    def job(seed):
        net = Net(seed)
        return {"model": net, "optimizer": torch.optim.AdamW(net.parameters(), 0.01 * seed)}

    saved, other, out = job(1), job(2), tmp_path / "out"
    train(*saved.values(), 2)
    with sk.Checkpointer(run) as ckpt:
        ckpt.save(saved | {"rng": sk.RNG(), "seen": collections.Counter("aab")}, 2)
    cli("export", run, out, "--format", "dcp")
    state = dict(zip(other, get_state_dict(*other.values()), strict=True)) | {"step": 0}
    dcp.load(state, checkpoint_id=out)
    set_state_dict(
        *other.values(), model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    for one in (saved, other):
        train(*one.values(), 2)
    assert state["step"] == 2
    assert same(dict(other["model"].state_dict()), dict(saved["model"].state_dict()))
    dcp_to_torch_save(out, tmp_path / "whole.pt")
    assert torch.load(tmp_path / "whole.pt")["seen"] == {"a": 2, "b": 1}

    assert "--force" in cli("export", run, out, "--format", "dcp", code=1).stderr
    out.chmod(0o700)
    cli("export", run, out, "--format", "dcp", "--force", "--component", "model")
    assert out.stat().st_mode & 0o777 == 0o700
    assert "step" not in dcp.FileSystemReader(out).read_metadata().state_dict_metadata
    assert "not replaced" in cli("export", run, run, "--format", "dcp", "--force", code=2).stderr


def test_a_damaged_version_is_not_exported(run, tmp_path):
    dcp.save(sample(1), storage_writer=Writer(run))
    damage(run, 1, "w")
    said = cli("export", run, tmp_path / "out", "--format", "dcp", code=1).stderr
    assert "checksum" in said
    assert "Traceback" not in said
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
