"""What the tests run under torchrun, as `worker.py JOB RUN ARGUMENT...`."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import shardkeep as sk

ROWS = 12


def say(*words):
    print(" ".join(map(str, words)) + "\n", end="", flush=True)


def place():
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def count(run, steps, pause=0.02):
    """Adds each row's number to it at each step, with no process group."""
    rank, size = place()
    first, end = (ROWS * one // size for one in (rank, rank + 1))
    rows = np.zeros(end - first, np.int64)
    state = {"table": {"rows": sk.Shard(rows, [ROWS], [first])}}
    with sk.Checkpointer(run, every_steps=10, stop_on_signal=True, lease_seconds=2) as ckpt:
        resumed = ckpt.restore(state)
        if rank == 0:
            say(f"starts at {resumed.step if resumed else 0} on {size}")
        for step in range(resumed.step + 1 if resumed else 1, int(steps) + 1):
            rows += np.arange(first, end)
            time.sleep(float(pause))
            if (stepped := ckpt.step(state, step)).stop:
                say(f"stopped at {step}")
                sys.exit(stepped.exit_code)
            if rank == 0:
                say(f"step {step} is done")
        ckpt.finish(state)


def fsdp(run, steps, order):
    """`order` says whether the process group or the Checkpointer is made first."""
    import torch
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    if order == "group":
        dist.init_process_group("gloo")
    with sk.Checkpointer(run) as ckpt:
        if order != "group":
            dist.init_process_group("gloo")
        torch.manual_seed(0)
        model = torch.nn.Sequential(
            torch.nn.Linear(5, 7), torch.nn.Dropout(), torch.nn.Linear(7, 3)
        )
        fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(dist.get_rank())
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        state = {"model": model, "optimizer": optimizer, "rng": sk.RNG()}
        resumed = ckpt.restore(state)
        for _ in range(resumed.step if resumed else 0, int(steps)):
            model(torch.randn(4, 5)).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        ckpt.save(state, int(steps))
    dist.destroy_process_group()


def own_mpi(run):
    from mpi4py import MPI

    assert (MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size) == place()
    assert len(sk.Sampler(12)) == 12 // MPI.COMM_WORLD.size
    child = "import shardkeep; from mpi4py import MPI; assert MPI.COMM_WORLD.size == 1"
    subprocess.run([sys.executable, "-c", child], check=True)
    count(run, 1)
    MPI.Finalize()


def aborts(_):
    from mpi4py import MPI

    if MPI.COMM_WORLD.rank == 1:
        MPI.COMM_WORLD.Abort(7)
    MPI.COMM_WORLD.Barrier()


def uneven_end(run):
    """One rank works on alone, long after the others have gone."""
    count(run, 1)
    if place()[0] == 1:
        time.sleep(8)
        say("has", sk.load(run, numpy=True)["table"]["rows"].sum())


def one_stays_away(run):
    if place()[0] == 1:
        time.sleep(60)
    sk.Checkpointer(run)


def one_goes_alone(run):
    """It converts a file, and then imports MPI, while the other rank does neither."""
    if place()[0] == 0:
        import torch

        torch.save({"w": torch.ones(2)}, f"{run}.pt")
        subprocess.run(["shardkeep", "import", f"{run}.pt", run], check=True)
        from mpi4py import MPI

        say("alone in", MPI.COMM_WORLD.size)


def one_fails(run, how):
    with sk.Checkpointer(run) as ckpt:
        if place()[0] == 1:
            raise SystemExit(3) if how == "exit" else ValueError()
        ckpt.save({"x": 1}, 1)


def spawned(rank, run):
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{run}.meeting", rank=rank, world_size=2)
    with sk.Checkpointer(run) as ckpt:
        ckpt.save({"table": {"rows": sk.Shard(np.full(1, rank), [2], [rank])}}, 1)


def spawn(run):
    import torch.multiprocessing

    torch.multiprocessing.spawn(spawned, (run,), 2)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
