"""A Lightning job in which all that a resume can get wrong changes the weights.

As a program it takes a JSON list of the keywords of `fit`, and runs each.
"""

import contextlib
import json
import os
import signal
import sys

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, EMAWeightAveraging, ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, Dataset
from torchmetrics import CatMetric, MaxMetric, MeanMetric

from shardkeep.lightning import Checkpoint


class Interrupted(Exception):
    pass


class Samples(Dataset):
    def __init__(self, noise):
        self.noise = noise

    def __len__(self):
        return 48

    def __getitem__(self, index):
        return torch.arange(4.0).mul(index).sin() + self.noise * torch.randn(4)


class Model(lightning.LightningModule):
    """Without `noise`, the number of ranks changes only the rounding."""

    def __init__(self, noise, fail_at, how):
        super().__init__()
        norm = [nn.BatchNorm1d(6)] if noise else []
        self.net = nn.Sequential(nn.Linear(4, 6), *norm, nn.Dropout(0.3 * noise), nn.Linear(6, 4))
        self.fail_at, self.how, self.seen = fail_at, how, 0

    def configure_model(self):
        if self.device_mesh:
            fully_shard(self.net, mesh=self.device_mesh["data_parallel"])

    def training_step(self, batch, _):
        if self.global_step == self.fail_at:
            if self.how == "raise":
                raise Interrupted
            os.kill(os.getpid(), getattr(signal, self.how))
        self.seen += 1
        loss = (self.net(batch) - batch).square().mean() * (1 + self.seen / 100)
        self.log("loss", loss)
        return loss

    def validation_step(self, batch, _):
        self.log("val", (self.net(batch) - batch).square().mean(), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.05)
        schedulers = torch.optim.lr_scheduler
        plateau = schedulers.ReduceLROnPlateau(optimizer, "max", 0.7, patience=0)
        return [optimizer], [
            {"scheduler": schedulers.StepLR(optimizer, 3, 0.9), "interval": "step"},
            {"scheduler": schedulers.StepLR(optimizer, 1, 0.8)},
            {"scheduler": plateau, "monitor": "val"},
        ]

    def on_save_checkpoint(self, checkpoint):
        checkpoint["seen"] = self.seen

    def on_load_checkpoint(self, checkpoint):
        self.seen = checkpoint["seen"]


class ModelWithMeans(Model):
    """Its epochs' metrics end up in the buffer `history`, and steer a scheduler."""

    NAMES = ("mean", "sum", "max", "early", "object", "peak", "all")

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.mean, self.peak, self.all = MeanMetric(), MaxMetric(), CatMetric()
        self.register_buffer("history", torch.zeros(3, len(self.NAMES)))

    def on_train_epoch_start(self):
        self.all.reset()

    def training_step(self, batch, index):
        loss = super().training_step(batch, index)
        self.log("mean", loss, on_epoch=True, sync_dist=True)
        by_epoch = {"on_step": False, "on_epoch": True, "sync_dist": True}
        self.log("sum", batch.sum(), reduce_fx="sum", **by_epoch)
        self.log("max", batch[:, 1].max(), reduce_fx="max", **by_epoch)
        if index == 0:
            self.log("early", loss, **by_epoch)
        self.mean.update(batch.square())
        self.log("object", self.mean, on_step=False, on_epoch=True)
        self.peak.update(batch[:, 2] - self.global_step)
        self.all.update(batch[:, 3])
        return loss

    def on_train_epoch_end(self):
        own = {"peak": self.peak.compute(), "all": self.all.compute().sum()}
        values = self.trainer.callback_metrics | own
        self.history[self.current_epoch] = torch.stack([values[name] for name in self.NAMES])

    def configure_optimizers(self):
        optimizers, schedulers = super().configure_optimizers()
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(*optimizers, "max", 0.9, patience=0)
        return optimizers, [*schedulers, {"scheduler": plateau, "monitor": "mean"}]


class ModelByHand(Model):
    """Its second optimizer steps at every other batch. DDP reduces gradients only then."""

    automatic_optimization = False

    def training_step(self, batch, index):
        is_local = index % 2 == 0 and not self.device_mesh
        with self.trainer.strategy.block_backward_sync() if is_local else contextlib.nullcontext():
            self.manual_backward(super().training_step(batch, index))
        first, second = self.optimizers()
        if is_local:
            first.zero_grad()
        for optimizer in (first, second)[: 1 + index % 2]:
            optimizer.step()
            optimizer.zero_grad()

    def configure_optimizers(self):
        return [torch.optim.SGD(self.net[at].parameters(), 0.05) for at in (0, -1)]


def fit(
    run,
    saving=(),
    *,
    fail_at=-1,
    how="raise",
    noise=1,
    means=False,
    by_hand=False,
    watched=False,
    loader=None,
    more=(),
    ckpt_path=None,
    **settings,
):
    """`settings` go to the Trainer, and `saving` to the callback. An epoch has 48 samples."""
    lightning.seed_everything(0, verbose=False)
    if settings.get("strategy") == "fsdp2":
        settings["strategy"] = ModelParallelStrategy(settings["devices"], 1)
    model = (ModelByHand if by_hand else ModelWithMeans if means else Model)(noise, fail_at, how)
    if watched:  # By callbacks that have tensors in their states.
        best = ModelCheckpoint(f"{run}-best", monitor="val")
        more = [EMAWeightAveraging(decay=0.8), EarlyStopping("val", patience=9), best]
    callback = Checkpoint(run, **dict(saving))
    trainer = lightning.Trainer(
        callbacks=[callback, *more],
        **{"max_epochs": 3, "accelerator": "cpu", "logger": False, "max_time": "00:01:00:00"}
        | {"enable_model_summary": False, "default_root_dir": os.path.dirname(run)}
        | settings,
    )
    batch = 12 // settings.get("devices", 1)
    data = loader() if loader else DataLoader(Samples(noise), batch, shuffle=True)
    loaders = (
        [data] if hasattr(data, "train_dataloader") else [data, DataLoader(Samples(noise), batch)]
    )
    trainer.fit(model, *loaders, ckpt_path=ckpt_path)
    if trainer.is_global_zero and callback.restored:
        print(f"resumed {os.path.basename(run)} at {callback.restored.step}", flush=True)
    return trainer


if __name__ == "__main__":
    for keywords in json.loads(sys.argv[1]):
        fit(**keywords)
