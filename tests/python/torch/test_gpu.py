"""Whole jobs on a GPU, where copies run beside the work that is queued. Skipped without one."""

import pytest
import torch
from support.models import same
from torch import nn

import shardkeep as sk

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
A_WHILE = 500_000_000  # Cycles, for which the GPU is kept busy.


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("cap", [1 << 40, 16 << 20])
def test_a_save_sees_the_work_that_is_queued_before_it_and_none_after(run, overlap, cap):
    stream = torch.cuda.Stream()
    with (
        torch.cuda.stream(stream),
        sk.Checkpointer(run, overlap=overlap, staging_cap_bytes=cap) as ckpt,
    ):
        state = {"model": [torch.zeros(16 << 20, device="cuda") for _ in range(3)]}
        torch.cuda._sleep(A_WHILE)
        torch._foreach_add_(state["model"], 1)
        ckpt.save_async(state, 1)
        ckpt.fence()
        torch._foreach_add_(state["model"], 1)
    assert all((one == 1).all() for one in sk.load(run)["model"])


def test_a_restore_is_not_overwritten_by_work_that_was_queued_before_it(run):
    state = {"model": torch.ones(16 << 20, device="cuda")}
    with sk.Checkpointer(run) as ckpt:
        ckpt.save(state, 1)
        torch.cuda._sleep(A_WHILE)
        state["model"].zero_()
        ckpt.restore(state)
    assert (state["model"] == 1).all()


def job(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 512), nn.Dropout(), nn.Linear(512, 64)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler(init_scale=64, growth_interval=2)
    return {"model": model, "optimizer": optimizer, "scaler": scaler, "rng": sk.RNG()}


def train(state):
    state["optimizer"].zero_grad()
    with torch.autocast("cuda", torch.float16):
        loss = state["model"](torch.randn(32, 64, device="cuda")).square().mean()
    state["scaler"].scale(loss).backward()
    state["scaler"].step(state["optimizer"])
    state["scaler"].update()
    return loss


@pytest.mark.parametrize("local", [False, True])
def test_mixed_precision_with_dropout_resumes_bit_for_bit(tmp_path, run, local):
    options = {"local_dir": tmp_path, "local_every_steps": 1} if local else {}
    first = job(0)
    with sk.Checkpointer(run, every_steps=2, **options) as ckpt:
        for step in range(1, 6):
            ckpt.step(first, step, {"loss": train(first)})
        ckpt.finish(first)
    for _ in range(3):
        train(first)
    second = job(1)
    with sk.Checkpointer(run, **options) as ckpt:
        assert ckpt.restore(second).step == 5
    for _ in range(3):
        train(second)
    for name in ("model", "optimizer", "scaler"):
        assert same(second[name].state_dict(), first[name].state_dict()), name
