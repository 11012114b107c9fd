"""Collectives on simulated devices, which gloo runs on the memory behind the tensors."""

import ctypes
import warnings

import torch
from torch.utils._pytree import tree_map_only

NAMES = (
    "allreduce_",
    "broadcast_",
    "allgather_",
    "_allgather_base_",
    "_reduce_scatter_base_",
    "scatter_",
    "gather_",
    "allgather_into_tensor_coalesced_",
    "reduce_scatter_tensor_coalesced_",
)


def register_collectives(lib):
    """They stay registered while the result lives."""

    def on_host(tensor):
        lib.sim_drain(tensor.device.index)
        storage = tensor.untyped_storage()
        address = lib.sim_backing(ctypes.c_void_p(storage.data_ptr())) or 0
        cpu = torch.device("cpu")
        alias = torch._C._construct_storage_from_data_pointer(address, cpu, len(storage))
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        return torch.empty(0, dtype=tensor.dtype).set_(alias, *layout)

    def through_gloo(op):
        def run(*arguments):
            result = op(*tree_map_only(torch.Tensor, on_host, arguments))
            work = result[-1] if isinstance(result, tuple) else result
            torch.distributed.Work.unbox(work).wait()
            return (arguments[0], work) if isinstance(result, tuple) else work

        return run

    library = torch.library.Library("c10d", "IMPL")
    with warnings.catch_warnings(action="ignore"):
        for name in NAMES:
            library.impl(name, through_gloo(getattr(torch.ops.c10d, name).default), "PrivateUse1")
    return library
