"""Trains a model that FSDP2 shards. Kill it, and start it again on any number of ranks.

mpirun -n 3 python -m mpi4py 02_fsdp2.py RUN STEPS
"""

import sys

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import shardkeep as sk

run, steps = sys.argv[1], int(sys.argv[2])
sk.init_process_group("gloo")
torch.manual_seed(0)  # All ranks start with the same weights,
model = nn.Sequential(nn.Linear(16, 256), nn.GELU(), nn.Linear(256, 1))
fully_shard(model, mesh=init_device_mesh("cpu", (distributed.get_world_size(),)))
torch.manual_seed(1 + distributed.get_rank())  # and draw their own data.
optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "rng": sk.RNG()}

with sk.Checkpointer(run, every_steps=50, keep_last=20, stop_on_signal=True) as ckpt:
    resumed = ckpt.restore(state)  # Each rank gets its shards, however they were saved.
    for step in range(resumed.step + 1 if resumed else 1, steps + 1):
        inputs = torch.randn(64, 16)
        loss = (model(inputs) - inputs.abs().sum(1, keepdim=True) + 12).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        if (stepped := ckpt.step(state, step, {"loss": loss})).stop:
            sys.exit(stepped.exit_code)
    ckpt.finish(state)
distributed.destroy_process_group()
