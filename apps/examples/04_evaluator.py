"""Scores the versions that 02_fsdp2.py saves, while that runs. It ends when none comes in time.

python 04_evaluator.py RUN SECONDS
"""

import sys

import torch
from torch import nn

import shardkeep as sk

run, patience_seconds = sys.argv[1], float(sys.argv[2])
model = nn.Sequential(nn.Linear(16, 256), nn.GELU(), nn.Linear(256, 1)).requires_grad_(False)
inputs = torch.randn(4096, 16, generator=torch.Generator().manual_seed(0))
targets = inputs.abs().sum(1, keepdim=True) - 12

reader = sk.Reader(run)  # It takes no lock, and the run need not exist yet.
while version := reader.wait_for_newer(patience_seconds):
    try:
        reader.pin(600)  # The trainer must not prune this version for ten minutes.
    except sk.AbsentError:
        continue  # The trainer was faster.
    reader.restore({"model": model})  # The optimizer is not read.
    loss = (model(inputs) - targets).square().mean().item()
    reader.attach_metrics({"val_loss": loss})
    reader.unpin()
    print(f"version {version}: val_loss {loss:.4f}", flush=True)
