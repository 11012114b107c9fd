"""The smallest fit that shows which samples it has seen. An epoch has four batches."""

import lightning
import torch
from support.fitting import Interrupted
from torch.utils.data import DataLoader

from shardkeep.lightning import Checkpoint

EACH_STEP = {"every_steps": 1, "background_in_step": False}


class Tiny(lightning.LightningModule):
    def __init__(self, fail_at=-1):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.fail_at, self.seen, self.lr, self.batch_size = fail_at, [], 0.01, 2

    def train_dataloader(self):
        return DataLoader(range(8), self.batch_size, shuffle=True)

    def training_step(self, batch):
        if self.global_step == self.fail_at:
            raise Interrupted
        self.seen += batch.tolist()
        return (self.weight - batch - torch.rand(1)).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr, momentum=0.5)


def trainer_for(folder, callbacks, **settings):
    lightning.seed_everything(0, verbose=False)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    has_own = any(isinstance(one, lightning.pytorch.callbacks.Checkpoint) for one in callbacks)
    settings = quiet | {"max_epochs": 3, "enable_checkpointing": has_own} | settings
    return lightning.Trainer(
        accelerator="cpu", default_root_dir=folder, callbacks=callbacks, **settings
    )


def fit(run, model=None, data=None, *, saving=(), more=(), ckpt_path=None, **settings):
    """Returns the model, also if it was interrupted."""
    model, callback = model or Tiny(), Checkpoint(run, log_level="warning", **dict(saving))
    try:
        trainer_for(run.parent, [callback, *more], **settings).fit(model, data, ckpt_path=ckpt_path)
    except Interrupted:
        assert model.global_step == model.fail_at
    return model


def plain_fit(folder, model=None, data=None, *, more=(), ckpt_path=None, **settings):
    """Without shardkeep."""
    model = model or Tiny()
    trainer_for(folder, list(more), **settings).fit(model, data, ckpt_path=ckpt_path)
    return model
