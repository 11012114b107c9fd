"""The accelerator of the device tests: PyTorch's own if it has one, and otherwise the simulator.

The GPU kit carries this file, so it imports nothing from here but the simulator.
"""

import contextlib
import functools
import os
import time

import torch

if not torch.accelerator.is_available() or torch.accelerator.current_accelerator().type == "sim":
    from . import simgpu

DEVICE = torch.accelerator.current_accelerator().type
IS_SIMULATED = DEVICE == "sim"
COUNT = torch.accelerator.device_count()


def choose_backend():
    if IS_SIMULATED:
        return simgpu.BACKEND
    sizes = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "LOCAL_WORLD_SIZE")
    ranks_on_host = max(int(os.environ.get(name, 1)) for name in sizes)
    if ranks_on_host > COUNT:  # NCCL refuses two ranks on one GPU.
        return f"cpu:gloo,{DEVICE}:gloo"
    return f"cpu:gloo,{DEVICE}:{torch.distributed.get_default_backend_for_device(DEVICE)}"


BACKEND = choose_backend()


@functools.cache
def cycles_per_second():
    """The rate of the clock that `torch.cuda._sleep` counts, once the GPU is no longer idle."""
    cycles, rates = 50_000_000, []
    for _ in range(6):
        torch.cuda.current_stream().synchronize()
        start = time.perf_counter()
        torch.cuda._sleep(cycles)
        torch.cuda.current_stream().synchronize()
        rates.append(cycles / (time.perf_counter() - start))
    return max(rates)


def keep_busy(seconds):
    """Queues that much work on the current stream. On a GPU, the first call also waits."""
    if IS_SIMULATED:
        simgpu.keep_busy(seconds)
    else:
        torch.cuda._sleep(int(seconds * cycles_per_second()))


def contexts():
    """The devices on which this process has a context."""
    if IS_SIMULATED:
        return simgpu.contexts()
    return [index for index in range(COUNT) if torch._C._cuda_hasPrimaryContext(index)]


def counts():
    """The simulator's counts of waits, copies, bytes and violations."""
    if not IS_SIMULATED:
        raise RuntimeError("only the simulator has counts")
    return simgpu.counts()


@contextlib.contextmanager
def capturing():
    """Captures a graph of one small kernel, and of what the block launches."""
    counter = torch.zeros(1, device=DEVICE)
    with simgpu.capturing() if IS_SIMULATED else torch.cuda.graph(torch.cuda.CUDAGraph()):
        counter.add_(1)
        yield


def peak_device_bytes():
    """The most that tensors took since the last reset: on a GPU, those of the current device."""
    if IS_SIMULATED:
        return simgpu.counts()["peak_device_bytes"]
    return torch.accelerator.max_memory_allocated()


def reset_peak_device_bytes():
    """Sets the peak to what tensors take now."""
    if IS_SIMULATED:
        simgpu.reset_peak()
    else:
        torch.accelerator.reset_peak_memory_stats()
