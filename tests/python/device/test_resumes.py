"""Whole jobs."""

import pytest
import torch
from device_checks import run_job, same
from support.devices import DEVICE, IS_SIMULATED
from torch import nn

import shardkeep as sk


@pytest.mark.parametrize("wrapper", ["ddp", "fsdp2"])
def test_a_parallel_job_resumes_bit_for_bit_from_an_overlapped_local_save(run, memory, wrapper):
    run_job("resume", run, memory, wrapper, ranks=2)


def test_replicas_are_compared_on_their_devices(run):
    run_job("compare_replicas", run, ranks=2)


def test_a_device_that_fails_ends_the_save_and_loses_no_version(run, simgpu):
    run_job("lose_the_device", run)
    assert sk.load(run)["model"].all()


@pytest.mark.parametrize("option", ["fused", "capturable"])
def test_a_step_count_goes_back_to_the_device(run, option):
    def job():
        model = nn.Linear(3, 3, device=DEVICE)
        return {"model": model, "optimizer": torch.optim.Adam(model.parameters(), **{option: True})}

    first, second = job(), job()
    step = torch.full((), 3.0, device=DEVICE)
    first["optimizer"].state[first["model"].bias] = {"step": step}
    with sk.Checkpointer(run) as ckpt:
        ckpt.save(first, 1)
        ckpt.restore(second)
    restored = second["optimizer"].state[second["model"].bias]["step"]
    assert (restored.device, restored.item()) == (step.device, 3)


def job(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(64, 512), nn.Dropout(), nn.Linear(512, 64)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=64, growth_interval=2)
    return {"model": model, "optimizer": optimizer, "scaler": scaler, "rng": sk.RNG()}


def train(state):
    state["optimizer"].zero_grad()
    with torch.autocast(DEVICE, torch.float16, enabled=not IS_SIMULATED):
        loss = state["model"](torch.empty(32, 64, device=DEVICE).normal_()).square().mean()
    state["scaler"].scale(loss).backward()
    state["scaler"].step(state["optimizer"])
    state["scaler"].update()
    return loss


@pytest.mark.parametrize("overlap", [False, True])
def test_a_fused_optimizer_with_a_scaler_and_dropout_resumes_bit_for_bit(run, overlap):
    first = job(0)
    with sk.Checkpointer(run, every_steps=2, overlap=overlap) as ckpt:
        for step in range(1, 6):
            ckpt.step(first, step, {"loss": train(first)})
    second = job(1)
    with sk.Checkpointer(run) as ckpt:
        assert ckpt.restore(second).step == 4
    train(second)
    for name in ("model", "optimizer", "scaler"):
        assert same(second[name].state_dict(), first[name].state_dict()), name
