"""Stages, subclasses and replicas under mpirun, as `model_jobs.py JOB FOLDER`.

Each job checks itself. The first runs on two ranks, and the second on three.
"""

import itertools
import random

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from jobs import RANK, SIZE, main
from mpi4py import MPI
from support.models import same
from support.programs import ROOT
from support.saving import Around, Holder, restore, save
from support.subclasses import Blocks, Marked
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard

import shardkeep as sk
from shardkeep.dcp import Reader, Writer

WORLD = MPI.COMM_WORLD


def stages_get_their_own(folder):
    def own(fill):
        layer = {"mean": torch.full([2], fill), "count": fill}
        return {f"z/{RANK}": torch.full([3], fill), f"layers.{RANK}": layer}

    save(folder / "stages", {"it": Holder(own(RANK + 1))})
    for live in (own(0), {}):
        restore(folder / "stages", {"it": (ours := Holder(live))})
        assert same(ours.contents, own(RANK + 1))
    everywhere = {"sum": torch.ones(2)}
    save(folder / "lazy", {"it": Holder(everywhere)})
    restore(folder / "lazy", {"it": (ours := Holder({} if RANK else {"sum": torch.zeros(2)}))})
    assert same(ours.contents, everywhere)
    save(folder / "one", {"it": Holder({"state": {0: everywhere} if RANK else {}})})
    restore(folder / "one", {"it": (ours := Holder({"state": {}}))})
    assert same(ours.contents, {"state": {0: everywhere} if RANK else {}})


class Gathering(Holder):
    def state_dict(self):
        WORLD.Barrier()
        return self.contents


def shards_keep_their_own_counts(folder):
    def job():
        model = fully_shard(nn.Linear(2, 4, bias=False), mesh=init_device_mesh("cpu", (SIZE,)))
        return {"model": model, "optimizer": Owners(model.parameters())}

    def own(state):
        return state["optimizer"].state[state["model"].weight]

    with sk.Checkpointer(folder / "counts") as ckpt:
        own(state := job()).update(count=1, sum=torch.ones(2, 2) if RANK else None)
        for step in (1, 2):
            saved = dict(own(state))
            ckpt.save(state, step)
            ckpt.restore(state := job())
            assert same(own(state), saved)
            own(state)["count"] += RANK


def ranks_keep_their_own_structure(folder):
    def own(fill):
        return {"error": torch.full([2], fill) if RANK else None, "sum": torch.full([2], fill)}

    for hold, live in ((Holder, {"error": None}), (Holder, own(0)), (dict, own(0))):
        save(folder / "ragged", {"it": hold(own(7))})
        restore(folder / "ragged", {"it": (ours := hold(live))})
        assert same(getattr(ours, "contents", ours), own(7))
    for saved in ({} if RANK else own(7), {"in": {f"key{RANK}": torch.ones(1)}}, {f"key{RANK}": 1}):
        for live in ({}, {"in": None} if "in" in saved else {}):
            save(folder / "parts", {"it": Gathering(saved)})
            restore(folder / "parts", {"it": (ours := Gathering(live))})
            assert same(ours.contents, saved)
    save(folder / "parts", {"it": Gathering({} if RANK else own(7))})
    restore(folder / "parts", {"it": (ours := Gathering({} if RANK else own(0)))})
    assert same(ours.contents, {} if RANK else own(7))
    save(folder / "values", {"it": Holder({"best": 3})})
    restore(folder / "values", {"it": (ours := Holder({} if RANK else {"best": 0}))})
    assert ours.contents == {"best": 3}
    with pytest.raises(sk.MisuseError, match="length/all: rank 0 has 0 and rank 1 has 1"):
        save(folder / "ragged", {"it": {"all": [torch.ones(1)] * RANK}})


def local_steps(folder):
    def job():
        weight = torch.zeros(2, requires_grad=True)
        weight.grad = torch.ones(2)
        return {"model": {"w": weight}, "optimizer": torch.optim.Adam([weight])}

    with sk.Checkpointer(folder / "local steps") as ckpt:
        ckpt.save(first := job(), 0)
        for _ in range(RANK + 1):
            first["optimizer"].step()
        ckpt.save(first, 1)
        ckpt.restore(second := job())
    assert same(*([one["model"], one["optimizer"].state_dict()] for one in (first, second)))


def pipeline(layers, is_backwards):
    """Each layer is a stage with a rate and a schedule of its own, and all have one buffer."""
    stages = [nn.ModuleDict({f"layer{number}": nn.Linear(1, 1)}) for number in layers]
    optimizers, schedulers = [], []
    for number, stage in zip(layers, stages, strict=True):
        stage.register_buffer("table", torch.full([1], 0 if is_backwards else 5))
        optimizers.append(torch.optim.SGD(stage.parameters(), 0.1))
        gamma = 0 if is_backwards else 1 + number // 2
        schedulers.append(torch.optim.lr_scheduler.StepLR(optimizers[-1], 1, gamma))
    return {
        "scheduler": schedulers[:: -1 if is_backwards else 1],
        "model": stages,
        "optimizer": optimizers,
    }


def schedulers_follow_their_stages(folder):
    save(folder / "pipeline", pipeline([RANK, RANK + 2], False))
    for layers in ([[0, 1, 2], [3]][RANK], [[0, 1, 2, 3], []][RANK]):
        restore(folder / "pipeline", state := pipeline(layers, True))
        assert [one.gamma for one in state["scheduler"][::-1]] == [1 + one // 2 for one in layers]
        assert [one.table.item() for one in state["model"]] == [5] * len(layers)
        assert len(state["optimizer"]) == len(layers)
    mixed = {name: items[0] if RANK else items for name, items in pipeline([RANK], False).items()}
    save(folder / "mixed", mixed)
    assert not restore(folder / "mixed", mixed).unexpected


def subclass_in_optimizer(folder):
    def job():
        return {"model": (model := blocks(0)), "optimizer": torch.optim.SGD(model.parameters())}

    first, second = job(), job()
    first["optimizer"].state[first["model"].weight]["sum"] = blocks(3).weight.detach()
    save(folder / "low bit", first)
    restore(folder / "low bit", second)
    (state,) = second["optimizer"].state.values()
    assert same(vars(state["sum"]._local_tensor), vars(blocks(3).weight._local_tensor))


def blocks(seed, is_sharded=True):
    torch.manual_seed(seed)
    model = nn.Linear(4, 12, bias=False)
    weight = Blocks.of(model.weight.detach())
    if is_sharded:
        mesh = init_device_mesh("cpu", (SIZE,))
        weight = DTensor.from_local(weight.chunk(SIZE)[RANK], mesh, [Shard(0)])
    model.weight = nn.Parameter(weight, requires_grad=False)
    return model


def require_blocks(model, seed):
    assert same(*(vars(one.weight._local_tensor) for one in (model, blocks(seed))))


def blocks_resize(folder):
    restore(folder / "blocks", {"model": (ours := blocks(1))})
    require_blocks(ours, 0)
    restore(folder / "blocks", {"model": (held := Holder({})), "like": ours}, strict=False)
    assert same(vars(held.contents["weight"]._local_tensor), vars(ours.weight._local_tensor))
    values = blocks(0, False).weight.dequantize()
    assert same(sk.load(folder / "blocks")["model"]["weight"].dequantize(), values)
    plain = fully_shard(nn.Linear(4, 12, bias=False), mesh=ours.weight.device_mesh)
    restore(folder / "blocks", {"model": plain})
    assert same(plain.weight.full_tensor(), values)
    torch.manual_seed(5)
    save(folder / "plain", {"model": nn.Linear(4, 12, bias=False)})
    restore(folder / "plain", {"model": ours})
    require_blocks(ours, 5)


def subclasses(seed):
    """With seed 0, what tests/fixtures/subclasses-in-parts has."""
    mesh, state = init_device_mesh("cpu", (SIZE,)), {}
    for kind, is_sharded in itertools.product((Marked, Blocks.of), (False, True)):
        for hold in (
            lambda model: model,
            nn.Module.state_dict,
            lambda model: Holder([model.weight]),
        ):
            weight = kind(torch.arange(16.0).view(4, 4) ** (2 + seed))
            if is_sharded:
                weight = DTensor.from_local(weight.chunk(SIZE)[RANK], mesh, [Shard(0)])
            model = nn.Module()
            model.weight = nn.Parameter(weight, requires_grad=False)
            state[str(len(state))] = hold(model)
    return state


def subclasses_in_parts_resume():
    def inner(value):
        (weight,) = (
            value.contents
            if isinstance(value, Holder)
            else getattr(value, "_parameters", value).values()
        )
        weight = getattr(weight, "_local_tensor", weight)
        return [getattr(weight, name) for name in weight.__tensor_flatten__()[0]]

    restore(ROOT / "tests/fixtures/subclasses-in-parts", {"all": (ours := subclasses(1))})
    assert same(*([inner(one) for one in state.values()] for state in (ours, subclasses(0))))


class Owners(torch.optim.Optimizer):
    """Its owner keeps the sum of each weight's gradients."""

    def __init__(self, weights):
        super().__init__(weights, {})

    def step(self):
        for number, weight in enumerate(self.param_groups[0]["params"]):
            if number % SIZE == RANK:
                self.state[weight].setdefault("sum", torch.zeros(6, 2)).data += 1
                self.state[weight]["count"] = self.state[weight].get("count", 0) + 1


def owners(is_sharded, wrap):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(2, 6, bias=False) for _ in range(3)))
    if is_sharded:
        fully_shard(model, mesh=init_device_mesh("cpu", (SIZE,)))
    return {"model": model, "optimizer": wrap(Owners(model.parameters()))}


def owners_go_on(folder, steps):
    for is_sharded, wrap in ((False, Around), (False, lambda one: one), (True, lambda one: one)):
        state = owners(is_sharded, wrap)
        with sk.Checkpointer(folder / f"owners-{is_sharded}-{wrap is Around}") as ckpt:
            ckpt.restore(state)
            getattr(state["optimizer"], "contents", state["optimizer"]).step()
            ckpt.save(state, steps)
            ckpt.restore(state := owners(is_sharded, wrap))
        optimizer = getattr(state["optimizer"], "contents", state["optimizer"])
        for number, weight in enumerate(state["model"].parameters()):
            own = {"sum": torch.full((6, 2), float(steps)), "count": steps}
            assert same(optimizer.state[weight], own if number % SIZE == RANK else {})


def replicas(fill):
    return {
        "model": {"experts.0": torch.full([3], fill), "norm.running_mean": torch.full([2], fill)}
    }


def seed_all():
    random.seed(RANK)
    np.random.seed(7)
    torch.manual_seed(RANK % 2)


def same_size(folder):
    stages_get_their_own(folder)
    ranks_keep_their_own_structure(folder)
    shards_keep_their_own_counts(folder)
    local_steps(folder)
    schedulers_follow_their_stages(folder)
    subclass_in_optimizer(folder)
    subclasses_in_parts_resume()
    save(folder / "blocks", {"model": blocks(0)})
    blocks_resize(folder)
    owners_go_on(folder, 1)

    planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
    for fill in (0, RANK + 1):
        dcp.save(replicas(fill), storage_writer=Writer(folder / "dcp"), planner=planner)
    dcp.load(ours := replicas(0), storage_reader=Reader(folder / "dcp"))
    assert same(ours, replicas(RANK + 1))

    seed_all()
    np.random.rand(), torch.rand(1)
    save(folder / "streams", {"rng": sk.RNG()})


def other_size(folder):
    blocks_resize(folder)
    owners_go_on(folder, 2)

    with pytest.raises(dcp.CheckpointException, match=r"lowest_rank[^/]*model/experts.0"):
        dcp.load(ours := replicas(0), storage_reader=Reader(folder / "dcp"))
    dcp.load(ours, storage_reader=Reader(folder / "dcp", lowest_rank=True))
    assert same(ours, replicas(1))
    with pytest.warns(UserWarning, match="lowest rank's: model/experts.0$"):
        assert same(sk.load(folder / "dcp"), replicas(1))

    seed_all()
    restore(folder / "streams", {"rng": sk.RNG()})
    own, shared, by_turns = zip(
        *WORLD.allgather([random.random(), np.random.rand(), torch.rand(1).item()]), strict=True
    )
    assert (len(set(own)), len(set(shared))) == (3, 1)
    assert by_turns[0] == by_turns[2] != by_turns[1]


if __name__ == "__main__":
    main(globals())
