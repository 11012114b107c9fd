import collections
import itertools
import random

import numpy as np
import pytest
import torch
from support.saving import restore, save
from torch.utils.data import DataLoader

import shardkeep as sk


def batches(sampler, size, batch, **options):
    loader = DataLoader(range(size), batch, sampler=sampler, **options)
    return (one.tolist() for one in sampler.follow(loader))


def test_a_resume_with_workers_goes_on_after_the_last_batch_that_was_handed_out(run):
    whole = list(batches(sk.Sampler(50, seed=3), 50, 4))
    first, second = sk.Sampler(50, seed=3), sk.Sampler(50)
    seen = list(itertools.islice(batches(first, 50, 4, num_workers=2), 5))
    save(run, {"sampler": first})
    restore(run, {"sampler": second})
    assert seen + list(batches(second, 50, 4, num_workers=2)) == whole
    assert sorted(itertools.chain(*whole)) == list(range(50)) != list(itertools.chain(*whole))
    assert (first.epoch, second.epoch) == (0, 1)
    with pytest.raises(sk.MismatchError, match="50 samples"):
        restore(run, {"sampler": sk.Sampler(51)})


@pytest.mark.parametrize("seed", range(20))
def test_no_sample_is_repeated_or_skipped_whatever_the_ranks_and_batches(seed):
    choose = random.Random(seed)
    size = choose.randint(7, 40)
    state, seen = sk.Sampler(size, seed).state_dict(), []
    while len(seen) < 3 * size:
        ranks, batch, steps = choose.randint(1, 5), choose.randint(1, 4), choose.randint(1, 6)
        samplers = [sk.Sampler(size, rank=rank, ranks=ranks) for rank in range(ranks)]
        for sampler in samplers:
            sampler.load_state_dict(state)
        shares = [list(itertools.islice(batches(one, size, batch), steps)) for one in samplers]
        for step in zip(*shares, strict=True):
            seen += itertools.chain(*zip(*step, strict=True))
        state = samplers[-1].state_dict()
    alone = sk.Sampler(size, seed)
    order = [sample for _ in range(5) for (sample,) in batches(alone, size, 1)]
    assert seen == order[: len(seen)]
    assert set(collections.Counter(seen[: 3 * size]).values()) == {3}


def test_drop_last_drops_the_tail_and_ends_the_epoch():
    sampler = sk.Sampler(11, rank=0, ranks=2)
    assert [len(one) for one in batches(sampler, 11, 2, drop_last=True)] == [2, 2]
    assert sampler.state_dict()["state"] == {"epoch": 1, "position": 0, "seed": 0, "size": 11}


def test_a_loader_that_is_not_followed_is_refused():
    sampler = sk.Sampler(4)
    with pytest.raises(sk.MisuseError, match="follow"):
        next(iter(DataLoader(range(4), sampler=sampler)))
    with pytest.raises(sk.MisuseError, match="must have this sampler"):
        next(sampler.follow(DataLoader(range(4))))


class Noise:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.tensor([torch.rand(()), random.random(), np.random.rand()])


def noise(sampler, count, **options):
    loader = DataLoader(Noise(), 2, sampler=sampler, **options)
    passes = itertools.chain.from_iterable(sampler.follow(loader) for _ in range(9))
    return torch.cat(list(itertools.islice(passes, count))).view(-1).tolist()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 1, "persistent_workers": True},
        {"num_workers": 2, "generator": torch.Generator()},
    ],
)
def test_workers_draw_anew_for_each_rank_and_epoch_and_the_same_after_a_resume(options):
    first, second, other = (sk.Sampler(12, rank=rank, ranks=2) for rank in (0, 0, 1))
    stream = torch.get_rng_state()
    unbroken = noise(sk.Sampler(12, rank=0, ranks=2), 7, **options)
    before = noise(first, 4, **options)
    second.load_state_dict(first.state_dict())
    assert before + noise(second, 3, num_workers=1) == unbroken
    assert len({*unbroken, *noise(other, 7, **options)}) == 2 * len(unbroken)
    assert torch.equal(torch.get_rng_state(), stream)
