"""Tells a launcher's own process from its children, which inherit its variables."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

JOINED = "SHARDKEEP_JOINED"  # Tells a process's children that its seats are taken.
PMI_MARKS = ("PMI_RANK", "PMI_FD", "PMI_PORT", "PALS_RANKID", "ALPS_APP_PE")

# A seat is a place in a job, and is named by these variables.
Seat = tuple[str, ...]
TASK: Seat = ("PMIX_NAMESPACE", "PMIX_RANK", *PMI_MARKS, "SLURM_STEP_ID", "SLURM_PROCID")
WORKER: Seat = ("RANK", "WORLD_SIZE", "MASTER_PORT", "TORCHELASTIC_RUN_ID")


def name_of(seat: Seat, variables: Mapping[str, str] = os.environ) -> str:
    return " ".join(f"{name}={variables[name]}" for name in seat if name in variables)


def take_seats() -> None:
    seats = [name for seat in (TASK, WORKER) if (name := name_of(seat))]
    if seats and os.environ.get(JOINED) != (mark := json.dumps([os.getpid(), *seats])):
        os.environ[JOINED] = mark


def holder_of(seat: Seat) -> int | None:
    """The process that has called `take_seats` for it."""
    with contextlib.suppress(ValueError, TypeError):
        pid, *seats = json.loads(os.environ.get(JOINED, ""))
        return int(pid) if name_of(seat) in seats else None
    return None


def libraries_above(seat: Seat) -> Iterator[bytes]:
    """The memory map of each ancestor that has started with the same seat."""
    pid = os.getppid()
    with contextlib.suppress(OSError):
        while name_of(seat):
            folder = Path(f"/proc/{pid}")
            lines = os.fsdecode((folder / "environ").read_bytes()).split("\0")
            if name_of(seat, dict(line.partition("=")[::2] for line in lines)) != name_of(seat):
                return
            yield (folder / "maps").read_bytes()
            pid = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])


def is_below(seat: Seat, library: bytes) -> bool:
    if (holder := holder_of(seat)) is not None:
        return holder != os.getpid()
    return any(re.search(library, maps) for maps in libraries_above(seat))


def is_child_in(seat: Seat) -> bool:
    """Whether a program with this seat has started this process, and not only a script."""
    return is_below(seat, rb"/lib(mpi|torch)")


def is_taken(seat: Seat) -> bool:
    """Whether such a program has also started MPI, which a seat can do only once."""
    return is_below(seat, rb"/mpi4py/MPI\.")
