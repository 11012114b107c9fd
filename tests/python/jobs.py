"""What the tests run under mpirun, as `jobs.py JOB FOLDER ARGUMENT...`."""

import os
import sys
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from mpi4py import MPI
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import shardkeep as sk

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size


def whole(value):
    if isinstance(value, dict):
        return {key: whole(item) for key, item in value.items()}
    return value.full_tensor() if isinstance(value, DTensor) else value


def sharded_job(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Embedding(13, 7), nn.Linear(7, 2), nn.Dropout(0.2), nn.Linear(2, 13))
    for part in (model[1], model):
        fully_shard(part, mesh=init_device_mesh("cpu", (SIZE,)))
    torch.manual_seed(seed + RANK)
    return {
        "model": model,
        "optimizer": torch.optim.AdamW(model.parameters(), 0.01),
        "rng": sk.RNG(),
    }


def train(state):
    tokens = torch.randint(13, (5,))
    nn.functional.cross_entropy(state["model"](tokens), tokens).backward()
    state["optimizer"].step()
    state["optimizer"].zero_grad()


def dump(state, path):
    """PyTorch's own view of the state."""
    gathered = {name: whole(state[name].state_dict()) for name in ("model", "optimizer")}
    if RANK == 0:
        torch.save(gathered, path)


def fsdp(folder, *plan):
    """Each word of the plan is `RUN:STEPS`, and starts from a new model."""
    for run, steps in (word.split(":") for word in plan):
        with sk.Checkpointer(folder / run) as ckpt:
            state = sharded_job(99 if ckpt.has_checkpoint() else 0)
            resumed = ckpt.restore(state)
            for _ in range(resumed.step if resumed else 0, int(steps)):
                train(state)
            ckpt.save_async(state, int(steps)).wait()
        dump(state, folder / f"{run}-{steps}-on-{SIZE}.pt")


def fsdp_locally(folder, *hosts):
    """Trains to step 3 with only a local save, or resumes from that."""
    local = {"local_dir": folder / hosts[RANK], "local_every_steps": 3}
    with sk.Checkpointer(folder / "run", **local) as ckpt:
        state = sharded_job(SIZE)
        if not ckpt.restore(state):
            for step in (1, 2, 3):
                train(state)
                ckpt.step(state, step)
    dump(state, folder / f"on-{SIZE}.pt")


def dcp(folder):
    import torch.distributed.checkpoint
    from torch.distributed.checkpoint.state_dict import get_state_dict

    state = sharded_job(0)
    train(state)
    schedule = torch.optim.lr_scheduler.MultiStepLR(state["optimizer"], [2, 4])
    model, optimizer = get_state_dict(state["model"], state["optimizer"])
    torch.distributed.checkpoint.save(
        {
            "app": {
                "model": model,
                "optim": optimizer,
                "scheduler": schedule.state_dict(),
                "step": 1,
            }
        },
        checkpoint_id=folder / "dcp",
    )
    dump(state, folder / "dcp.pt")


def mesh(folder):
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    table = torch.arange(35.0).reshape(5, 7)
    ways = [
        [Shard(0), Shard(1)],
        [Replicate(), Shard(1)],
        [Shard(0), Shard(0)],
        [Shard(1), Replicate()],
    ]
    layer = parallelize_module(nn.Linear(3, 10), grid["tensor"], ColwiseParallel())
    fully_shard(layer, mesh=grid["data"])
    expected = whole(layer.state_dict())
    state = {
        "tables": [distribute_tensor(table, grid, way) for way in ways],
        "model": layer,
        "sums": {"part": DTensor.from_local(table * RANK, grid, [Partial(), Partial()])},
        "own": sk.PerRank({"rank": RANK, "t": torch.ones(RANK)}),
    }
    with sk.Checkpointer(folder / "run") as ckpt:
        ckpt.save(state, 1)
        state["tables"] = [distribute_tensor(table * 0, grid, way) for way in reversed(ways)]
        state["own"].value["rank"] = -1
        state["sums"]["part"].to_local().fill_(-1)
        ckpt.restore(state)
        assert all(torch.equal(one.full_tensor(), table) for one in state["tables"])
        assert state["own"].value["rank"] == RANK
        assert torch.equal(state["sums"]["part"].to_local(), table * RANK)
        assert state["sums"]["part"].placements == (Partial(), Partial())
        try:
            ckpt.save({"bad": {"key": object() if RANK == 3 else 1}}, 2)
        except sk.MisuseError as error:
            print(error)
    stored = sk.load(folder / "run")
    assert all(torch.equal(one, table) for one in stored["tables"])
    assert all(torch.equal(stored["model"][name], tensor) for name, tensor in expected.items())
    assert stored["own"]["rank"] == {str(rank): rank for rank in range(4)}


def zero(folder, kind):
    """Trains two steps further."""
    from torch.distributed.optim import ZeroRedundancyOptimizer

    class Logged(ZeroRedundancyOptimizer):
        pass

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    make = Logged if kind == "subclass" else ZeroRedundancyOptimizer
    optimizer = make(model.parameters(), torch.optim.Adam, lr=0.1)
    state = {"model": model, "optimizer": optimizer}
    with sk.Checkpointer(folder / "run") as ckpt:
        resumed = ckpt.restore(state)
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.ones(3)).square().sum().backward()
            optimizer.step()
        ckpt.save(state, resumed.step + 2 if resumed else 2)


def refusals(folder):
    """What only one rank gives, and cannot be converted, is an error on all."""

    def refused_on_all(call):
        try:
            call()
            said = ""
        except sk.MisuseError as error:
            said = str(error)
        assert said
        assert set(MPI.COMM_WORLD.allgather(said)) == {said}

    def steps(bad):
        for step in range(3, 99):
            ckpt.step(state, step, bad if step == 3 else None)

    state = {"w": torch.ones(4)}
    for rank in range(SIZE):
        bad, no_state = ({"key": object()}, {1: 2}) if rank == RANK else (None, state)
        refused_on_all(partial(sk.Checkpointer, folder / "never", config=bad))
        with sk.Checkpointer(folder / f"run-{rank}") as ckpt:
            refused_on_all(partial(ckpt.restore, no_state))
            refused_on_all(partial(ckpt.finish, no_state))
            refused_on_all(partial(ckpt.save, no_state, 1))
            refused_on_all(partial(ckpt.save, state, 1, bad))
            refused_on_all(partial(ckpt.save_async, state, 1, extra=bad))
            refused_on_all(partial(ckpt.save, state, 1, epoch=0.5 if bad else 0))
            assert ckpt.save(state, 2, epoch=0) == 1
            refused_on_all(partial(steps, bad))


def resplit(folder):
    """Restores every tensor of one run split by rows, and saves it into another."""
    shards = {}
    for name, tensor in sk.load(folder / "imported")["model"].items():
        first, end = (len(tensor) * rank // SIZE for rank in (RANK, RANK + 1))
        shards[name] = sk.Shard(
            torch.zeros_like(tensor[first:end]), tensor.shape, (first, 0, 0, 0)[: tensor.ndim]
        )
    with sk.Checkpointer(folder / "split") as ckpt:
        ckpt.restore({"model": shards}, init_from=folder / "imported")
        ckpt.save({"model": shards}, 0)


def main(jobs):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    home = Path(sys.argv[2])
    meeting = MPI.COMM_WORLD.bcast(str(home / f"meeting-{os.getpid()}"))
    dist.init_process_group("gloo", store=dist.FileStore(meeting, SIZE), rank=RANK, world_size=SIZE)
    jobs[sys.argv[1]](home, *sys.argv[3:])
    dist.destroy_process_group()


if __name__ == "__main__":
    main(globals())
