"""Saves the layouts of simulations, or restores them if the run has them, and checks all values."""

import sys

import numpy as np
import torch
from mpi4py import MPI

import shardkeep as sk

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
ATOM = np.dtype([("position", "f8", 3), ("id", "i4")])


def atoms(ids):
    made = np.zeros(len(ids), ATOM)
    made["position"], made["id"] = np.outer(ids, [1, 2, 3]), ids
    return made


def make_state(fill):
    first, ids = 12 // SIZE * RANK, np.random.default_rng(SIZE).permutation(50)[RANK::SIZE]
    nodes = np.arange(13.0)[first : first + 12 // SIZE + 1] * fill
    table = torch.nn.Parameter(torch.tensor(ids)[:, None].repeat(1, 2) * float(fill))
    optimizer = torch.optim.SGD([table], lr=0, momentum=0.5)
    if fill:
        table.grad = table.detach() + 1
        optimizer.step()
    return {
        "nodes": sk.Shard(nodes, (13,), (first,), attributes={"units": "K"}),
        "holes": sk.Shard(np.full(1, fill * 5), (9,), (2 * RANK,), has_gaps=True),
        "table": sk.Rows(table, ids, 50),
        "optimizer": optimizer,
        "by id": sk.Rows(atoms(ids * fill), ids, 50),
        "atoms": sk.Dealt(atoms(range(RANK * 2, (RANK * 9 + 2) * fill))),
    }


def main(run):
    with sk.Checkpointer(run) as ckpt:
        state, wanted = make_state(fill=0), make_state(fill=1)
        if not (restored := ckpt.restore(state)):
            ckpt.save_async(wanted, 1)
            return
    for name in ("nodes", "table", "by id"):
        assert (state[name].local == wanted[name].local).all()
    assert state["holes"].local == (5 if restored.saved_ranks > RANK else 0)
    table = state["table"].local
    assert torch.equal(state["optimizer"].state[table]["momentum_buffer"], table + 1)
    own = wanted["atoms"].value if restored.saved_ranks == SIZE else atoms(range(11))
    if restored.saved_ranks != SIZE:
        own = np.array_split(own, SIZE)[RANK]
    assert np.array_equal(state["atoms"].value, own)


main(sys.argv[1])
