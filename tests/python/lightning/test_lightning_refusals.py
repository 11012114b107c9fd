"""What could not be resumed is refused before it is saved."""

import runpy

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelPruning, StochasticWeightAveraging
from tiny_fit import fit

import shardkeep as sk
from shardkeep.lightning import _package


@pytest.mark.parametrize("version", ["2.5.6", "2.7.0", "2.60.0", "3.0.0rc1"])
def test_an_untested_release_is_refused_at_import(monkeypatch, version):
    monkeypatch.setattr(lightning.pytorch, "__version__", version)
    with pytest.raises(sk.UnsupportedError, match=f"Lightning {version} has not been tested"):
        runpy.run_path(_package.__file__, run_name="shardkeep.lightning.again")


@pytest.mark.parametrize(
    "callback", [StochasticWeightAveraging(0.1), ModelPruning("l1_unstructured")]
)
def test_a_callback_that_would_prevent_a_resume_is_refused_at_the_start(run, callback):
    with pytest.raises(sk.UnsupportedError, match=type(callback).__name__):
        fit(run, more=[callback])


def test_a_parameter_group_that_a_new_job_would_lack_is_refused(run):
    def unfreeze(trainer, _):
        trainer.optimizers[0].add_param_group({"params": []})

    with pytest.raises(sk.UnsupportedError, match="configure_optimizers"):
        fit(run, more=[LambdaCallback(on_train_start=unfreeze)])
    assert not sk.Run(run).list()


def test_an_object_that_a_hook_stores_is_refused(run):
    def add(_, __, checkpoint):
        checkpoint["teacher"] = torch.nn.Linear(1, 1)

    with pytest.raises(sk.UnsupportedError, match="checkpoint/teacher is a Linear"):
        fit(run, more=[LambdaCallback(on_save_checkpoint=add)])
    assert not sk.Run(run).list()
