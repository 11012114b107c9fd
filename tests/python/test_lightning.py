"""A real Trainer, in one process. An epoch has four batches."""

import pytest
import torch
from lightning.pytorch.callbacks import EMAWeightAveraging
from support.fitting import Interrupted, Samples, fit
from support.models import same
from torch.utils.data import DataLoader

import shardkeep as sk

EACH_STEP = {"every_steps": 1, "log_level": "warning"}


class Stream:
    """Each epoch goes on where the last has ended."""

    drawn = 0

    def __init__(self):
        self.place = 0

    def __iter__(self):
        return self

    def __len__(self):
        return 4

    def __next__(self):
        self.place += 1
        Stream.drawn += 1
        return torch.arange(48.0).mul(self.place).sin().view(12, 4)

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


def outcome(trainer):
    contents = [trainer.lightning_module.state_dict(), trainer.optimizers[0].state_dict()]
    averages = [
        one.state_dict() for one in trainer.callbacks if isinstance(one, EMAWeightAveraging)
    ]
    return [*contents, *averages, trainer.global_step, trainer.current_epoch]


def loader_with(**keywords):
    return lambda: DataLoader(Samples(1), 12, shuffle=True, **keywords)


VARIANTS = {
    "plain": dict,
    "accumulating": lambda: {"accumulate_grad_batches": 3},
    "validating in mid-epoch": lambda: {"val_check_interval": 2},
    "by steps": lambda: {"max_epochs": -1, "max_steps": 10},
    "with a worker": lambda: {"loader": loader_with(num_workers=1)},
    "with a generator": lambda: {"loader": loader_with(generator=torch.Generator().manual_seed(3))},
    "reloading": lambda: {"reload_dataloaders_every_n_epochs": 1},
    "averaging": lambda: {"more": [EMAWeightAveraging(decay=0.5)]},
    "seekable": lambda: {"loader": Stream},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_fit_that_fails_at_each_step_ends_as_an_unbroken_one(tmp_path, variant):
    unbroken = fit(tmp_path / "unbroken", **VARIANTS[variant]())
    for step in range(1, unbroken.global_step):
        with pytest.raises(Interrupted):
            fit(
                tmp_path / "run",
                EACH_STEP | {"background_in_step": False},
                fail_at=step,
                **VARIANTS[variant](),
            )
        assert sk.Run(tmp_path / "run").list()[-1].step == step
    resumed = fit(tmp_path / "run", EACH_STEP, **VARIANTS[variant]())
    assert resumed.checkpoint_callback.restored.step == unbroken.global_step - 1
    assert same(outcome(resumed), outcome(unbroken))


def test_a_finished_fit_is_loaded_and_can_be_extended(tmp_path, run):
    unbroken = fit(tmp_path / "unbroken", max_steps=11)
    for steps in (3, 4, 6, 6, 11, 11):
        extended = fit(run, max_steps=steps)
    assert same(outcome(extended)[:-1], outcome(unbroken)[:-1])
    assert [one.step for one in sk.Run(run).list()] == [3, 4, 6, 8, 11]


def test_by_default_each_epoch_is_saved_with_its_metrics_and_lightning_writes_nothing(run):
    fit(run)
    listed = sk.Run(run).list()
    assert [(one.step, one.epoch) for one in listed] == [(4, 1), (8, 2), (12, 3)]
    assert listed[0].metrics.keys() == {"loss", "val"}
    assert [path.name for path in run.parent.iterdir()] == ["run"]


def test_a_loader_with_a_state_is_not_drawn_from_again(run):
    with pytest.raises(Interrupted):
        fit(run, EACH_STEP | {"background_in_step": False}, fail_at=11, loader=Stream)
    Stream.drawn = 0
    fit(run, loader=Stream)
    assert Stream.drawn == 1


def test_a_trial_run_leaves_the_run_alone(run):
    fit(run, fast_dev_run=True)
    assert not run.exists()
