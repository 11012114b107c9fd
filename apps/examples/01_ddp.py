import sys

import torch

import shardkeep as sk

sk.init_process_group("gloo")  # under torchrun, mpirun, srun or plain python
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
state = {"model": model, "optimizer": optimizer, "rng": sk.RNG()}

with sk.Checkpointer("runs/first", every_steps=100, keep_last=3, stop_on_signal=True) as ckpt:
    resumed = ckpt.restore(state)  # in place; None if the run has never saved
    for step in range(resumed.step + 1 if resumed else 1, 1001):
        inputs = torch.randn(32, 16)
        loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if (stepped := ckpt.step(state, step, {"loss": loss})).stop:  # saves when due
            sys.exit(stepped.exit_code)
    ckpt.finish(state)
torch.distributed.destroy_process_group()
