"""`job.py PLAN.json` runs torchtitan's own `main` for each job of a plan, in one process group.

A job has `words` for the command line. Rank 0 leaves `NAME.json` beside the plan, with digests of
the state after the load, after step 4 and at the end, each step's batches, and any error.
"""

import hashlib
import json
import os
import random
import signal
import sys
from pathlib import Path

import on_cpu  # noqa: F401  # isort: skip
import torch
from torch import distributed as dist
from torch.distributed.tensor import DTensor, debug
from torchtitan import train
from torchtitan.trainer import Trainer

import shardkeep as sk


def digest(value):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    whole = value.full_tensor() if isinstance(value, DTensor) else value
    return hashlib.sha1(whole.detach().contiguous().numpy()).hexdigest()


def of_all_ranks(own):
    dist.all_gather_object(gathered := [None] * dist.get_world_size(), own)
    return {key: item for one in gathered for key, item in one.items()}


def digests(trainer):
    weights = {name: one for part in trainer.model_parts for name, one in part.state_dict().items()}
    has_stepped = any(one.state for one in trainer.optimizers)
    parts = {
        "model": weights,
        "optimizer": trainer.optimizers.state_dict() if has_stepped else {},
        "progress": {"step": trainer.step, **trainer.lr_schedulers.state_dict()},
    }
    return {
        name: of_all_ranks({key: digest(one) for key, one in part.items()})
        for name, part in parts.items()
    }


def watched_train(trainer, usual=Trainer.train):
    load, step, batches = trainer.checkpointer.load, trainer.train_step, {}

    def watched_load(step):
        load(step)
        record["loaded"] = digests(trainer)

    def watched_step(data):
        def noted():
            for inputs, labels in data:
                batches.setdefault(trainer.step, []).extend(map(digest, labels))
                yield inputs, labels

        if trainer.step == job.get("kill_at"):
            os.kill(os.getpid(), signal.SIGKILL)
        if dist.get_rank() == 1 and trainer.step == job.get("signal_at"):
            os.kill(os.getpid(), signal.SIGUSR1)
        if dist.get_rank() == 1 and trainer.step == job.get("raise_at"):
            raise RuntimeError("one rank has failed")
        random.random()
        step(noted())
        if trainer.step == 4:
            record["at 4"] = digests(trainer)

    trainer.checkpointer.load, trainer.train_step = watched_load, watched_step
    usual(trainer)
    record["end"] = digests(trainer)
    record["batches"] = of_all_ranks({dist.get_rank(): batches})
    record["draws"] = of_all_ranks({dist.get_rank(): random.random()})


Trainer.train = watched_train
destroy, dist.destroy_process_group = dist.destroy_process_group, lambda: None
plan = Path(sys.argv[1])
for name, job in json.loads(plan.read_text()).items():
    record, sys.argv[1:] = {}, ["--module", "recipes", *job["words"]]
    debug._clear_sharding_prop_cache()  # It would hand out the meshes of the job before.
    random.seed(os.environ["RANK"])
    try:
        train.main()
    except sk.Error as error:
        record["error"] = f"{type(error).__name__}: {error}"
    if dist.get_rank() == 0:
        plan.with_name(f"{name}.json").write_text(json.dumps(record))
destroy()
