"""Programs that need processes of their own. The first argument names one."""

import sys

import pytest
import torch
from mpi4py import MPI
from support import devices
from support.devices import DEVICE
from torch import nn

import shardkeep as sk

RANK = MPI.COMM_WORLD.rank


def waits():
    return devices.counts()["host_waits"] if devices.IS_SIMULATED else 0


def use_the_last_device(run, memory, is_current):
    index = devices.COUNT - 1
    if int(is_current):
        torch.accelerator.set_device_index(index)
    weights = torch.ones(2048, 2048, device=f"{DEVICE}:{index}")
    state = {"model": weights.T, "rng": sk.RNG()}
    local = {"local_dir": memory, "local_every_steps": 1}
    for number, options in enumerate([{}, {"staging_cap_bytes": 1 << 20}, local]):
        with sk.Checkpointer(f"{run}{number}", overlap=True, every_steps=2, **options) as ckpt:
            for step in (1, 2, 3):
                ckpt.step(state, step, {"loss": weights[0, 0]})
                ckpt.fence()
            ckpt.finish(state)
            ckpt.restore(state)
    assert devices.contexts() == [index]
    assert torch.accelerator.current_device_index() == (index if int(is_current) else 0)


def parallel_job(wrapper, seed):
    torch.manual_seed(seed)
    layers = [one for _ in range(8) for one in (nn.Linear(65, 65), nn.Dropout(0.1))]
    model = nn.Sequential(*layers).to(DEVICE)
    if wrapper == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    else:
        from torch.distributed.fsdp import fully_shard

        fully_shard(model, mesh=torch.distributed.init_device_mesh(DEVICE, (2,)))
    torch.manual_seed(seed + 10 * RANK)
    optimizer = torch.optim.AdamW(model.parameters(), fused=wrapper == "ddp")
    return {"model": model, "optimizer": optimizer, "rng": sk.RNG()}


def train(state):
    state["optimizer"].zero_grad()
    loss = state["model"](torch.empty(8, 65, device=DEVICE).normal_()).square().sum()
    loss.backward()
    state["optimizer"].step()
    return loss


def bits_of(state):
    weights = (getattr(one, "_local_tensor", one) for one in state["model"].parameters())
    return [one.detach().cpu().numpy().tobytes() for one in weights]


def resume(run, memory, wrapper):
    torch.accelerator.set_device_index(RANK % devices.COUNT)
    store = torch.distributed.FileStore(f"{run}.store", 2)
    torch.distributed.init_process_group(devices.BACKEND, store=store, rank=RANK, world_size=2)
    options = {"overlap": True, "every_steps": 4, "local_dir": memory, "local_every_steps": 1}
    first = parallel_job(wrapper, 0)
    with sk.Checkpointer(run, **options) as ckpt:
        for step in range(1, 7):
            loss = train(first)
            ckpt.wait()  # Or a local save might be skipped.
            before = waits()
            ckpt.step(first, step, {"loss": loss})
            assert waits() - before <= 4
        train(first)
    train(first)
    second = parallel_job(wrapper, 1)
    with sk.Checkpointer(run, **options) as ckpt:
        restored = ckpt.restore(second)
    assert (restored.step, restored.local) == (6, True)
    for _ in range(2):
        train(second)
    assert bits_of(second) == bits_of(first)
    torch.distributed.destroy_process_group()


def compare_replicas(run):
    values = torch.arange(float(5 << 20)).view(-1, 1024)
    equal = {
        "on the host": values,
        "in other strides": values.T.contiguous().to(DEVICE).T,
        "at an odd address": torch.cat([values[0, :1], values.view(-1)])
        .to(DEVICE)[1:]
        .view_as(values),
    }
    changed = values.clone()
    changed[-1, -2:] = values[-1, -2:].flip(0)
    others = {"with two swapped": changed, "with rows reversed": values.flip(0), "negated": -values}
    for name, second in (equal | {name: one.to(DEVICE) for name, one in others.items()}).items():
        state = {"model": second if RANK else values.to(DEVICE)}
        with sk.Checkpointer(f"{run}-{name}") as ckpt:
            if name in equal:
                ckpt.save_async(state, 1).wait()
                assert torch.equal(sk.load(f"{run}-{name}")["model"], values), name
                continue
            with pytest.raises(sk.MisuseError, match="different bytes"):
                ckpt.save(state, 1)


def lose_the_device(run):
    state = {"model": torch.ones(1 << 20, device=DEVICE)}
    with sk.Checkpointer(run, overlap=True) as ckpt:
        ckpt.save_async(state, 1).wait()
        state["model"].zero_()
        devices.simgpu.fail_device()
        with pytest.raises(sk.StorageError, match="device 0 has failed"):
            ckpt.save_async(state, 2).wait()
        with pytest.raises(sk.StorageError, match="device 0 has failed"):
            ckpt.save(state, 3)
        with pytest.raises(sk.StorageError, match="device 0 has failed"):
            ckpt.restore(state)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
