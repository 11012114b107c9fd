"""`on_resize="keep"` with lists whose lengths differ between ranks. mpirun runs this file too."""

import sys
from pathlib import Path

import numpy as np
from support.programs import python_job
from support.saving import restore, save

import shardkeep as sk

SAVED = {"longer": (1, 2), "shorter": (2, 1), "equal": (2, 2), "first": (0, 2), "last": (2, 0)}


def test_survivors_get_their_own_lists_and_new_ranks_keep_theirs(tmp_path):
    for ranks in (2, 1, 3):
        python_job(ranks, tmp_path, script="state/test_ragged_per_rank.py")


def job(run, rank, size):
    def state(lengths, fill):
        lists = {name: [np.full(2, fill) for _ in range(n)] for name, n in lengths.items()}
        nested = {name: {"a": {"items": list(items)}} for name, items in lists.items()}
        parts = lists | {f"{name} in a dict": one for name, one in nested.items()}
        return {name: sk.PerRank(part, on_resize="keep") for name, part in parts.items()}

    own = state({name: lengths[rank % 2] for name, lengths in SAVED.items()}, rank + 1)
    if size == 2:
        save(run, own)
    for length in (0, 1, 3):
        live, kept = (state(dict.fromkeys(SAVED, length), 0) for _ in range(2))
        restore(run, live)
        assert repr(live) == repr(own if rank < 2 else kept)


if __name__ == "__main__":
    from mpi4py import MPI

    job(Path(sys.argv[1]) / "run", MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size)
