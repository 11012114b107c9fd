"""The `state_dict()` of an optimizer or scheduler in the place of the object."""

from argparse import Namespace
from collections import deque

import pytest
import torch

import shardkeep as sk


def objects():
    optimizer = torch.optim.Adam([weight := torch.ones(2, requires_grad=True)])
    weight.grad = torch.ones(2)
    return {"optimizer": optimizer, "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 2)}


PLACES = [
    lambda one: one,
    lambda one: {"all": [one]},
    sk.PerRank,
    lambda one: Namespace(all=deque([one])),
]


@pytest.mark.parametrize("wrap", PLACES)
@pytest.mark.parametrize("kind", ["optimizer", "scheduler"])
def test_one_that_was_taken_once_is_refused_at_the_first_save(run, kind, wrap):
    state = {"it": wrap(objects()[kind].state_dict())}
    with sk.Checkpointer(run, every_steps=2) as ckpt:
        ckpt.step(state, 1)
        with pytest.raises(sk.MisuseError, match=f"since step 1.*put the {kind} itself"):
            ckpt.step(state, 2)
        assert not ckpt.has_checkpoint()
        with pytest.raises(sk.MisuseError, match="since step 1"):
            ckpt.save(state, 3)


def test_one_that_was_taken_for_the_restore_is_refused_at_the_only_save(run):
    state = {"optimizer": objects()["optimizer"].state_dict()}
    with sk.Checkpointer(run) as ckpt:
        ckpt.restore(state)
        with pytest.raises(sk.MisuseError, match="since step 0"):
            ckpt.save(state, 100)


def test_one_that_is_taken_for_each_save_is_stored(run):
    live, state = objects(), {}
    with sk.Checkpointer(run, every_steps=2) as ckpt:
        for step in range(1, 6):
            for one in live.values():
                one.step()
            if step != 3:
                state |= {name: one.state_dict() for name, one in live.items()}
            ckpt.step(state, step)
        ckpt.save(state, 5)
        ckpt.finish(state)
    stored = sk.load(run)
    assert stored["optimizer"]["state"][0]["step"] == stored["scheduler"]["last_epoch"] == 5


def test_a_mapping_that_takes_one_anew_at_each_look_is_saved(run):
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1)

    class Fresh(dict):
        def items(self):
            return {"optimizer": optimizer.state_dict()}.items()

    with sk.Checkpointer(run) as ckpt:
        assert [ckpt.save(Fresh(Fresh().items()), step) for step in (1, 2)] == [1, 2]
