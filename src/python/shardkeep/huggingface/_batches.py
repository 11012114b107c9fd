"""The place in the data, and the random streams that bring a new loader back to it.

The streams at an epoch's start decide its order. accelerate's loader also reads one batch ahead,
so the first batch after a save was made, and maybe masked at random, during the draw before the
save. A resume repeats that draw with the streams that it had.
"""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from accelerate import skip_first_batches

PARTS = ("base_dataloader", "batch_sampler", "sampler", "dataset")


def generators_in(part: Any, path: str = "loader", depth: int = 4) -> dict[str, Any]:
    found = {}
    if isinstance(generator := getattr(part, "generator", None), torch.Generator):
        found[path] = generator
    for name in PARTS if depth else ():
        if (inner := getattr(part, "__dict__", {}).get(name)) is not None:
            found |= generators_in(inner, f"{path}.{name}", depth - 1)
    return found


def as_bytes(generator: Any) -> bytes:
    return bytes(generator.get_state().numpy())


def as_tensor(state: bytes) -> Any:
    return torch.frombuffer(bytearray(state), dtype=torch.uint8)


def set_global_streams(streams: dict[str, Any]) -> None:
    random.setstate(streams["random"])
    np.random.set_state(streams["numpy"])
    torch.set_rng_state(as_tensor(streams["torch"]))


def has_lasting_workers(loader: Any) -> bool:
    return bool(getattr(loader, "persistent_workers", False))


def start_workers(loader: Any) -> None:
    """Persistent ones draw their seed only once, which an unbroken run has behind it."""
    if has_lasting_workers(loader):
        iter(getattr(loader, "base_dataloader", loader))


class Batches:
    def __init__(self) -> None:
        self.epoch = 0
        self.steps = 0  # Those of the epoch that are done.
        self.generators: dict[str, Any] = {}
        self.streams: dict[str, Any] = {}  # By the moment at which they were taken.
        self.resumed: Iterator[Any] | None = None  # It takes the place of Trainer's iterator.

    def take_streams(self) -> dict[str, Any]:
        return {
            "random": random.getstate(),
            "numpy": np.random.get_state(legacy=False),
            "torch": as_bytes(torch.default_generator),
            "generators": {name: as_bytes(one) for name, one in self.generators.items()},
        }

    def set_generators(self, streams: dict[str, Any]) -> None:
        for name in self.generators.keys() & streams["generators"].keys():
            self.generators[name].set_state(as_tensor(streams["generators"][name]))

    def begin_epoch(self, loader: Any) -> None:
        self.generators, self.resumed = generators_in(loader), None
        self.streams = {"start": self.take_streams()}

    def end_epoch(self) -> None:
        self.epoch, self.steps, self.streams = self.epoch + 1, 0, {}

    def resume(self, loader: Any, restored: dict[str, Any], batches_per_step: int) -> None:
        """Makes the next batch the first of the next step. It ends with the `restored` streams."""
        start_workers(loader)
        self.generators, done = generators_in(loader), self.steps * batches_per_step
        self.set_generators(self.streams["start" if done else "save"])
        if done:
            loader = skip_first_batches(loader, max(done - 2, 0))
            if self.epoch and has_lasting_workers(loader):
                getattr(loader, "base_dataloader", loader).generator = torch.Generator()
            if hasattr(loader, "set_epoch"):
                loader.set_epoch(self.epoch)
            set_global_streams(self.streams["start"])
            self.resumed = iter(loader)
            next(self.resumed, None)
        if done > 1 and self.resumed is not None:
            set_global_streams(self.streams["draw"])
            next(self.resumed, None)
        set_global_streams(restored)
        if not done:
            self.begin_epoch(loader)

    def follow(self, iterator: Iterator[Any]) -> Iterator[Any]:
        source = iterator if self.resumed is None else self.resumed
        while True:
            streams = self.take_streams()
            try:
                batch = next(source)
            except StopIteration:
                return
            self.streams["draw"] = streams
            yield batch
