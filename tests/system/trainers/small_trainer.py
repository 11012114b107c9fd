"""A Trainer on a tiny Llama, whose dropout and collator both draw from the random streams."""

import contextlib

import peft
import torch
import transformers
from torch.distributed.tensor import DTensor

from shardkeep.huggingface import Trainer

SAMPLES, LENGTH = 44, 8


class Killed(Exception):
    pass


class At(transformers.TrainerCallback):
    """Calls `action` once a step is done."""

    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.step:
            self.action()


def die():
    raise Killed


def rows(count=SAMPLES):
    """A row's first token is its number."""
    generator = torch.Generator().manual_seed(count)
    tokens = torch.randint(64, (count, LENGTH), generator=generator)
    tokens[:, 0] = torch.arange(count)
    return [{"input_ids": row[: 4 + number % 5]} for number, row in enumerate(tokens)]


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(rows(24))


def collate(batch, noise=0.2):
    tokens = torch.stack([torch.cat([one["input_ids"]] * 2)[:LENGTH] for one in batch])
    tokens[:, 1:][torch.rand(len(batch), LENGTH - 1) < noise] = 0
    return {"input_ids": tokens, "labels": tokens}


def make_model(lora=False, dropout=0.1):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        attention_dropout=dropout,
    )
    model = transformers.LlamaForCausalLM(config)
    return peft.get_peft_model(model, peft.LoraConfig(r=2)) if lora else model


def make_trainer(folder, kind=Trainer, lora=False, is_random=True, given=None, **arguments):
    defaults = {
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "num_train_epochs": 2,
        "learning_rate": 0.01,
        "save_steps": 4,
        "logging_steps": 3,
        "use_cpu": True,
        "disable_tqdm": True,
    }
    keywords = {
        "model": make_model(lora, 0.1 * is_random),
        "args": transformers.TrainingArguments(str(folder), **defaults | arguments),
        "train_dataset": rows(),
        "eval_dataset": rows(6),
        "data_collator": collate if is_random else lambda batch: collate(batch, 0),
    }
    trainer = kind(**keywords | (given or {}))
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.seen, training_step = {}, trainer.training_step

    def note_samples(model, inputs, *more):
        numbers = inputs["input_ids"][:, 0].tolist()
        trainer.seen.setdefault(trainer.state.global_step + 1, []).extend(numbers)
        return training_step(model, inputs, *more)

    trainer.training_step = note_samples
    return trainer


def train_until(trainer, step, resume=None):
    trainer.add_callback(At(step, die))
    with contextlib.suppress(Killed):
        trainer.train(resume)
        raise AssertionError(f"it has not come to step {step}")
    return trainer


def outcome(trainer):
    """The weights, and what was logged but for times and costs."""
    weights = {
        name: (one.full_tensor() if isinstance(one, DTensor) else one).clone()
        for name, one in trainer.model.state_dict().items()
    }
    is_timed = ("runtime", "per_second", "step_time", "checkpoint/")
    history = [
        {name: value for name, value in line.items() if not any(one in name for one in is_timed)}
        for line in trainer.state.log_history
    ]
    return {"weights": weights, "history": history}
