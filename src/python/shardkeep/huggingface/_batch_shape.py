"""Keeps each step's samples the same when the number of processes changes."""

from typing import Any, NamedTuple

import torch
import transformers

from .. import MismatchError

REMEDY = "or set ignore_data_skip=True, which starts the epoch again"


class BatchShape(NamedTuple):
    processes: int  # Those that get different samples.
    samples: int  # In one process's batch.
    batches: int  # In a step.

    @property
    def total(self) -> int:
        return self.processes * self.samples * self.batches

    @classmethod
    def of(cls, trainer: Any) -> "BatchShape":
        samples, batches = trainer._train_batch_size, trainer.args.gradient_accumulation_steps
        if trainer.accelerator.split_batches:
            return cls(1, samples, batches)
        return cls(
            trainer.get_total_train_batch_size(trainer.args) // (samples * batches),
            samples,
            batches,
        )

    def apply(self, trainer: Any) -> None:
        trainer._train_batch_size = self.samples
        trainer.args.gradient_accumulation_steps = self.batches


def has_one_order(trainer: Any) -> bool:
    """Whether the order of the samples is the same for every shape."""
    args = trainer.args
    if any(
        getattr(type(trainer), name) is not getattr(transformers.Trainer, name)
        for name in ("get_train_dataloader", "_get_train_sampler")
    ):
        return False
    if isinstance(trainer.train_dataset, torch.utils.data.IterableDataset):
        return (
            args.dataloader_num_workers <= 1 and trainer.accelerator.dispatch_batches is not False
        )
    return bool(args.train_sampling_strategy != "group_by_length")


def shape_to_resume(trainer: Any, notes: dict[str, Any]) -> BatchShape:
    asked = BatchShape.of(trainer)
    if not notes or trainer.args.ignore_data_skip:
        return asked
    was_asked, was_used = BatchShape(*notes["asked_shape"]), BatchShape(*notes["used_shape"])
    if asked == was_used:
        return asked
    if not has_one_order(trainer):
        raise MismatchError(
            "the order of this Trainer's samples depends on the processes and the batch size: "
            f"resume on {was_used.processes} with batches of {was_used.samples} and "
            f"{was_used.batches} accumulation steps, {REMEDY}"
        )
    if asked.total == was_used.total:
        return asked
    if (asked.samples, asked.batches) != (was_asked.samples, was_asked.batches):
        raise MismatchError(
            f"a step had {was_used.total} samples, and would now have {asked.total}: choose a "
            f"batch size and accumulation steps that keep it, {REMEDY}"
        )
    share, rest = divmod(was_used.total, asked.processes)
    if rest:
        raise MismatchError(
            f"{asked.processes} processes cannot share the {was_used.total} samples of a step: "
            f"resume on a number that divides it, {REMEDY}"
        )
    samples = next(count for count in range(asked.samples, 0, -1) if share % count == 0)
    return BatchShape(asked.processes, samples, share // samples)
