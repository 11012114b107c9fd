"""What a fit holds beside its weights and its place comes back too."""

import torch
from lightning.pytorch.callbacks import EarlyStopping
from tiny_fit import EACH_STEP, Tiny, fit, plain_fit
from torch.utils.data import DataLoader
from torchmetrics import MeanMetric, MetricTracker, MinMaxMetric

import shardkeep as sk


class TwoOptimizers(Tiny):
    """The second steps at every third batch. Each clears its gradients only when it has to."""

    automatic_optimization = False

    def __init__(self):
        super().__init__()
        self.other = torch.nn.Parameter(torch.ones(1))

    def training_step(self, batch):
        (first, second), index = self.optimizers(), self.trainer.fit_loop.total_batch_idx
        first.zero_grad()
        if index % 3 == 0:
            second.zero_grad()
        self.manual_backward(super().training_step(batch) * self.other.square().sum() / 9)
        first.step()
        if index % 3 == 2:
            second.step()

    def configure_optimizers(self):
        return [torch.optim.SGD([one], 0.01) for one in self.parameters()]


def test_gradients_are_stored_until_their_optimizer_has_used_them(tmp_path, run):
    counts = []
    for steps in (1, 2, 4, 5, -1):
        model = fit(run, TwoOptimizers(), max_steps=steps)
        counts.append(len(sk.load(run, components=["trainer"])["trainer"]["gradients"]))
    plain = plain_fit(tmp_path, TwoOptimizers())
    assert (model.weight, model.other, counts) == (plain.weight, plain.other, [1, 1, 0, 1, 0])


class Tracked(Tiny):
    def __init__(self):
        super().__init__()
        self.tracker, self.range = MetricTracker(MeanMetric(), True), MinMaxMetric(MeanMetric())

    def on_train_epoch_start(self):
        self.tracker.increment()

    def on_train_batch_end(self, *_):
        self.tracker.update(self.weight.detach())
        self.range.update(self.weight.detach())
        self.range.compute()

    def history(self):
        return [*self.tracker.compute_all(), *self.range.compute().values()]


def test_wrappers_of_metrics_keep_their_history(tmp_path, run):
    for steps in (4, 6, 9, -1, -1):
        model = fit(run, Tracked(), max_steps=steps)
    assert model.history() == plain_fit(tmp_path, Tracked()).history()


def test_an_overlapped_save_outlives_an_error_in_the_next_step(run):
    fit(run, Tiny(fail_at=2), saving=EACH_STEP | {"overlap": True})
    assert sk.Run(run).list()[-1].step == 2


def test_a_fit_that_has_stopped_early_in_mid_epoch_has_the_same_metrics_again(run):
    class Logging(Tiny):
        def on_train_batch_end(self, *_):
            self.log("mean", self.weight.sum(), on_step=True, on_epoch=True, batch_size=1)

        def val_dataloader(self):
            return DataLoader(range(1))

        def validation_step(self, _):
            self.log("score", 1.0, batch_size=1)

    first, again = (
        fit(run, Logging(), more=[EarlyStopping("score", patience=2)], val_check_interval=2).trainer
        for _ in range(2)
    )
    assert (again.global_step, again.current_epoch) == (6, first.current_epoch)
    assert again.callback_metrics == first.callback_metrics
