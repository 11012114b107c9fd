"""A `ckpt_path` is honoured or refused."""

import os
import shutil

import pytest
from lightning.pytorch.callbacks import LearningRateFinder, ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from tiny_fit import fit, plain_fit

import shardkeep as sk


def file_of(path, **settings):
    plain_fit(path.parent, max_epochs=1, **settings).trainer.save_checkpoint(path)
    return path


@pytest.mark.parametrize("max_steps", [-1, 99])
def test_the_epochs_after_a_file_are_whole_and_none_is_repeated(tmp_path, run, max_steps):
    plain_fit(tmp_path, more=[theirs := ModelCheckpoint(tmp_path / "theirs")], max_epochs=1)
    model = fit(run, ckpt_path=theirs.best_model_path, max_steps=max_steps)
    assert sorted(model.seen) == sorted([*range(8)] * 2)


def test_a_file_counts_by_its_contents(tmp_path, run):
    start = file_of(tmp_path / "start.ckpt")
    fit(run, ckpt_path=start, max_steps=6)
    fit(run, max_steps=7)
    assert len(fit(run, ckpt_path=shutil.copy(start, tmp_path / "moved"), max_steps=8).seen) == 2
    file_of(start, gradient_clip_val=0.1)
    with pytest.raises(sk.MisuseError, match=r"start\.ckpt.*did not start from"):
        fit(run, ckpt_path=start)
    assert sk.Run(run).list()[-1].step == 8


def test_the_runs_own_last_file_resumes_the_run_and_an_older_one_is_refused(tmp_path, run):
    def job(ckpt_path, steps):
        theirs = ModelCheckpoint(tmp_path / "theirs", "{step}", save_last=True, save_top_k=-1)
        return len(fit(run, more=[theirs], ckpt_path=ckpt_path, max_steps=steps).seen)

    assert job("last", 4) == 8
    fit(run, max_steps=6)
    assert job("last", 9) == 6
    with pytest.raises(sk.MisuseError, match="new folder"):
        job(tmp_path / "theirs/step=4.ckpt", 12)


def test_a_file_that_lightning_finds_under_slurm_must_be_the_runs_own(tmp_path, run, monkeypatch):
    fit(run, max_steps=4).trainer.save_checkpoint(tmp_path / "hpc_ckpt_1.ckpt")
    fit(run, max_steps=6)
    kind = "lightning.pytorch.trainer.connectors.checkpoint_connector.SLURMEnvironment"
    monkeypatch.setattr(kind, type("Slurm", (LightningEnvironment,), {"detect": lambda: True}))
    model = fit(run, max_steps=7)
    assert (os.path.basename(model.trainer.ckpt_path), len(model.seen)) == ("hpc_ckpt_1.ckpt", 2)
    os.mkdir(tmp_path / "other")
    shutil.copy(file_of(tmp_path / "other/file"), tmp_path / "hpc_ckpt_2.ckpt")
    with pytest.raises(sk.MisuseError, match="hpc_ckpt_2"):
        fit(run)


def test_a_file_that_a_finder_would_half_drop_is_refused(tmp_path, run):
    start, finder = file_of(tmp_path / "start.ckpt"), LearningRateFinder(num_training_steps=2)
    with pytest.raises(sk.MisuseError, match="Finder"):
        fit(run, ckpt_path=start, more=[finder])
