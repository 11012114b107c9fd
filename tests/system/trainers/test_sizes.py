"""The mixin under DDP and FSDP2, at the same size and at another."""

from pathlib import Path

import pytest
import torch
from sizes_job import SETTINGS
from small_trainer import make_trainer, outcome, train_until
from support.models import same
from support.torchrun import torchrun

SHRUNK = ("steady", "filled", "dropped")
JOB = Path(__file__).with_name("sizes_job.py")


def results(folder, run, ranks=2):
    return [torch.load(folder / f"{run}-{rank}.pt") for rank in range(ranks)]


def samples_by_step(by_rank):
    return {step: sorted(n for one in by_rank for n in one[step]) for step in by_rank[0]}


def assert_close(one, other):
    torch.testing.assert_close(one["weights"], other["weights"], atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    ("wrapper", "kind"), [("ddp", "DistributedDataParallel"), ("fsdp2", "FSDPLlamaForCausalLM")]
)
def test_it_resumes_bit_for_bit_and_at_another_size_with_the_same_samples(tmp_path, wrapper, kind):
    smaller = make_trainer(tmp_path / "grown", gradient_accumulation_steps=4, **SETTINGS["steady"])
    train_until(smaller, 5)
    tasks = ["end:steady:grown"]
    for name in SHRUNK:
        tasks += [f"end:{name}:{name}", f"kill:{name}:{name}_cut"]
    for name in ("random", "lora"):
        tasks += [f"end:{name}:{name}", f"kill:{name}:{name}_cut", f"end:{name}:{name}_cut"]
    torchrun(2, JOB, tmp_path, wrapper, *tasks)

    for name in ("random", "lora"):
        for unbroken, resumed in zip(
            results(tmp_path, name), results(tmp_path, f"{name}_cut"), strict=True
        ):
            assert (unbroken["restored"], resumed["restored"]) == (None, 4)
            assert same(resumed["weights"], unbroken["weights"])
            assert resumed["history"] == unbroken["history"]

    for name in SHRUNK:
        unbroken = results(tmp_path, name)
        assert unbroken[0]["wrapper"] == kind
        expected = samples_by_step([one["seen"] for one in unbroken])
        expected = {step: samples for step, samples in expected.items() if step > 4}
        shrunk = make_trainer(tmp_path / f"{name}_cut", **SETTINGS[name])
        shrunk.train()
        assert samples_by_step([shrunk.seen]) == expected
        assert_close(outcome(shrunk), unbroken[0])
        if name == "steady":
            grown = results(tmp_path, "grown")
            assert samples_by_step([one["seen"] for one in grown]) == expected
            assert_close(grown[0], unbroken[0])
