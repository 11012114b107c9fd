"""DCP's own save and load through our Writer and Reader, in one process."""

import collections
import datetime
import pickle

import pytest
import torch
from support.models import Net, same, train
from support.programs import cli, damage, version_folder
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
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


def test_a_writer_refuses_to_go_to_another_process(run):
    with pytest.raises(sk.MisuseError, match="use a thread"):
        pickle.dumps(Writer(run))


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
    cli("export", run, out, "--format", "dcp", "--force", "--component", "model")
    assert "step" not in dcp.FileSystemReader(out).read_metadata().state_dict_metadata
    assert "not replaced" in cli("export", run, run, "--format", "dcp", "--force", code=2).stderr


def test_a_damaged_version_is_not_exported(run, tmp_path):
    dcp.save(sample(1), storage_writer=Writer(run))
    damage(run, 1, "w")
    said = cli("export", run, tmp_path / "out", "--format", "dcp", code=1).stderr
    assert "checksum" in said
    assert "Traceback" not in said
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
