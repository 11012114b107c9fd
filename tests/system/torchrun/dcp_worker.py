"""DCP on several ranks, as `dcp_worker.py JOB FOLDER`."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from support.models import same
from support.subclasses import Blocks, Marked
from torch import nn
from torch.distributed import checkpoint as dcp
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard

import shardkeep as sk
from shardkeep.dcp import Reader, Writer


class App:
    """As in DCP's tutorial. One layer has fewer rows than there are ranks."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        self.model = nn.Sequential(nn.Linear(5, 7), nn.Linear(7, 1), nn.Linear(1, 64))
        fully_shard(self.model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 0.01 * seed)

    def train(self):
        self.model(torch.ones(5)).square().sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def state_dict(self):
        return dict(
            zip(("model", "optim"), get_state_dict(self.model, self.optimizer), strict=True)
        )

    def load_state_dict(self, state):
        given = {"model_state_dict": state["model"], "optim_state_dict": state["optim"]}
        set_state_dict(self.model, self.optimizer, **given)


class OnlyBiases(dcp.DefaultLoadPlanner):
    """It changes every rank's plan on the coordinator."""

    def create_global_plan(self, plans):
        for plan in plans:
            plan.items[:] = [item for item in plan.items[:] if item.dest_index.fqn.endswith("bias")]
        return plans


def whole(value):
    if isinstance(value, dict):
        return {key: whole(item) for key, item in value.items()}
    return value.full_tensor().clone() if isinstance(value, DTensor) else value


TABLE = torch.arange(96.0).view(12, 8)


def table(axis, sign):
    """Each rank has two shards, and the first has three."""
    ranks = [*range(dist.get_world_size())] * 2 + [0]
    spec = ChunkShardingSpec(axis, [f"rank:{rank}/cpu" for rank in ranks])
    made = sharded_tensor.zeros(spec, *TABLE.shape)
    for one in made.local_shards():
        start, size = one.metadata.shard_offsets[axis], one.metadata.shard_sizes[axis]
        one.tensor.copy_(sign * TABLE.narrow(axis, start, size))
    return made


def shards_of(sharded):
    return [one.tensor for one in sharded.local_shards()]


def subclasses(sign):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    rows = Marked(sign * TABLE.chunk(mesh.size())[dist.get_rank()])
    return {"rows": DTensor.from_local(rows, mesh, [Shard(0)]), "codes": Blocks.of(sign * TABLE)}


def save_unusual(folder):
    dcp.save({"table": table(0, 1), **subclasses(1)}, storage_writer=Writer(folder / "unusual"))
    with sk.Checkpointer(folder / "table") as ckpt:
        ckpt.save({"table": table(0, 1)}, 1)


def load_unusual(folder):
    state, wanted = {"table": table(1, -1), **subclasses(-1)}, subclasses(1)
    dcp.load(state, storage_reader=Reader(folder / "unusual", trust=True))
    assert same(shards_of(state["table"]), shards_of(table(1, 1)))
    assert same(state["rows"].to_local().plain, wanted["rows"].to_local().plain)
    assert same(state["codes"].codes, wanted["codes"].codes)
    sk.Reader(folder / "table").restore(state := {"table": table(1, -1)})
    assert same(shards_of(state["table"]), shards_of(table(1, 1)))


def save(folder):
    save_unusual(folder)
    app, planner = App(1), dcp.DefaultSavePlanner(enable_plan_caching=True)
    for step in (1, 2):
        app.train()
        dcp.save({"app": app}, storage_writer=Writer(folder / "run", step=step), planner=planner)
        dcp.save({"app": app}, checkpoint_id=folder / f"dcp-{step}")
    app.train()
    dcp.save({"app": app}, checkpoint_id=folder / "dcp-3")
    group = dist.new_group()
    pending = dcp.async_save(
        {"app": app}, storage_writer=Writer(folder / "run"), process_group=group
    )
    app.train()
    pending.result()


def load(folder):
    load_unusual(folder)
    for step in (1, 2, 3):
        ours, theirs = App(2), App(3)
        dcp.load({"app": ours}, storage_reader=Reader(f"{folder}/run@step={step}"))
        dcp.load({"app": theirs}, checkpoint_id=folder / f"dcp-{step}")
        assert same(whole(ours.state_dict()), whole(theirs.state_dict()))
    ours = App(5)
    dcp.load({"app": ours}, storage_reader=Reader(folder / "run"), planner=OnlyBiases())
    wanted, got = whole(theirs.state_dict())["model"], whole(ours.state_dict())["model"]
    assert {name for name in got if same(got[name], wanted[name])} == {
        f"{i}.bias" for i in range(3)
    }
    exported = App(4)
    dcp.load({"app": exported}, checkpoint_id=folder / "exported")
    assert same(whole(exported.state_dict()), whole(theirs.state_dict()))


def in_flight(folder):
    mesh, rank = init_device_mesh("cpu", (dist.get_world_size(),)), dist.get_rank()

    def state(number):
        return {"model": {"w": DTensor.from_local(torch.full((2,), number), mesh, [Shard(0)])}}

    def stored(run):
        versions = (sk.load(f"{run}@{one.version}") for one in sk.Run(run).list())
        return [one["model"]["w"].unique().tolist() for one in versions]

    # They share the process group, the planner and the Writer.
    shared = {"storage_writer": Writer(folder / "async"), "planner": dcp.DefaultSavePlanner()}
    saves = [dcp.async_save(state(number), **shared) for number in range(4)]
    dcp.save(state(4), **shared)
    assert all(save.result() for save in saves)
    assert stored(folder / "async") == [[0], [1], [2], [3], [4]]

    planned = threading.Barrier(2)

    class Crossing(dcp.DefaultSavePlanner):
        """Each save comes to write first on one of the ranks."""

        def finish_plan(self, plan):
            planned.wait()
            if self.state_dict["model.w"].to_local()[0] != rank:
                threading.Event().wait(0.3)
            return super().finish_plan(plan)

    writer, groups = Writer(folder / "threads"), [dist.new_group() for _ in range(2)]
    with ThreadPoolExecutor(2) as threads:
        saves = [
            threads.submit(
                dcp.save, state(n), storage_writer=writer, planner=Crossing(), process_group=group
            )
            for n, group in enumerate(groups)
        ]
    assert all(save.result() for save in saves)
    assert sorted(stored(folder / "threads")) == [[0], [1]]
    one_never_writes(folder)


def one_never_writes(folder):
    """It ends the job."""

    class Failing(dcp.DefaultSavePlanner):
        def finish_plan(self, plan):
            assert dist.get_rank() == 0
            return plan

    writer = Writer(folder / "run", timeout_seconds=2)
    dcp.save({"w": torch.ones(2)}, storage_writer=writer, planner=Failing())


def misuse(folder):
    """No rank is left waiting."""

    class Failing(dcp.DefaultSavePlanner):
        def resolve_data(self, item):
            if dist.get_rank() == 1:
                raise ValueError("only here")
            return super().resolve_data(item)

    Reader(folder / "run")  # All ranks connect.
    state = {"w": torch.ones(2)}
    if dist.get_rank() == 0:
        dcp.save(state, storage_writer=Writer(folder / "alone"), no_dist=True)
        alone = {"w": torch.zeros(2)}
        dcp.load(alone, storage_reader=Reader(folder / "alone"), no_dist=True)
        assert same(alone, state)
    dist.barrier()
    with pytest.raises(dcp.CheckpointException, match="only here"):
        dcp.save({"app": App(1)}, storage_writer=Writer(folder / "run"), planner=Failing())
    assert sk.Run(folder / "run").list() == []
    dcp.save(state, storage_writer=Writer(folder / "run"))  # Two ranks have nothing to write.
    with pytest.raises(sk.MisuseError, match="use_collectives"):
        dcp.save(state, storage_writer=Writer(folder / "run"), use_collectives=False)
    group = dist.new_group([0, 1])
    if dist.get_rank() < 2:
        with pytest.raises(dcp.CheckpointException, match="plans for 2 of 3 ranks"):
            dcp.save(state, storage_writer=Writer(folder / "run"), process_group=group)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    globals()[sys.argv[1]](Path(sys.argv[2]))
    dist.barrier()
    dist.destroy_process_group()
