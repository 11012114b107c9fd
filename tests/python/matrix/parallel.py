"""A small model in any mix of data, tensor, pipeline and expert parallelism, on some of the ranks.

It computes the same in every layout, up to the order of its sums.
"""

import functools
import inspect
import math

import torch
import torch.distributed as dist
from mpi4py import MPI
from support.subclasses import Marked
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

AXES = ("pp", "ddp", "fsdp", "tp", "ep")
LAYERS, WIDTH, BATCH = 4, 5, 8


class Layout:
    """Making one is collective. Its name is its axes, each of which is two ranks long."""

    def __init__(self, name):
        axes = name.split("+")
        self.sizes = {axis: 2 ** axes.count(axis) for axis in AXES if axis in axes} or {"ddp": 1}
        ranks = torch.arange(math.prod(self.sizes.values()))
        self.takes_part = MPI.COMM_WORLD.rank in ranks
        self.comm = MPI.COMM_WORLD.Split(int(self.takes_part))
        shape, names = list(self.sizes.values()), tuple(self.sizes)
        self.mesh = DeviceMesh("cpu", ranks.view(shape), mesh_dim_names=names)

    def size(self, axis):
        return self.sizes.get(axis, 1)

    def place(self, axis):
        return self.mesh.get_local_rank(axis) if axis in self.sizes else 0

    def rank_of_layer(self, layer):
        """Stages take the layers in turn."""
        stages = self.size("pp")
        return self.comm.rank + (layer % stages - self.place("pp")) * (self.comm.size // stages)


layout_named = functools.cache(Layout)


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def local(tensor):
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


class Layer(nn.Module):
    """The odd ones have experts. Its buffer differs between data-parallel ranks."""

    def __init__(self, number, seed):
        super().__init__()
        torch.manual_seed(10 * seed + number)
        self.up, self.down = nn.Linear(WIDTH, 8), nn.Linear(8, WIDTH)
        self.experts = nn.Parameter(torch.randn(4, WIDTH, WIDTH) / 9) if number % 2 else None
        self.register_buffer("seen", torch.zeros(WIDTH))

    def forward(self, x):
        self.seen += x.detach().sum(0)
        x = x + self.down(self.up(x).tanh())
        return x if self.experts is None else x + (x @ whole(self.experts)).tanh().sum(0)


class Stage(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleDict({str(number): layer for number, layer in layers.items()})

    def forward(self, x):
        for layer in self.layers.values():
            x = layer(x)
        return x


def parallel_stage(layout, numbers, seed, is_marked):
    stage, mesh = Stage({number: Layer(number, seed) for number in numbers}), layout.mesh
    for layer in stage.layers.values():
        if is_marked:
            layer.up.weight = nn.Parameter(Marked(layer.up.weight.detach()))
        if "tp" in layout.sizes:
            plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
            parallelize_module(layer, mesh["tp"], plan, src_data_rank=None)
        if "ep" in layout.sizes and layer.experts is not None:
            shards = distribute_tensor(layer.experts, mesh["ep"], [Shard(0)], src_data_rank=None)
            layer.experts = nn.Parameter(shards.detach())
    if "fsdp" in layout.sizes:
        return fully_shard(stage, mesh=mesh[tuple(a for a in ("ddp", "fsdp") if a in layout.sizes)])
    if set(layout.sizes) - {"pp"} == {"ddp"}:
        group = mesh.get_group("ddp")
        ddp = nn.parallel.DistributedDataParallel
        has_new_name = "forward_sync_buffers" in inspect.signature(ddp).parameters
        option = "forward_sync_buffers" if has_new_name else "broadcast_buffers"
        return ddp(stage, process_group=group, init_sync=False, **{option: False})
    return stage


def stages_of(layout, seed, is_marked):
    """This rank's, by their first layer."""
    if "pp" not in layout.sizes:
        return {0: parallel_stage(layout, range(LAYERS), seed, is_marked)}
    own = range(layout.place("pp"), LAYERS, layout.size("pp"))
    return {number: parallel_stage(layout, [number], seed, is_marked) for number in own}


def compute_gradients(layout, stages):
    """The batch comes from the global random stream, which all ranks seed alike."""
    shares = layout.size("ddp") * layout.size("fsdp")
    share = layout.place("ddp") * layout.size("fsdp") + layout.place("fsdp")
    batch, comm, passes = torch.randn(BATCH, WIDTH).chunk(shares)[share], layout.comm, []
    for first, stage in stages.items():
        x = comm.recv(source=layout.rank_of_layer(first - 1)).requires_grad_() if first else batch
        is_last = "pp" not in layout.sizes or first == LAYERS - 1
        passes.append((first, is_last, x, y := stage(x)))
        if not is_last:
            comm.send(y.detach(), layout.rank_of_layer(first + 1))
    for first, is_last, x, y in reversed(passes):
        y.backward(
            y.detach() / len(y) if is_last else comm.recv(source=layout.rank_of_layer(first + 1))
        )
        if first:
            comm.send(x.grad, layout.rank_of_layer(first - 1))
    for stage in stages.values():
        if type(stage) is Stage and "ddp" in layout.sizes:  # DDP takes no DTensors.
            for weight in stage.parameters():
                dist.all_reduce(local(weight.grad).div_(shares), group=layout.mesh.get_group("ddp"))
