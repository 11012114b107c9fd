"""The mixin in one process, where an exception stands for a kill."""

import os
import shutil
import signal

import peft
import pytest
import torch
import transformers
from small_trainer import At, Stream, collate, make_model, make_trainer, outcome, rows, train_until
from support.models import same
from support.programs import cli, damage

import shardkeep as sk
from shardkeep.huggingface import Checkpointing, Trainer

EVALUATES = {"eval_strategy": "steps", "eval_steps": 2}
BY_EPOCH = {"eval_strategy": "epoch", "save_strategy": "epoch", "num_train_epochs": 3}
BEST = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "save_total_limit": 1}
SETTINGS = {
    "plain": {},
    "lora": {"lora": True},
    "no accumulation": {"gradient_accumulation_steps": 1, "save_steps": 1, "max_steps": 26},
    "a short last step": {"gradient_accumulation_steps": 3, "save_steps": 1},
    "evaluation at the start": {**EVALUATES, "eval_on_start": True},
    "the best at the end": {**EVALUATES, **BEST},
    "a scheduler that follows each epoch's score": {
        **BY_EPOCH,
        "save_strategy": "steps",
        "save_steps": 11,
        "lr_scheduler_type": "reduce_lr_on_plateau",
        "lr_scheduler_kwargs": {"patience": 0},
    },
    "saves by epoch": BY_EPOCH | BEST,
    "grouped by length": {"train_sampling_strategy": "group_by_length"},
    "persistent workers": {
        **EVALUATES,
        "dataloader_num_workers": 1,
        "dataloader_persistent_workers": True,
        "train_sampling_strategy": "group_by_length",
        "given": {"data_collator": lambda batch: collate(batch, 0)},
    },
    "no seeded sampler": {"accelerator_config": {"use_seedable_sampler": False}},
    "a stream": {"given": {"train_dataset": Stream()}, "max_steps": 20},
}


def trained(folder, resume=None, **settings):
    trainer = make_trainer(folder, **settings)
    trainer.train(resume)
    return trainer


def steps_in(folder):
    return [one.step for one in sk.Run(folder / "shardkeep").list()]


@pytest.mark.parametrize("name", SETTINGS)
def test_a_run_that_is_killed_ends_as_trainers_own_does_unbroken(tmp_path, name):
    settings = SETTINGS[name]
    unbroken = trained(tmp_path / "own", kind=transformers.Trainer, **settings)
    for step in (1, 2, 5, 11, 13):
        train_until(make_trainer(tmp_path / "ours", **settings), step)
    resumed = trained(tmp_path / "ours", **settings)
    assert resumed.restored.step >= 11
    assert outcome(resumed)["history"] == outcome(unbroken)["history"]
    assert same(outcome(resumed), outcome(unbroken))


@pytest.mark.parametrize("name", ["the best at the end", "saves by epoch"])
def test_a_signal_saves_and_exits_at_any_step(tmp_path, name):
    settings = SETTINGS[name]
    unbroken = trained(tmp_path / "own", kind=transformers.Trainer, **settings)
    for step in (0, 6, 10, 14):
        trainer = make_trainer(tmp_path, **settings)
        trainer.add_callback(At(step, lambda: os.kill(os.getpid(), signal.SIGTERM)))
        with pytest.raises(SystemExit) as stop:
            trainer.train()
        assert (stop.value.code, steps_in(tmp_path)[-1]) == (75, trainer.state.global_step)
    assert same(outcome(trained(tmp_path, **settings)), outcome(unbroken))


def test_the_limit_keeps_the_last_and_the_best(tmp_path):
    trained(tmp_path / "all")
    assert steps_in(tmp_path / "all") == [4, 8, 12, 16, 20, 22]
    trained(tmp_path / "last", save_total_limit=2)
    assert steps_in(tmp_path / "last") == [20, 22]
    own = trained(tmp_path / "own", kind=transformers.Trainer, **EVALUATES, **BEST)
    best = int(own.state.best_model_checkpoint.rpartition("-")[2])
    ours = trained(tmp_path / "best", **EVALUATES, **BEST)
    assert steps_in(tmp_path / "best") == [best, 22]
    assert ours.state.best_model_checkpoint == f"{tmp_path}/best/shardkeep@step={best}"
    (tmp_path / "best").rename(tmp_path / "moved")
    again = trained(tmp_path / "moved", True, **EVALUATES, **BEST)
    assert not again.seen
    assert same(outcome(again)["weights"], outcome(own)["weights"])


def scored(scores):
    """The settings of a trainer whose metric is `scores[step]`, or else 0."""

    class Scored(Trainer):
        def evaluation_loop(self, *arguments, **keywords):
            result = super().evaluation_loop(*arguments, **keywords)
            result.metrics["eval_score"] = scores.get(self.state.global_step, 0)
            return result

    return {"kind": Scored, **EVALUATES, **BEST, "metric_for_best_model": "score"}


@pytest.mark.parametrize("folder", [".", "branch"])
def test_an_inherited_best_that_is_gone_gives_way_to_the_runs_own(tmp_path, folder, capfd):
    trained(tmp_path, **scored({4: 5, 20: 9}) | {"save_total_limit": 4})
    assert steps_in(tmp_path) == [12, 16, 20, 22]
    run = tmp_path / folder
    resumed = trained(run, f"{tmp_path}/shardkeep@step=12", **scored({16: 2, 20: 1}))
    assert "@step=4, is gone" in capfd.readouterr().err
    assert (resumed.state.best_metric, resumed.state.best_global_step) == (2, 16)
    assert same(outcome(resumed)["weights"], sk.load(f"{run}/shardkeep@step=16")["model"])


def test_a_best_checkpoint_of_trainers_own_moves_with_its_folder(tmp_path):
    settings = scored({4: 5})
    own = type("Own", (transformers.Trainer,), {"evaluate": lambda self, **_: own_score(self)})

    def own_score(trainer):
        trainer.log(metrics := {"eval_score": 5 * (trainer.state.global_step == 4)})
        return metrics

    train_until(make_trainer(tmp_path / "old", **settings | {"kind": own}), 9)
    train_until(make_trainer(tmp_path / "old", **settings), 13, True)
    shutil.move(tmp_path / "old", tmp_path / "new")
    resumed = trained(tmp_path / "new", True, **settings)
    best = transformers.LlamaForCausalLM.from_pretrained(tmp_path / "new/checkpoint-4")
    assert same(outcome(resumed)["weights"], dict(best.state_dict()))


def test_another_metric_for_the_best_needs_another_folder(tmp_path):
    train_until(make_trainer(tmp_path, **EVALUATES, **BEST), 9)
    with pytest.raises(sk.MismatchError, match="the lowest loss, and not the highest score"):
        trained(tmp_path, True, **scored({}))
    other = trained(tmp_path / "other", tmp_path / "shardkeep", **scored({16: 0.5}))
    assert other.state.best_model_checkpoint.endswith("other/shardkeep@step=16")


def test_an_adapter_that_transformers_has_added_resumes(tmp_path):
    def make(folder):
        (model := make_model()).add_adapter(peft.LoraConfig(r=2))
        return make_trainer(folder, given={"model": model})

    (unbroken := make(tmp_path / "unbroken")).train()
    train_until(make(tmp_path), 9)
    (resumed := make(tmp_path)).train()
    assert same(outcome(resumed), outcome(unbroken))


def test_adalora_resumes_while_it_chooses_ranks_and_afterwards(tmp_path):
    class Allocates(transformers.TrainerCallback):
        def on_optimizer_step(self, args, state, control, model, **_):
            model.base_model.update_and_allocate(state.global_step)

    def make(folder):
        config = peft.AdaLoraConfig(
            init_r=6, target_r=2, tinit=2, tfinal=6, total_step=22, target_modules="all-linear"
        )
        model = peft.get_peft_model(make_model(), config)
        return make_trainer(folder, given={"model": model, "callbacks": [Allocates()]})

    (unbroken := make(tmp_path / "unbroken")).train()
    train_until(make(tmp_path), 9)
    train_until(make(tmp_path), 21)
    (resumed := make(tmp_path)).train()
    assert same(outcome(resumed), outcome(unbroken))


def test_early_stopping_counts_on_and_stays_stopped(tmp_path):
    def make(folder):
        given = {"callbacks": [transformers.EarlyStoppingCallback(4, 10)]}
        return make_trainer(folder, given=given, **EVALUATES, **BEST)

    unbroken = make(tmp_path / "unbroken")
    unbroken.train()
    train_until(make(tmp_path), 9)
    for resume in (None, True):
        resumed = make(tmp_path)
        resumed.train(resume)
        assert resumed.state.global_step == unbroken.state.global_step < 22
        assert same(outcome(resumed)["weights"], outcome(unbroken)["weights"])


def test_a_damaged_save_gives_way_to_the_one_before(tmp_path):
    train_until(make_trainer(tmp_path), 14)
    damage(tmp_path / "shardkeep", 3)
    resumed = trained(tmp_path)
    assert resumed.restored.step == 8
    assert same(outcome(resumed), outcome(trained(tmp_path / "unbroken")))


def test_a_run_that_has_ended_goes_on_only_when_asked(tmp_path):
    settings = {"lr_scheduler_type": "constant"}
    trained(tmp_path, max_steps=6, **settings)
    for resume, more, cause in (
        (None, {"max_steps": 6}, "trained to its end"),
        (None, {"max_steps": 15}, "other values of max_steps"),
        (False, {"max_steps": 6}, "is False"),
    ):
        with pytest.raises(sk.MisuseError, match=cause):
            trained(tmp_path, resume, **settings, **more)
    longer = trained(tmp_path, True, max_steps=15, **settings)
    unbroken = trained(tmp_path / "unbroken", max_steps=15, **settings)
    assert same(outcome(longer)["weights"], outcome(unbroken)["weights"])
    assert min(trained(tmp_path / "first job", True, max_steps=2).seen) == 1


@pytest.mark.parametrize("is_named", [False, True])
def test_trainers_own_checkpoint_starts_the_run_once(tmp_path, is_named):
    settings = {"is_random": False, **EVALUATES, **BEST, "eval_steps": 4}
    resume = tmp_path / "checkpoint-8" if is_named else True
    train_until(make_trainer(tmp_path, kind=transformers.Trainer, **settings), 9)
    assert min(train_until(make_trainer(tmp_path, **settings), 17, resume).seen) == 9
    resumed = trained(tmp_path, resume, **settings)
    assert min(resumed.seen) == 17
    unbroken = trained(tmp_path / "unbroken", **settings)
    assert same(outcome(resumed)["weights"], outcome(unbroken)["weights"])
    assert (tmp_path / "checkpoint-8").is_dir()


def test_an_address_rolls_back_once_or_starts_another_run(tmp_path):
    unbroken, address = trained(tmp_path), f"{tmp_path}/shardkeep@step=8"
    for folder in (tmp_path / "other", tmp_path):
        assert train_until(make_trainer(folder), 13, address).restored.step == 8
        requeued = trained(folder, address)
        assert requeued.restored.step == 12
        assert same(outcome(requeued), outcome(unbroken))
    with pytest.raises(sk.MisuseError, match="before, with other values of seed"):
        trained(tmp_path, address, seed=7)
    cli("switch", address)
    assert trained(tmp_path, address, seed=7).restored.step == 8
    with pytest.raises(sk.MisuseError, match="@step=N"):
        trained(tmp_path, f"{tmp_path}/checkpoint-4")
    with pytest.raises(sk.AbsentError):
        trained(tmp_path / "new", f"{tmp_path}/checkpoint-4")


def test_a_step_keeps_its_samples_or_the_resume_is_refused(tmp_path):
    unbroken = trained(tmp_path / "unbroken")
    train_until(make_trainer(tmp_path), 9)
    with pytest.raises(sk.MismatchError, match="a step had 4 samples, and would now have 6"):
        trained(tmp_path, per_device_train_batch_size=3)
    resumed = trained(tmp_path, per_device_train_batch_size=4, gradient_accumulation_steps=1)
    assert resumed.seen == {step: unbroken.seen[step] for step in range(9, 23)}
    grouped = SETTINGS["grouped by length"]
    train_until(make_trainer(tmp_path / "grouped", **grouped), 9)
    grouped = grouped | {"per_device_train_batch_size": 1}
    with pytest.raises(sk.MismatchError, match="order of this Trainer's samples"):
        trained(tmp_path / "grouped", **grouped)
    assert min(trained(tmp_path / "grouped", ignore_data_skip=True, **grouped).seen) == 9


@pytest.mark.parametrize("scheduler", ["linear", "reduce_lr_on_plateau"])
def test_a_resume_takes_a_new_learning_rate_and_weight_decay(tmp_path, scheduler, capfd):
    def rates(trainer):
        lines = trainer.state.log_history
        return [line["learning_rate"] for line in lines if "loss" in line and line["step"] > 8]

    settings = {"lr_scheduler_type": scheduler, **EVALUATES}
    train_until(make_trainer(tmp_path, **settings), 9)
    settings |= {"learning_rate": 0.001, "weight_decay": 0.5}
    train_until(make_trainer(tmp_path, **settings), 13, True)
    assert "in force" not in capfd.readouterr().err
    resumed = trained(tmp_path, **settings)
    assert rates(resumed) == pytest.approx(rates(trained(tmp_path / "new", **settings)))
    assert [group["weight_decay"] for group in resumed.optimizer.param_groups] == [0.5, 0]


def test_a_parameter_that_only_the_optimizer_has_comes_back(tmp_path):
    def make(folder):
        model, scale = make_model(), torch.nn.Parameter(torch.ones(()))
        given = {
            "model": model,
            "optimizers": (torch.optim.Adam([*model.parameters(), scale]), None),
            "compute_loss_func": lambda outputs, *_, **__: (outputs.logits - scale).square().mean(),
        }
        return make_trainer(folder, given=given), scale

    train_until(make(tmp_path)[0], 9)
    resumed, scale = make(tmp_path)
    resumed.train()
    unbroken, expected = make(tmp_path / "unbroken")  # Making a Trainer seeds the dropout.
    unbroken.train()
    assert scale == expected != 1


def test_costs_are_logged_and_frozen_weights_are_written_once(tmp_path):
    told = []
    trainer = trained(tmp_path, lora=True, given={"shardkeep": {"on_saved": told.append}})
    assert [one.step for one in told] == steps_in(tmp_path)
    files = {
        one.stat().st_ino
        for one in tmp_path.glob("shardkeep/versions/*/model*.h5")
        if one.stat().st_size > 10**5
    }
    assert len(files) == 1
    assert all(one.written_bytes < told[0].written_bytes for one in told[1:])
    last = trainer.state.log_history[-1]
    assert last["checkpoint/seconds"] >= last["checkpoint/stall_seconds"] > 0
    assert last["checkpoint/written_bytes"] > 0


def test_a_subclass_saves_its_own_state_or_is_refused(tmp_path):
    class Counting(transformers.Trainer):
        def training_step(self, *arguments):
            self.batches += 1
            return super().training_step(*arguments)

        def _save_checkpoint(self, model, trial):
            super()._save_checkpoint(model, trial)

    class Forgetful(Checkpointing, Counting):
        def __init__(self, **keywords):
            super().__init__(**keywords)
            self.batches = torch.tensor(0)

    class Whole(Forgetful):
        def checkpoint_state(self):
            return {"batches": self.batches}

    with pytest.raises(sk.MisuseError, match="Counting has its own _save_checkpoint"):
        trained(tmp_path, kind=Forgetful)
    train_until(make_trainer(tmp_path, kind=Whole), 9)
    assert trained(tmp_path, kind=Whole).batches == 44


@pytest.mark.parametrize("name", ["save_only_model", "auto_find_batch_size"])
def test_an_argument_that_cannot_be_followed_is_refused(tmp_path, name):
    with pytest.raises(sk.UnsupportedError, match=name):
        trained(tmp_path, **{name: True})


def test_with_no_saves_one_folder_serves_many_trainings(tmp_path):
    for count in (8, 12):
        given = {"train_dataset": rows(count)}
        trainer = trained(tmp_path, kind=Trainer, save_strategy="no", given=given)
        assert len(trainer.seen) == count // 2
    trainer.save_model()
    assert steps_in(tmp_path) == []


class SkipSteps(transformers.TrainerCallback):
    def __init__(self, steps):
        self.steps = steps

    def on_pre_optimizer_step(self, args, state, control, optimizer, **_):
        if state.global_step + 1 in self.steps:
            optimizer.zero_grad(set_to_none=True)


def test_rolling_back_and_skipping_steps(tmp_path):
    unbroken, run = trained(tmp_path), tmp_path / "shardkeep"
    before = sk.load(f"{run}@step=8")
    cli("switch", f"{run}@step=8")
    resumed = trained(tmp_path, given={"callbacks": [SkipSteps(range(9, 13))]})
    after = sk.load(f"{run}@step=12")
    assert same(after["model"], before["model"])
    assert same(after["optimizer"]["exp_avg"], before["optimizer"]["exp_avg"])
    assert not same(sk.load(run)["model"], before["model"])
    assert resumed.seen[13] == unbroken.seen[13]
