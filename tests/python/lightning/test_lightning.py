"""A real Trainer, in one process. An epoch has four batches."""

import csv

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import (
    EarlyStopping,
    EMAWeightAveraging,
    LambdaCallback,
    ModelCheckpoint,
)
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


class Unsized:
    """Lightning draws from it a batch ahead."""

    def __init__(self):
        self.place = self.start = 0

    def __iter__(self):
        self.place, self.start = self.start, 0
        return self

    def __next__(self):
        if self.place == 4:
            raise StopIteration
        self.place += 1
        return torch.arange(48.0).mul(self.place).sin().view(12, 4)

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.start = state["place"]


class Overstated(Unsized):
    def __len__(self):
        return 5


class OwnPlace(lightning.LightningDataModule):
    def __init__(self):
        super().__init__()
        self.stream = Stream()
        self.state_dict, self.load_state_dict = self.stream.state_dict, self.stream.load_state_dict

    def train_dataloader(self):
        return DataLoader(range(4), batch_size=None, collate_fn=lambda _: next(self.stream))

    def val_dataloader(self):
        return DataLoader(Samples(1), 12)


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
    "with epoch means": lambda: {"means": True},
    "validating before the epoch's end": lambda: {"val_check_interval": 3},
    "seekable": lambda: {"loader": Stream},
    "seekable, with no length": lambda: {"loader": Unsized},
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
    assert sk.Reader(run).info().provenance["adapter"] == "lightning"
    assert [path.name for path in run.parent.iterdir()] == ["run"]


def test_a_loader_with_a_state_is_not_drawn_from_again(run):
    with pytest.raises(Interrupted):
        fit(run, EACH_STEP | {"background_in_step": False}, fail_at=11, loader=Stream)
    Stream.drawn = 0
    fit(run, loader=Stream)
    assert Stream.drawn == 1


def test_a_data_module_that_finds_its_own_place_is_not_passed_over_twice(tmp_path, run):
    unbroken = fit(tmp_path / "unbroken", loader=OwnPlace, max_steps=11)
    for folder, saving in ((run, {"skip_batches": False}), (tmp_path / "by default", {})):
        fit(folder, loader=OwnPlace, max_steps=6)
        resumed = fit(folder, saving, loader=OwnPlace, max_steps=11)
        assert same(outcome(resumed), outcome(unbroken))


def test_an_epoch_that_ends_before_its_stated_length_is_saved(run):
    fit(run, loader=Overstated, val_check_interval=2)
    assert [one.step for one in sk.Run(run).list()] == [4, 8, 12]


def test_only_the_versions_that_were_validated_have_a_score(run):
    fit(run, {"every_steps": 2, "background_in_step": False})
    scored = [one.step for one in sk.Run(run).list() if "val" in one.metrics]
    assert scored == [4, 8, 12]


def test_keep_best_gets_each_validated_step_whatever_the_rule_for_saving(run):
    fit(run, {"every_minutes": 60, "keep_best": (9, "val", "min")}, val_check_interval=2)
    scored = [one.step for one in sk.Run(run).list() if "val" in one.metrics]
    assert scored == [2, 4, 6, 8, 10, 12]


def test_a_fit_that_has_stopped_early_stays_stopped(run):
    ends = [fit(run, more=[EarlyStopping("val", 100, 1)], max_epochs=9) for _ in range(2)]
    assert [trainer.global_step for trainer in ends] == [8, 8]


def test_a_fit_moves_over_from_a_file_of_lightning_and_then_resumes_exactly(tmp_path, run):
    theirs = ModelCheckpoint(tmp_path / "theirs")
    trainer = fit(tmp_path / "first", more=[theirs], max_epochs=1)
    assert trainer.checkpoint_callback.best_model_path == theirs.best_model_path != ""
    start = {"ckpt_path": theirs.best_model_path}
    unbroken = fit(tmp_path / "unbroken", **start)
    fit(run, max_steps=6, **start)
    assert same(outcome(fit(run, **start)), outcome(unbroken))


def test_hooks_can_read_the_optimizers_and_schedulers(run):
    seen = []

    def note(_, __, checkpoint):
        seen.append(
            (len(checkpoint["optimizer_states"][0]["state"]), len(checkpoint["lr_schedulers"]))
        )

    for _ in range(2):
        fit(
            run,
            more=[LambdaCallback(on_save_checkpoint=note, on_load_checkpoint=note)],
            max_steps=1,
        )
    assert seen == [(6, 3)] * 2


def test_a_trial_run_leaves_the_run_alone(run):
    fit(run, fast_dev_run=True)
    assert not run.exists()


def test_each_saves_cost_reaches_the_loggers(run):
    logger, told = lightning.pytorch.loggers.CSVLogger(run.parent / "logs"), []
    fit(run, {"every_steps": 5, "on_saved": told.append}, logger=logger)
    with open(logger.experiment.metrics_file_path) as file:
        rows = [row for row in csv.DictReader(file) if row["checkpoint/seconds"]]
    assert [one.step for one in told] == [5, 10, 12]
    assert [float(row["checkpoint/seconds"]) for row in rows] == [one.seconds for one in told]
