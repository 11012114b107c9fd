"""A search before the training works, and none of its trials is saved."""

import pytest
from lightning.pytorch.callbacks import BatchSizeFinder, LambdaCallback, LearningRateFinder
from lightning.pytorch.tuner import Tuner
from tiny_fit import Tiny, fit, plain_fit, trainer_for

import shardkeep as sk
from shardkeep.lightning import Checkpoint

FINDERS = {
    "rate": lambda: LearningRateFinder(1e-3, 0.1, 14, early_stop_threshold=None),
    "batch size": lambda: BatchSizeFinder(steps_per_trial=1, init_val=1, max_trials=2),
}


@pytest.mark.parametrize("kind", FINDERS)
def test_a_fit_with_a_finder_resumes_as_a_plain_one(tmp_path, run, kind):
    plain = plain_fit(tmp_path, more=[FINDERS[kind]()])
    fit(run, saving={"every_steps": 1}, more=[FINDERS[kind]()], max_steps=1)
    model = fit(run, saving={"every_steps": 1}, more=[FINDERS[kind]()])
    assert model.weight == plain.weight
    assert [one.step for one in sk.Run(run).list()] == [*range(1, plain.global_step + 1)]


def test_a_job_that_tunes_before_it_fits_resumes_as_a_plain_one(tmp_path, run):
    def job(callbacks, **settings):
        model, trainer = Tiny(), trainer_for(tmp_path, callbacks, **settings)
        Tuner(trainer).scale_batch_size(model, steps_per_trial=1, init_val=1, max_trials=2)
        Tuner(trainer).lr_find(model, min_lr=1e-3, max_lr=0.1, num_training=14)
        trainer.fit(model)
        return model

    plain = job([])
    job([Checkpoint(run, every_steps=1)], max_steps=1)
    assert job([Checkpoint(run, every_steps=1)]).weight == plain.weight
    assert [one.step for one in sk.Run(run).list()] == [*range(1, plain.global_step + 1)]


@pytest.mark.parametrize("finder", [LearningRateFinder, BatchSizeFinder])
def test_a_finder_that_searches_during_the_training_is_refused_at_the_start(run, finder):
    late = type("Late", (finder,), {"on_train_epoch_start": lambda *_: None})
    with pytest.raises(sk.UnsupportedError, match=f"Late, a {finder.__name__}"):
        fit(run, more=[late()])
    assert not run.exists()


def test_a_search_from_any_other_callback_is_refused_before_its_first_trial(run):
    late = LambdaCallback(on_train_epoch_start=LearningRateFinder().lr_find)
    with pytest.raises(sk.UnsupportedError, match="LearningRateFinder"):
        fit(run, saving={"every_steps": 1}, more=[late])
    assert not sk.Run(run).list()
