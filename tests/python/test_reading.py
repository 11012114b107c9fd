"""Slices of stored tensors, and an evaluator that visits every version."""

import itertools
import json
import os
import shutil
import sys
import time

import numpy as np
import pytest
import torch
from support.programs import (
    Job,
    cli,
    flip_bit,
    manifest_of,
    version_folder,
    wait_for,
)
from support.saving import save

import shardkeep as sk

BLOCK_BYTES = 4096


def versions_of(run):
    return [one.version for one in sk.Run(run).list()]


def test_a_version_is_opened_by_name_shape_and_dtype(run):
    state = {
        "model": {"head": {"w": torch.ones(2, 3, dtype=torch.bfloat16)}, "width": 3},
        "scale": torch.tensor(2.5),
        "none": torch.ones(0, 4),
        "own": sk.PerRank(torch.arange(2)),
    }
    save(run, state)
    version = sk.open(run)
    assert {name: (one.shape, one.dtype) for name, one in version.items()} == {
        "model/head/w": ((2, 3), "bfloat16"),
        "scale": ((), "float32"),
        "none": ((0, 4), "float32"),
        "own[0]": ((2,), "int64"),
    }
    assert version.info().step == 1
    assert torch.equal(version["model/head/w"][1], state["model"]["head"]["w"][1])
    assert version["scale"][...].item() == 2.5
    assert version["none"][:, 1].shape == (0,)
    with pytest.raises(sk.AbsentError, match="did you mean 'model/head/w'"):
        version["model/haed/w"]
    assert version.get("other") is None
    with pytest.raises(sk.AbsentError):
        sk.open(f"{run}@7")


def test_the_manuals_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = torch.nn.ModuleDict({"embedding": torch.nn.Embedding(300, 16)})
    save("runs/lm", {"model": model})
    version = sk.open("runs/lm")  # Or "runs/lm@42", or "s3://BUCKET/PREFIX".
    shapes = {name: tensor.shape for name, tensor in version.items()}
    rows = version["model/embedding.weight"][100:200, :8]
    assert shapes == {"model/embedding.weight": (300, 16)}
    assert torch.equal(rows, model.embedding.weight[100:200, :8])


def test_slices_are_numpys(run):
    whole = np.arange(7 * 50 * 31, dtype=np.int32).reshape(7, 50, 31)
    save(run, {"w": whole}, block_bytes=BLOCK_BYTES)
    arrays, tensors = sk.open(run, numpy=True)["w"], sk.open(run)["w"]
    forms = [-1, slice(None), slice(2, 6), slice(1, None, 3), slice(None, 1, -2), slice(4, 2)]
    others = [..., (..., 3), (2, ..., slice(5)), np.int64(3), slice(None, None, 10**30)]
    for index in [*itertools.product(forms, repeat=3), *others]:
        np.testing.assert_array_equal(arrays[index], whole[index], strict=True)
        np.testing.assert_array_equal(tensors[index].numpy(), whole[index], strict=True)
    for index in (7, -8, (0, 0, 0, 0), (..., ...)):
        with pytest.raises(IndexError):
            arrays[index]
    for index in (True, torch.tensor(True), None, [1], 1.0, torch.tensor([1])):
        with pytest.raises(TypeError):
            arrays[index]


def test_a_slice_reads_and_checks_only_its_blocks_even_of_a_pruned_version(run):
    whole = np.arange(4 * BLOCK_BYTES, dtype=np.float32).reshape(4, -1)  # Four blocks a row.
    save(run, {"w": whole}, block_bytes=BLOCK_BYTES)
    (stored,) = manifest_of(run, 1)["tensors"]
    flip_bit(version_folder(run, 1) / stored["file"], stored["offset"] + 6 * BLOCK_BYTES + 9)
    tensor = sk.open(run, numpy=True)["w"]
    save(run, {"w": whole + 1}, keep_last=1)
    assert versions_of(run) == [2]
    for index in (np.s_[:, :2048], np.s_[::2], np.s_[1, 1::3072]):
        assert np.array_equal(tensor[index], whole[index])
    for index in (np.s_[:, 2048], np.s_[1], np.s_[1, 3071]):
        with pytest.raises(sk.DamagedError, match="checksum"):
            tensor[index]


def test_an_evaluator_that_comes_first_gets_every_version_in_order(run, capfd):
    reader, state = sk.Reader(run), {"w": np.zeros(3)}
    assert reader.wait_for_next(0) is None
    with sk.Checkpointer(run, keep_last=1) as ckpt:
        for step in range(1, 11):
            ckpt.save({"w": np.full(3, float(step))}, step)
        assert capfd.readouterr().err.count("an evaluator may be slower") == 1
        for version in range(1, 12):
            assert reader.wait_for_next(0) == version
            ckpt.save({"w": np.full(3, 10.0 + version)}, 10 + version)
            assert versions_of(run) == list(range(version, 11 + version))
            assert reader.restore(state).step == state["w"][0] == version
        reader.unpin()
        ckpt.save(state, 99)
    assert versions_of(run) == [22]


def test_an_evaluator_skips_what_a_switch_has_abandoned(run):
    reader = sk.Reader(run)
    for _ in range(4):
        save(run, {"w": np.ones(1)})
    assert reader.wait_for_next(0) == 1
    cli("switch", f"{run}@2")
    assert [reader.wait_for_next(0) for _ in range(2)] == [2, None]
    save(run, {"w": np.ones(1)})
    assert reader.wait_for_next(0) == 5


def test_an_evaluator_gets_what_a_second_switch_brings_back(run):
    for _ in range(4):
        save(run, {"w": np.ones(1)})
    cli("switch", f"{run}@2")
    save(run, {"w": np.ones(1)})
    reader = sk.Reader(run)
    assert [reader.wait_for_next(0) for _ in range(4)] == [1, 2, 5, None]
    cli("switch", f"{run}@4")
    assert [reader.wait_for_next(0) for _ in range(3)] == [3, 4, None]
    with pytest.raises(sk.MisuseError, match="whole run"):
        sk.Reader(f"{run}@2").wait_for_next(0)


def test_an_evaluator_follows_a_run_that_is_started_anew(run, capfd):
    reader = sk.Reader(run)
    assert [reader.wait_for_next(0) for _ in range(3)] == [None] * 3
    save(run, {"w": np.ones(1)})
    assert reader.wait_for_next(0) == 1
    shutil.rmtree(run)
    save(run, {"w": np.ones(1)})
    with pytest.raises(sk.AbsentError, match="is gone"):
        reader.attach_metrics({"score": 1})
    assert reader.wait_for_next(0) == 1
    for _ in range(3):
        save(run, {"w": np.ones(1)}, keep_last=1)
    assert [reader.wait_for_next(0) for _ in range(4)] == [2, 3, 4, None]
    assert capfd.readouterr().err.count("started anew") == 1


def test_a_trainers_output_folder_points_to_its_run(tmp_path):
    save(tmp_path / "shardkeep", {"w": np.ones(1)})
    with pytest.raises(sk.AbsentError, match="its folder shardkeep"):
        sk.open(tmp_path)


def test_readers_keep_their_run_when_the_working_directory_changes(tmp_path, monkeypatch):
    for saves, name in enumerate("ab", 1):
        for _ in range(saves):
            save(tmp_path / name / "run", {"w": np.full(1, saves)})
    monkeypatch.chdir(tmp_path / "a")
    reader, listed, state = sk.Reader("run"), sk.Run("run"), {"w": np.full(1, 0)}
    monkeypatch.chdir(tmp_path / "b")
    reader.restore(state)
    assert state["w"] == len(listed.list()) == 1


def test_a_lazy_tensor_becomes_an_array_and_a_scalar_has_no_rows(run):
    save(run, {"w": np.arange(3), "scalar": np.ones(())})
    assert np.asarray(sk.open(run)["w"]).tolist() == [0, 1, 2]
    with pytest.raises(TypeError, match="no rows"):
        list(sk.open(run)["scalar"])


def test_a_hold_outlasts_a_slow_evaluation_and_not_a_killed_evaluator(run):
    def held_until():
        (mark,) = run.glob("marks/*.json")
        return json.loads(mark.read_text())["until"]

    program = f"import shardkeep, time; reader = shardkeep.Reader('{run}'); "
    program += "print('at', reader.wait_for_next(9, hold_seconds=3), flush=True); time.sleep(99)"
    save(run, {"w": np.ones(1)})
    with Job(1, sys.executable, "-c", program, env=os.environ) as evaluator:
        evaluator.read_until("at 1")
        first = held_until()
        wait_for(lambda: time.time() > first)
        for _ in range(2):
            save(run, {"w": np.ones(1)}, keep_last=1)
        assert versions_of(run) == [1, 2, 3]
    wait_for(lambda: time.time() > held_until())
    save(run, {"w": np.ones(1)}, keep_last=1)
    assert versions_of(run) == [4]


def test_a_hold_that_cannot_work_is_refused_and_leaves_nothing(run):
    for seconds in (0, float("inf"), float("nan")):
        with pytest.raises(sk.MisuseError, match="a hold needs"):
            sk.Reader(run).wait_for_next(0, hold_seconds=seconds)
    with pytest.raises(sk.MisuseError, match="no shell has expanded"):
        sk.Reader(run / "$RUN").wait_for_next(0)
    assert not run.exists()
    save(run, {"w": np.ones(1)})
    with pytest.raises(sk.MisuseError, match="one version"):
        sk.Reader(version_folder(run, 1)).wait_for_next(0)
    assert not list(run.rglob("marks"))
