import hashlib
import sys
from collections.abc import Iterator
from typing import Any

from . import _core
from ._errors import MismatchError, MisuseError
from ._launch.communicator import place_in_job
from ._random import reseed

SAMPLES_AT_ONCE = 4096


def seed_of(*facts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=8).digest()) >> 1


def seed_worker(sample: int, seed: int) -> int:
    if sys.modules["torch.utils.data"].get_worker_info() is not None:
        for stream in ("random", "numpy", "torch"):
            reseed((stream, seed))
    return sample


class FirstOfBatch(int):
    """A sample that seeds the worker which unpickles it, just before that makes the batch."""

    seed: int

    def __reduce__(self) -> tuple[object, ...]:
        return seed_worker, (int(self), self.seed)


class Sampler:
    """A DataLoader's `sampler` that shuffles anew for each epoch, and survives a resize.

    Its position counts the samples of the whole job that the training loop has been given, and not
    those that workers have fetched ahead. So iterate `sampler.follow(loader)`, and put the sampler
    in the state. Its calls are local, but with neither `rank` nor a process group a sampler starts
    MPI, so all ranks must make one.

    A loader's workers are seeded for each batch by its place in the run, so a resume draws the same
    augmentations.

    All ranks get the same number of batches. The last samples of an epoch, if they are fewer than
    the ranks, come first in the next pass. `rank` and `ranks` are by default the job's; with model
    parallelism, give those of the data-parallel group.
    """

    def __init__(
        self, size: int, seed: int = 0, *, rank: int | None = None, ranks: int | None = None
    ) -> None:
        if rank is None and ranks is None:
            rank, ranks = place_in_job()
        if rank is None or ranks is None or not 0 <= rank < ranks:
            raise MisuseError(f"there is no rank {rank} of {ranks}; give both or neither")
        if size < ranks or not 0 <= seed < 2**64:
            raise MisuseError("a sampler needs a sample for each rank, and a seed of 64 bits")
        self._size, self._seed, self._rank, self._ranks = int(size), int(seed), rank, ranks
        self._given = 0  # Over all epochs and ranks.
        self._pass: range | None = None
        self._workers_batch = 0  # The size of the batches that go to workers, if any do.

    @property
    def epoch(self) -> int:
        """How many epochs are complete."""
        return (self._given + self._ranks - 1) // self._size

    def _next_pass(self) -> range:
        left = (self.epoch + 1) * self._size - self._given
        return range(self._given, self._given + left - left % self._ranks)

    def _place(self, number: int) -> dict[str, int]:
        epoch, position = divmod(number, self._size)
        return {"epoch": epoch, "position": position, "seed": self._seed, "size": self._size}

    def __len__(self) -> int:
        """This rank's samples in the pass that is under way, or else in the next."""
        return len(self._pass or self._next_pass()) // self._ranks

    def __iter__(self) -> Iterator[int]:
        if self._pass is None:
            raise MisuseError(
                "iterate `sampler.follow(loader)`, or the sampler cannot know which samples were "
                "trained on"
            )
        samples = self._samples(self._pass)
        return (
            self._seeding(samples, self._pass, self._workers_batch)
            if self._workers_batch
            else samples
        )

    def _seeding(self, samples: Iterator[int], numbers: range, batch_size: int) -> Iterator[int]:
        for count, sample in enumerate(samples):
            if count % batch_size:
                yield sample
                continue
            first = FirstOfBatch(sample)
            first.seed = seed_of(self._seed, numbers[count * self._ranks + self._rank])
            yield first

    def _start(self, loader: Any) -> Iterator[Any]:
        """It draws its workers' seed, by default from the stream that `RNG` stores."""
        if not hasattr(loader, "generator"):
            return iter(loader)
        own = loader.generator
        seed = seed_of(self._seed, self._given, self._rank)
        loader.generator = sys.modules["torch"].Generator().manual_seed(seed)
        try:
            return iter(loader)
        finally:
            loader.generator = own

    def _samples(self, numbers: range) -> Iterator[int]:
        at = numbers.start
        while at < numbers.stop:
            left = min(numbers.stop - at, self._size - at % self._size)
            count, turn = min(left, SAMPLES_AT_ONCE * self._ranks), at - numbers.start
            yield from _core.samples(
                self._place(at), count, (self._rank - turn) % self._ranks, self._ranks
            )
            at += count

    def follow(self, loader: Any) -> Iterator[Any]:
        """The loader's batches for the rest of the epoch. Each counts once it is handed out."""
        batcher = loader if loader.batch_sampler is None else loader.batch_sampler
        size = 1 if batcher is loader else getattr(batcher, "batch_size", None)
        if getattr(batcher, "sampler", None) is not self or not size:
            raise MisuseError("the loader must have this sampler, and one batch size")
        if not getattr(loader, "in_order", True):
            raise MisuseError("the loader must give its batches in order")
        numbers = self._pass = self._next_pass()
        self._workers_batch = size if getattr(loader, "num_workers", 0) else 0
        batch_size, epoch_end = size * self._ranks, (self.epoch + 1) * self._size

        def give(count: int) -> None:
            self._given = min(self._given + count, numbers.stop)
            if batcher.drop_last and numbers.stop - self._given < batch_size:
                self._given = epoch_end

        try:
            give(0)
            for batch in self._start(loader):
                give(batch_size)
                yield batch
                if self._pass is not numbers:
                    return
        finally:
            if self._pass is numbers:
                self._pass = None

    def state_dict(self) -> dict[str, Any]:
        """The position, which is the same on all ranks."""
        return {"state": self._place(self._given)}  # As C++ stores its sampler.

    def load_state_dict(self, contents: dict[str, Any]) -> None:
        """It ends a pass that is under way. A state of another `size` is a mismatch."""
        state = contents["state"]
        if state["size"] != self._size:
            raise MismatchError(
                f"the sampler was saved with {state['size']} samples, and now has {self._size}; "
                "name it in leave_out to start on new data"
            )
        self._seed, self._pass = state["seed"], None
        self._given = state["epoch"] * self._size + state["position"]
