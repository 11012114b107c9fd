"""Tunes a language model with LoRA under TRL's trainer. A job that is started again resumes.

torchrun --nproc-per-node 2 08_trainer.py book.txt runs/lora
shardkeep export runs/lora/shardkeep adapter/
"""

# mypy: allow-subclassing-any
import argparse
from pathlib import Path

from datasets import Dataset
from peft import LoraConfig
from transformers import set_seed
from trl import SFTConfig, SFTTrainer

from shardkeep.huggingface import Checkpointing


class Trainer(Checkpointing, SFTTrainer):
    pass


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path, help="a sample on each line")
parser.add_argument("output")
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--save-steps", type=int, default=20)
parser.add_argument("--cpu", action="store_true")
given = parser.parse_args()

set_seed(0)
lines = [line for line in given.text.read_text("utf-8-sig").splitlines() if line.strip()]
arguments = SFTConfig(
    given.output,
    max_steps=given.steps,
    per_device_train_batch_size=2,
    learning_rate=1e-3,
    save_steps=given.save_steps,
    save_total_limit=2,
    use_cpu=given.cpu,
    bf16=not given.cpu,
)
trainer = Trainer(
    given.model,
    arguments,
    train_dataset=Dataset.from_dict({"text": lines}),
    peft_config=LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1),
)
trainer.train()
