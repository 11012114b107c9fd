"""Whoever keeps the place in the data, a resume trains on the samples of a plain fit."""

import itertools

import pytest
import torch
from lightning.pytorch import LightningDataModule
from tiny_fit import Tiny, fit, plain_fit
from torch.utils.data import DataLoader, IterableDataset

import shardkeep as sk
from shardkeep.lightning._place import resized


class Endless(IterableDataset):
    """Each epoch goes on where the last has ended."""

    place = 0

    def __len__(self):
        return 8

    def __iter__(self):
        for _ in range(8):
            self.place += 1
            yield self.place

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


class Cursor(IterableDataset):
    """It has no length, and resets its place when a pass ends."""

    place = 0
    state_dict, load_state_dict = Endless.state_dict, Endless.load_state_dict

    def __iter__(self):
        while self.place < 8:
            self.place += 1
            yield self.place
        self.place = 0


class OnceFromPlace(IterableDataset):
    """A loaded place counts for the next pass only."""

    place = start = 0
    state_dict = Endless.state_dict

    def __iter__(self):
        start, self.start = self.start, 0
        for self.place in range(start + 1, 9):
            yield self.place

    def load_state_dict(self, state):
        self.place = self.start = state["place"]


class Holder(LightningDataModule):
    def __init__(self, dataset):
        super().__init__()
        self.state_dict, self.load_state_dict = dataset.state_dict, dataset.load_state_dict
        self.train_dataloader = lambda: DataLoader(dataset, 2)


class Statistics(LightningDataModule):
    """Its state moves with each draw, and is no place."""

    def __init__(self):
        super().__init__()
        self.count, self.generator = 0, torch.Generator().manual_seed(1)

    def collate(self, samples):
        self.count += len(samples)
        return torch.tensor(samples) / self.count

    def train_dataloader(self):
        sampler = torch.utils.data.RandomSampler(range(8), generator=self.generator)
        return DataLoader(range(8), 2, sampler=sampler, collate_fn=self.collate)

    def state_dict(self):
        return {"count": self.count, "generator": self.generator.get_state()}

    def load_state_dict(self, state):
        self.count = state["count"]
        self.generator.set_state(state["generator"])


class Scale(LightningDataModule):
    """Its state is constant, and is not the same in a new job."""

    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def train_dataloader(self):
        return DataLoader(torch.arange(8) * self.scale, 2, shuffle=True)

    def state_dict(self):
        return {"scale": self.scale}

    def load_state_dict(self, state):
        self.scale = state["scale"]


class Consumed(LightningDataModule, IterableDataset):
    """The training moves its place, and not the draws."""

    place = 0
    state_dict, load_state_dict = Endless.state_dict, Endless.load_state_dict

    def __iter__(self):
        return iter(range(self.place, self.place + 8))

    def on_after_batch_transfer(self, batch, _):
        self.place += len(batch)
        return batch

    def train_dataloader(self):
        return DataLoader(self, 2)


FINDING_THEIR_PLACE = {
    "a data module": lambda: Holder(Endless()),
    "with no length": lambda: Holder(Cursor()),
    "for one pass": lambda: Holder(OnceFromPlace()),
    "a dataset": lambda: DataLoader(Endless(), 2),
}
ALL = FINDING_THEIR_PLACE | {"consumed": Consumed, "statistics": Statistics}


def seen_by_jobs(run, make, **keywords):
    jobs = [fit(run, data=make(), max_steps=steps, **keywords) for steps in (2, 4, 5, 7, 12)]
    return [sample for model in jobs for sample in model.seen]


@pytest.mark.parametrize("kind", ALL)
def test_by_default_no_sample_is_skipped_or_repeated(tmp_path, run, kind):
    assert seen_by_jobs(run, ALL[kind]) == plain_fit(tmp_path, data=ALL[kind]()).seen


@pytest.mark.parametrize("kind", FINDING_THEIR_PLACE)
def test_data_that_finds_its_place_may_be_left_to_do_so(tmp_path, run, kind):
    seen = seen_by_jobs(run, ALL[kind], saving={"skip_batches": False})
    assert seen == plain_fit(tmp_path, data=ALL[kind]()).seen


@pytest.mark.parametrize("dataset", [Cursor, OnceFromPlace])
def test_an_epoch_after_a_limited_one_starts_where_it_would_have(tmp_path, run, dataset):
    settings = {"limit_train_batches": 2, "max_epochs": 6}
    plain = plain_fit(tmp_path, data=DataLoader(dataset(), 2), **settings)
    jobs = [fit(run, data=DataLoader(dataset(), 2), max_steps=at, **settings) for at in (2, 3, -1)]
    assert [sample for model in jobs for sample in model.seen] == plain.seen


def test_a_constant_state_is_loaded_before_the_loader_is_made(tmp_path, run):
    scales = itertools.count(2.0)
    seen = seen_by_jobs(run, lambda: Scale(next(scales)))
    assert seen == plain_fit(tmp_path, data=Scale(2.0)).seen


def test_a_job_with_nothing_to_do_has_the_data_modules_last_state(run):
    for _ in range(2):
        fit(run, data=(data := Statistics()), max_steps=6)
    assert data.count == 12


def test_places_that_differ_by_rank_are_not_given_up_unasked_at_another_size():
    by_rank = [
        {"beginning": {}, "loaders": [], "sources": {"saved": {"data": {"place": place}}}}
        for place in (4, 104)
    ]
    with pytest.raises(sk.MisuseError, match=r"differs from rank to rank.*skip_batches"):
        resized(by_rank, 2, None)
    assert resized(by_rank, 2, False)["sources"]["saved"] == {"data": {"place": 4}}


def test_a_dataset_that_never_forgets_a_loaded_end_is_not_left_there(run):
    class Sticky(OnceFromPlace):
        def __iter__(self):
            for place in range(self.start + 1, 9):
                self.place = place
                yield place

    assert seen_by_jobs(run, lambda: DataLoader(Sticky(), 2)) == [*range(1, 9)] * 3


def test_a_place_that_only_a_hook_stores_is_refused_until_the_program_says_so(run):
    class Keeper(Tiny):
        def __init__(self):
            super().__init__()
            self.samples = Endless()

        def train_dataloader(self):
            return DataLoader(range(4), None, collate_fn=lambda _: self.draw())

        def draw(self):
            return torch.tensor([next(iter(self.samples))])

        def on_save_checkpoint(self, checkpoint):
            checkpoint["samples"] = self.samples.state_dict()

        def on_load_checkpoint(self, checkpoint):
            self.samples.load_state_dict(checkpoint["samples"])

    fit(run, Keeper(), max_steps=2)
    with pytest.raises(sk.MisuseError, match="skip_batches=False"):
        fit(run, Keeper())
    assert fit(run, Keeper(), saving={"skip_batches": False}).seen == [*range(3, 13)]


def test_a_step_that_draws_its_own_batches_resumes_at_the_next(tmp_path, run):
    class Drawing(Tiny):
        def training_step(self, dataloader_iter):
            return super().training_step(torch.cat([next(dataloader_iter)[0] for _ in range(2)]))

    seen = fit(run, Drawing(), max_steps=3).seen + fit(run, Drawing()).seen
    assert seen == plain_fit(tmp_path, Drawing()).seen
