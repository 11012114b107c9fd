"""DCP on several ranks, as `dcp_worker.py JOB FOLDER`."""

import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from support.models import same
from torch import nn
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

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


def save(folder):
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
