"""Scores each version that 02_fsdp2.py saves, while that runs. It ends when none comes in time.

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

reader = sk.Reader(run)  # It takes no lock, starts no MPI, and the run need not exist yet.
while version := reader.wait_for_next(patience_seconds):  # The trainer prunes none before its turn.
    reader.restore({"model": model})  # The optimizer is not read.
    loss = (model(inputs) - targets).square().mean().item()
    reader.attach_metrics({"val_loss": loss})
    print(f"version {version}: val_loss {loss:.4f}", flush=True)
reader.unpin()
