"""Fine-tunes a pretrained language model under FSDP2, and exports it. It resumes at any size.

torchrun --nproc-per-node 2 03_finetune.py book.txt runs/tuned tuned-model
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

import shardkeep as sk

CONTEXT = 32


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file to train on")
    parser.add_argument("run", help="the folder for checkpoints")
    parser.add_argument("out", help="the folder for the finished model")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=12, help="of all ranks together")
    parser.add_argument("--save-every", type=int, default=20, help="steps")
    return parser.parse_args()


def samples_of(path: Path, tokenizer: Any, at_least: int) -> Any:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        sys.exit(f"{path} cannot be read as UTF-8 text: {error}")
    tokens = tokenizer(text, verbose=False)["input_ids"]
    if len(tokens) < at_least * CONTEXT:
        sys.exit(f"{path} has {len(tokens)} tokens, and one batch takes {at_least * CONTEXT}")
    return torch.tensor(tokens).unfold(0, CONTEXT, CONTEXT)


def main() -> None:
    arguments = parse_arguments()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    samples = samples_of(arguments.text, tokenizer, arguments.batch)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    sk.init_process_group("nccl" if device == "cuda" else "gloo")
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    ranks = dist.get_world_size()
    if arguments.batch % ranks:
        sys.exit(f"--batch must be a multiple of the {ranks} ranks")

    model = AutoModelForCausalLM.from_pretrained(arguments.model).train()
    fully_shard(model, mesh=init_device_mesh(device, (ranks,)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    scheduler = get_linear_schedule_with_warmup(optimizer, 2, arguments.steps)
    sampler = sk.Sampler(len(samples))
    loader = DataLoader(samples, arguments.batch // ranks, sampler=sampler)
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    state |= {"sampler": sampler, "rng": sk.RNG()}

    with sk.Checkpointer(
        arguments.run, every_steps=arguments.save_every, keep_last=2, stop_on_signal=True
    ) as ckpt:
        step = resumed.step if (resumed := ckpt.restore(state)) else 0
        while step < arguments.steps:
            for batch in sampler.follow(loader):
                loss = model(batch.to(device), labels=batch.to(device)).loss
                loss.backward()
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
                step += 1
                if dist.get_rank() == 0:
                    print(f"step {step} loss {loss.item():.3f}", flush=True)
                if (stepped := ckpt.step(state, step, {"loss": loss})).stop:
                    sys.exit(stepped.exit_code)
                if step == arguments.steps:
                    break
        ckpt.finish(state)

    if dist.get_rank() == 0:  # An export is whole, however the model was sharded.
        tokenizer.save_pretrained(arguments.out)
        subprocess.run(
            ["shardkeep", "export", "--force", "--", arguments.run, arguments.out], check=True
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
