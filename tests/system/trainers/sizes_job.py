"""One launch of the tiny Trainer under DDP or FSDP2: `sizes_job.py FOLDER WRAPPER TASK...`."""

import sys
from pathlib import Path

import accelerate
import torch
import torch.distributed as dist
from small_trainer import make_trainer, outcome, rows, train_until

STEADY = {"is_random": False}
SETTINGS = {
    "random": {"eval_strategy": "steps", "eval_steps": 4, "load_best_model_at_end": True},
    "lora": {"lora": True},
    "steady": STEADY,
    # On two processes the first is filled up to 44 samples, and the second cut to 40.
    "filled": STEADY | {"given": {"train_dataset": rows(41)}},
    "dropped": STEADY | {"given": {"train_dataset": rows(43)}, "dataloader_drop_last": True},
}


def allow_fsdp_on_cpus():
    """accelerate takes FSDP only where it has found GPUs."""
    start = accelerate.state.AcceleratorState.__init__

    def start_with_fsdp(self, *arguments, fsdp_plugin=None, **keywords):
        start(self, *arguments, fsdp_plugin=fsdp_plugin, **keywords)
        if fsdp_plugin:
            self.distributed_type, self.fsdp_plugin = accelerate.DistributedType.FSDP, fsdp_plugin

    accelerate.state.AcceleratorState.__init__ = start_with_fsdp


def main(folder, wrapper, *tasks):
    wrapping = {"ddp_backend": "gloo"}
    if wrapper == "fsdp2":
        allow_fsdp_on_cpus()
        wrapping |= {"fsdp": "full_shard auto_wrap", "fsdp_config": {"version": 2}}
    for task in tasks:
        verb, name, run = task.split(":")
        trainer = make_trainer(Path(folder, run), **wrapping, **SETTINGS[name])
        if verb == "kill":
            train_until(trainer, 5)
            continue
        trainer.train()
        result = outcome(trainer) | {
            "seen": trainer.seen,
            "wrapper": type(trainer.model_wrapped).__name__,
            "restored": trainer.restored and trainer.restored.step,
        }
        torch.save(result, Path(folder, f"{run}-{dist.get_rank()}.pt"))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
