"""Makes a version every ten minutes, and a local save every five steps. Kill it at any time.

mpirun -n 2 python -m mpi4py 05_local_saves.py RUN /dev/shm STEPS
"""

import sys

import torch

import shardkeep as sk

run, local_dir, steps = sys.argv[1], sys.argv[2], int(sys.argv[3])
sk.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
state = {"model": model, "optimizer": optimizer, "rng": sk.RNG()}

with sk.Checkpointer(run, every_minutes=10, local_dir=local_dir, local_every_steps=5) as ckpt:
    resumed = ckpt.restore(state)  # From a local save, if one is newer than the run's version.
    for step in range(resumed.step + 1 if resumed else 1, steps + 1):
        inputs = torch.randn(32, 16)
        loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if (stepped := ckpt.step(state, step, {"loss": loss})).stop:
            sys.exit(stepped.exit_code)
    ckpt.finish(state)  # Makes a version, and frees the hosts' memory.
torch.distributed.destroy_process_group()
