"""A fit that has ended in some way goes on as if it had not."""

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import (
    EarlyStopping,
    EMAWeightAveraging,
    LambdaCallback,
    ModelCheckpoint,
)
from tiny_fit import EACH_STEP, Tiny, fit, plain_fit
from torch.utils.data import DataLoader

import shardkeep as sk


class Validated(Tiny):
    """Its score gets worse all the time, and both kinds of plateau scheduler follow it."""

    def val_dataloader(self):
        return DataLoader(range(1))

    def validation_step(self, _):
        self.log("score", self.weight.sum(), batch_size=1)

    def configure_optimizers(self):
        optimizer, plateau = (
            super().configure_optimizers(),
            torch.optim.lr_scheduler.ReduceLROnPlateau,
        )
        return [optimizer], [
            {"scheduler": plateau(optimizer, "min", 0.9, 0), "monitor": "score"} | when
            for when in ({}, {"interval": "step", "frequency": 4})
        ]


def average():
    return EMAWeightAveraging(decay=0.5, update_starting_at_epoch=0)


def stop_after(batches):
    def stop(trainer, *_):
        trainer.should_stop |= trainer.fit_loop.total_batch_idx + 1 == batches

    return LambdaCallback(on_train_batch_end=stop)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_fit_that_is_told_to_stop_again_and_again_ends_as_a_plain_one(tmp_path, run, accumulate):
    settings = {"val_check_interval": 3, "accumulate_grad_batches": accumulate}
    plain = plain_fit(tmp_path, Validated(), more=[average()], **settings)
    seen = []
    for batches in (1, 3, 8, 9, -1):
        model = fit(run, Validated(), more=[average(), stop_after(batches)], **settings)
        seen += model.seen
    assert (seen, model.weight) == (plain.seen, plain.weight)


def test_each_job_that_max_steps_ends_leaves_the_average_in_the_model(tmp_path, run):
    for steps in (2, 2, 4, 4, 7):
        plain = plain_fit(tmp_path, more=[average()], max_steps=steps)
        assert fit(run, more=[average()], max_steps=steps).weight == plain.weight


def test_the_stored_average_is_where_the_manual_says(run):
    model = fit(run, more=[average()])
    stored = sk.load(run, components=["trainer"])["trainer"]["checkpoint"]["state_dict"]
    assert stored["weight"] == model.weight


def test_a_stop_is_still_validated_and_its_version_gets_the_score(tmp_path, run):
    plain = plain_fit(tmp_path, Validated(), more=[stop_after(2)])
    fit(run, Validated(), more=[stop_after(2)])
    (version,) = sk.Run(run).list()
    assert version.metrics["score"] == pytest.approx(plain.trainer.callback_metrics["score"].item())


def test_a_fit_whose_time_is_up_goes_on_only_with_more_time(tmp_path, run):
    def use_up(trainer, *_):
        trainer.callbacks[-2]._offset += 50  # The Timer's.

    clock = LambdaCallback(on_train_batch_start=use_up)
    jobs = [
        fit(run, more=[average(), clock], max_time={"minutes": minutes}) for minutes in (2, 2, 60)
    ]
    assert [len(model.seen) for model in jobs] == [6, 0, 18]
    assert jobs[-1].weight == plain_fit(tmp_path, more=[average()]).weight


def test_callbacks_monitor_a_score_from_before_the_save(tmp_path, run):
    def watchers(name):
        return [
            EarlyStopping("score", patience=1, check_on_train_epoch_end=True),
            ModelCheckpoint(tmp_path / name, monitor="score", save_on_train_epoch_end=True),
        ]

    plain = plain_fit(tmp_path, Validated(), more=watchers("plain"), val_check_interval=3)
    for step in (3, 7, -1):
        more = watchers("resumed")
        model = fit(run, Validated(step), saving=EACH_STEP, more=more, val_check_interval=3)
    assert (model.global_step, model.weight) == (8, plain.weight)
    assert more[1].best_model_score == plain.trainer.checkpoint_callback.best_model_score


class Counter(Callback):
    epochs = 0

    def on_train_epoch_start(self, *_):
        self.epochs += 1

    def state_dict(self):
        return {"epochs": self.epochs}

    def load_state_dict(self, state):
        self.epochs = state["epochs"]


class ByHand(Tiny):
    """It keeps two sums over the epoch, and lowers its own learning rate."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.register_buffer("total", torch.zeros(()))

    def on_train_epoch_start(self):
        self.count = 0
        self.total.zero_()
        self.trainer.optimizers[0].param_groups[0]["lr"] /= 2

    def on_train_batch_end(self, _, batch, __):
        self.count += len(batch)
        self.total += batch.sum()

    def on_save_checkpoint(self, checkpoint):
        checkpoint["count"] = self.count

    def on_load_checkpoint(self, checkpoint):
        self.count = checkpoint["count"]


def test_the_start_of_a_resumed_epoch_takes_effect_once(tmp_path, run):
    def stop(trainer, _):
        trainer.should_stop = trainer.current_epoch == 1

    pause = LambdaCallback(on_train_epoch_start=stop)
    fit(run, ByHand(), saving={"every_steps": 99}, more=[Counter(), pause])
    fit(run, ByHand(), more=[Counter()], max_steps=10)
    model = fit(run, ByHand(), more=[counter := Counter()])
    assert (model.count, model.total, counter.epochs) == (8, 28, 3)
    assert model.weight == plain_fit(tmp_path, ByHand()).weight
