"""However the loaders are made and wrapped, a resume trains on the samples of a plain fit."""

import pytest
import torch
from lightning.pytorch import LightningDataModule
from tiny_fit import Tiny, fit, plain_fit
from torch.utils.data import BatchSampler, ConcatDataset, DataLoader, Dataset, Subset


class Counter:
    count = 0

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Numbers(Counter, Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, _):
        self.count += 1
        return self.count


class Windows(Counter):
    def __len__(self):
        return 4

    def __iter__(self):
        self.count += 4
        return iter(range(self.count, self.count + 4))


class Stream(Counter):
    """A loader with a state and no length."""

    def __init__(self, first=0):
        self.first = first

    def __iter__(self):
        while self.count < 4:
            self.count += 1
            yield torch.tensor([self.first + self.count])
        self.count = 0


class Shards(Counter, LightningDataModule):
    def __init__(self, make=lambda first: DataLoader(range(first, first + 4))):
        super().__init__()
        self.make = make

    def train_dataloader(self):
        self.count += 1
        return self.make(10 * self.count)


class Curriculum(LightningDataModule):
    def train_dataloader(self):
        first = 10 * self.trainer.current_epoch + self.trainer.global_step
        return DataLoader(first + torch.rand(4))


class LateLoading(LightningDataModule):
    """A loaded state takes effect in the next `train_dataloader()`."""

    generator = loaded = None

    def train_dataloader(self):
        self.generator = torch.Generator()
        if self.loaded is not None:
            self.generator.set_state(self.loaded)
        return DataLoader(range(4), collate_fn=lambda _: torch.rand(1, generator=self.generator))

    def state_dict(self):
        return {"generator": self.generator and self.generator.get_state()}

    def load_state_dict(self, state):
        self.loaded = state["generator"]


KINDS = {  # With the number of epochs between reloads.
    "nested datasets": (lambda: DataLoader(ConcatDataset([Subset(Numbers(), range(4))])), 0),
    "a wrapped sampler": (
        lambda: DataLoader(range(99), batch_sampler=BatchSampler(Windows(), 1, False)),
        0,
    ),
    "a stream": (Stream, 0),
    "one shard": (Shards, 0),
    "a shard for two epochs": (Shards, 2),
    "a stream for each epoch": (lambda: Shards(Stream), 1),
    "a curriculum": (Curriculum, 2),
    "a state that is loaded late": (LateLoading, 0),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_job_goes_on_with_the_next_sample(tmp_path, run, kind):
    make, every = KINDS[kind]
    settings = {"reload_dataloaders_every_n_epochs": every, "max_epochs": 4}
    jobs = [fit(run, data=make(), max_steps=at, **settings) for at in (2, 4, 6, 9, 13, -1)]
    seen = [sample for model in jobs for sample in model.seen]
    assert seen == plain_fit(tmp_path, data=make(), **settings).seen


def test_a_short_loader_that_has_started_again_keeps_its_order(tmp_path, run):
    class Paired(Tiny):
        def train_dataloader(self):
            return [DataLoader(range(12)), DataLoader(range(5), shuffle=True)]

        def training_step(self, batch):
            return super().training_step(torch.cat(batch))

    jobs = [fit(run, Paired(), max_steps=at, max_epochs=2) for at in (6, 7, 11, 19, -1)]
    seen = [sample for model in jobs for sample in model.seen]
    assert seen == plain_fit(tmp_path, Paired(), max_epochs=2).seen
