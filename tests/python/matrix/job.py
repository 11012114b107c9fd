"""Stops and resumes training in the layouts of some draws, as `job.py draws FOLDER DRAWS`."""

import json
import zlib

import torch
import torch.distributed as dist
from jobs import main
from mpi4py import MPI
from parallel import compute_gradients, layout_named, local, stages_of, whole
from support.models import same
from torch.distributed.checkpoint import state_dict as dcp

import shardkeep as sk


class OwnersMomentum(torch.optim.Optimizer):
    """Of the data-parallel ranks, only one updates a weight and has its state."""

    def __init__(self, named, layout):
        super().__init__([weight for _, weight in named], {"lr": 0.02})
        self.layout = layout
        self.owners = [zlib.crc32(name.encode()) % layout.size("ddp") for name, _ in named]

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for weight, owner in zip(group["params"], self.owners, strict=True):
            update = torch.zeros_like(weight.grad)
            if owner == self.layout.place("ddp"):
                momentum = self.state[weight].setdefault("momentum", update.clone())
                update.copy_(momentum.lerp_(weight.grad, 0.3))
            if self.layout.size("ddp") > 1:
                dist.all_reduce(local(update), group=self.layout.mesh.get_group("ddp"))
            weight.sub_(update, alpha=group["lr"])


def bare(stage):
    return getattr(stage, "module", stage)


def optimizers_for(stage, kind, layout):
    named = list(bare(stage).named_parameters())
    matrices, rest = ([p for _, p in named if (p.ndim > 1) == is_wide] for is_wide in (True, False))
    if kind == "owner":
        return [OwnersMomentum(named, layout)]
    if kind == "two":
        return [torch.optim.SGD(matrices, 0.02, momentum=0.9), torch.optim.Adagrad(rest, 0.01)]
    if kind == "SGD":
        return [torch.optim.SGD(matrices + rest, 0.02, momentum=0.9)]
    return [torch.optim.AdamW([{"params": matrices}, {"params": rest, "weight_decay": 0}], 0.01)]


class AllStages:
    def __init__(self, stages):
        self.stages = stages

    def state_dict(self):
        return {key: one for stage in self.stages for key, one in stage.state_dict().items()}

    def load_state_dict(self, contents):
        assert contents.keys() == self.state_dict().keys()
        for stage in self.stages:
            stage.load_state_dict(contents, strict=False)


class AllOptimizers:
    """By their parameters' names, through the functions of DCP."""

    def __init__(self, pairs):
        self.pairs = pairs
        self.options = dcp.StateDictOptions(flatten_optimizer_state_dict=True)

    def state_dict(self):
        parts = (dcp.get_optimizer_state_dict(*pair, options=self.options) for pair in self.pairs)
        return {key: one for part in parts for key, one in part.items()}

    def load_state_dict(self, contents):
        assert contents.keys() == self.state_dict().keys()
        for pair in self.pairs:
            dcp.set_optimizer_state_dict(*pair, contents, options=self.options)


def one_or_all(items):
    return items[0] if len(items) == 1 else items


class Training:
    def __init__(self, layout, draw, seed, is_marked):
        self.layout, self.stages = layout, stages_of(layout, seed, is_marked)
        stages = list(self.stages.values())
        pairs = [(s, one) for s in stages for one in optimizers_for(s, draw["optimizer"], layout)]
        self.optimizers = [one for _, one in pairs]
        self.schedulers = [torch.optim.lr_scheduler.StepLR(one, 3, 0.5) for one in self.optimizers]
        self.state = {
            "model": one_or_all(stages),
            "optimizer": one_or_all(self.optimizers),
            "scheduler": one_or_all(self.schedulers),
            "rng": sk.RNG(),
        }
        if draw["wrappers"]:
            self.state["model"] = AllStages(list(map(bare, stages)))
        if draw["wrappers"] == 2:
            self.state["optimizer"] = AllOptimizers(pairs)
            self.state["scheduler"] = self.schedulers[0]
        torch.manual_seed(seed)

    def train(self, steps):
        for _ in range(steps):
            compute_gradients(self.layout, self.stages)
            for optimizer, scheduler in zip(self.optimizers, self.schedulers, strict=True):
                optimizer.step()
                optimizer.zero_grad()
                scheduler.step()

    def resume(self, ckpt):
        step = ckpt.restore(self.state).step
        for scheduler in self.schedulers if self.state["scheduler"] is self.schedulers[0] else ():
            scheduler.last_epoch = self.schedulers[0].last_epoch
        return step

    def result(self):
        """The weights of the whole model, and this rank's buffers."""
        weights, buffers = {}, {}
        for stage in map(bare, self.stages.values()):
            weights |= {name: whole(one.detach()) + 0 for name, one in stage.named_parameters()}
            buffers |= dict(stage.named_buffers())
        return {
            k: one for part in self.layout.comm.allgather(weights) for k, one in part.items()
        }, buffers


def try_draw(run, draw):
    """The first job saves, and goes on unbroken. The others each resume, train and save."""
    layouts = [layout_named(name) for name in draw["layouts"]]
    unbroken = None
    for number, (layout, is_marked) in enumerate(zip(layouts, draw["marked"], strict=True)):
        if layout.takes_part:
            job = Training(layout, draw, number, is_marked)
            with sk.Checkpointer(run, comm=layout.comm, log_level="warning") as ckpt:
                step = job.resume(ckpt) if number else 0
                job.train(2)
                ckpt.save(job.state, step + 2)
            job.train(2 * (len(layouts) - 1 - number))
            weights, buffers = job.result()
            if not number:
                unbroken, own_buffers = weights, buffers
            elif all(one is layout for one in layouts):
                assert same([weights, buffers], [unbroken, own_buffers]), draw
            else:
                torch.testing.assert_close(weights, unbroken, rtol=1e-9, atol=1e-10)
        unbroken = MPI.COMM_WORLD.bcast(unbroken)


def draws(folder, file):
    torch.set_default_dtype(torch.float64)
    for number, draw in enumerate(json.loads((folder / file).read_text())):
        try:
            try_draw(folder / str(number), draw)
        except Exception as error:
            error.add_note(f"in the draw {draw}")
            raise


if __name__ == "__main__":
    main(globals())
