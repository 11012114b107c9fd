"""Keeps each step's samples the same when the number of processes changes."""

import itertools
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import transformers
from transformers.trainer_utils import has_length

from .. import MismatchError
from .._log import log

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
    if args.train_sampling_strategy == "random":
        return bool(trainer.accelerator.use_seedable_sampler)
    return bool(args.train_sampling_strategy == "sequential")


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
    sizes = [count for count in range(asked.samples, 0, -1) if share % count == 0]
    last_step = (notes["epoch_samples"] or 0) % was_used.total
    samples = next((one for one in sizes if last_step % (asked.processes * one) == 0), sizes[0])
    return BatchShape(asked.processes, samples, share // samples)


def samples_in_epoch(trainer: Any, shape: BatchShape) -> int | None:
    """The loader drops the end of the dataset, or fills it up from the start, to whole batches."""
    dataset = trainer.train_dataset
    if isinstance(dataset, torch.utils.data.IterableDataset) or not has_length(dataset):
        return None
    count, unit = len(dataset), shape.processes * shape.samples
    if trainer.args.dataloader_drop_last:
        return count - count % unit
    is_filled = trainer.accelerator.num_processes > 1 and trainer.accelerator.even_batches
    return count + -count % unit if is_filled else count


class FixedLength:
    """A sampler's order, cut short or begun again."""

    def __init__(self, sampler: Any, length: int) -> None:
        self.sampler, self.length = sampler, length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[int]:
        return itertools.islice(itertools.cycle(self.sampler), self.length)

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)


class Steps:
    """Making it gives the Trainer the shape with which it goes on from the `stored` notes."""

    def __init__(self, trainer: Any, stored: dict[str, Any]) -> None:
        asked, used = BatchShape.of(trainer), shape_to_resume(trainer, stored)
        used.apply(trainer)
        if used != asked and trainer.args.process_index == 0:
            now = f"{used.batches} batches of {used.samples} in each process"
            log(logging.INFO, f"a step keeps its {used.total} samples, as {now}")
        self.usual_samples = self.samples = samples_in_epoch(trainer, used)
        data = self.samples and [len(trainer.train_dataset), trainer.args.dataloader_drop_last]
        if data and data == stored.get("data") and not trainer.args.ignore_data_skip:
            self.samples = stored["epoch_samples"]
        self.notes: dict[str, object] = {"asked_shape": asked, "used_shape": used}
        self.notes |= {"data": data, "epoch_samples": self.samples}

    def keep_epoch(self, loader: Any) -> None:
        """Gives an epoch the samples that it had under the run's first shape."""
        if self.samples is None or self.samples == self.usual_samples:
            return
        batcher = loader.batch_sampler
        while hasattr(batcher, "batch_sampler"):
            batcher.drop_last, batcher = False, batcher.batch_sampler
        batcher.drop_last, batcher.sampler = False, FixedLength(batcher.sampler, self.samples)
