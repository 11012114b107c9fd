"""A save that lacks the origin, the metrics and the ranks' sources still resumes."""

import contextlib

import pytest
import torch
from lightning.pytorch import LightningDataModule
from tiny_fit import fit, plain_fit
from torch.utils.data import DataLoader

import shardkeep as sk
from shardkeep.lightning._fit import Fit


@contextlib.contextmanager
def saving_less():
    def only(make, *keys):
        return lambda self: {key: make(self)[key] for key in keys}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Fit, "own_contents", only(Fit.own_contents, "beginning", "loaders"))
        shared = only(Fit.shared_contents, "checkpoint", "keepers", "loops", "place")
        patch.setattr(Fit, "shared_contents", shared)
        yield


class Counting(LightningDataModule):
    place = 0

    def draw(self, samples):
        self.place += 1
        return samples.new_full([1], self.place)

    def train_dataloader(self):
        return DataLoader(torch.zeros(4), None, collate_fn=self.draw)

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


def test_a_job_that_has_moved_over_from_a_file_resumes(tmp_path, run):
    plain_fit(tmp_path, max_epochs=1).trainer.save_checkpoint(start := tmp_path / "start.ckpt")
    with saving_less():
        fit(run, ckpt_path=start, max_steps=6)
    with pytest.warns(UserWarning, match="does not say what it started from"):
        fit(run, ckpt_path=start, max_steps=7)
    assert fit(run, ckpt_path=start).weight == fit(tmp_path / "unbroken", ckpt_path=start).weight


def test_a_data_module_that_cannot_be_rewound_is_not_passed_over_twice(run):
    with saving_less():
        fit(run, data=Counting(), max_steps=6)
    with (
        pytest.warns(UserWarning, match="passed over"),
        pytest.raises(sk.MisuseError, match="skip_"),
    ):
        fit(run, data=Counting())
    assert fit(run, data=Counting(), saving={"skip_batches": False}).seen == [*range(7, 13)]
