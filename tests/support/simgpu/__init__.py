"""Importing this gives PyTorch four accelerators of the type "sim", which run on the CPU.

They keep those rules of CUDA that a checkpointer can break:

- Streams run behind the host. Only copies to and from pinned or registered memory are asynchronous.
- A device address faults on the host, and a freed block is reused at once on its stream.
- Each thread has its own current device, and making a device current creates a context on it.
- Registered memory must stay mapped, and stay registered while a copy uses it. A copy must not
  cross the end of a registered range.
- During a graph capture, no thread may wait for a device, query it, or pin memory.

There is no replay of graphs, no NCCL and no autocast. A time from here is a model, and never a
measurement of a GPU. This module is also `torch.sim`.
"""

import contextlib
import ctypes
import sys

import torch

from .collectives import register_collectives
from .library import find_library

BACKEND = "cpu:gloo,sim:gloo"
DEVICES = 4
COUNTS = (
    "host_waits",
    "copies_to_host",
    "copies_to_device",
    "bytes_to_host",
    "bytes_to_device",
    "events",
    "pinned_bytes",
    "device_bytes",
    "peak_device_bytes",
    "contexts",
    "registered_bytes",
    "registrations",
    "violations",
)

LIBRARY = find_library()
lib = ctypes.CDLL(str(LIBRARY))
lib.sim_count.restype = ctypes.c_int64
lib.sim_is_capturing.restype = ctypes.c_bool
lib.sim_backing.restype = ctypes.c_void_p
lib.sim_generator.restype = ctypes.POINTER(ctypes.c_uint64 * 2)
lib.cuMemHostRegister_v2.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint
lib.cuMemHostUnregister.argtypes = (ctypes.c_void_p,)


def counts():
    """See `Count` in simgpu.hpp."""
    return {name: lib.sim_count(number) for number, name in enumerate(COUNTS)}


def reset_peak():
    lib.sim_reset_peak()


def contexts():
    """The devices on which this process would have a context."""
    return [index for index in range(DEVICES) if counts()["contexts"] >> index & 1]


def keep_busy(seconds):
    """Queues that much work on the current stream."""
    lib.sim_keep_busy(ctypes.c_double(seconds))


def time_only(bytes_per_second):
    """From now on work takes the time that it would beside such a link. 0 ends that.

    Copies of over 64 bytes to or from the host then move nothing, and kernels that touch over 4 KiB
    compute nothing. See timing.hpp.
    """
    lib.sim_set_link(ctypes.c_double(bytes_per_second))


def host_register(address, size):
    """Stands for `cudaHostRegister`, which makes a context first."""
    lib.sim_make_context()
    if error := lib.cuMemHostRegister_v2(address, size, 0):
        raise RuntimeError(f"registering host memory failed with error {error}")


def host_unregister(address):
    lib.sim_make_context()
    if error := lib.cuMemHostUnregister(address):
        raise RuntimeError(f"unregistering host memory failed with error {error}")


def refuse_registration(on):
    lib.sim_refuse_registration(ctypes.c_bool(on))


@contextlib.contextmanager
def capturing():
    """Applies the rules of a graph capture on the current stream. Kernels still run."""
    # The library would throw through ctypes, which ends the process, where this raises.
    synchronize()
    lib.sim_set_capturing(ctypes.c_bool(True))
    try:
        yield
    finally:
        lib.sim_set_capturing(ctypes.c_bool(False))


def fail_device():
    """For the rest of the process, new work never runs, and waits and queries raise."""
    lib.sim_fail_device()


# The rest is what PyTorch expects of a device's module, such as torch.cuda.
Stream, Event = torch.Stream, torch.Event
current_device = torch.accelerator.current_device_index
set_device = torch.accelerator.set_device_index
current_stream = torch.accelerator.current_stream
synchronize = torch.accelerator.synchronize


def is_available():
    return True


def is_initialized():
    return True


def device_count():
    return DEVICES


def _lazy_init():
    pass


def _is_in_bad_fork():
    return False


def is_current_stream_capturing():
    return lib.sim_is_capturing()


def get_amp_supported_dtype():
    return [torch.float16, torch.bfloat16]


def stream(one):
    return one


def device(one):
    return torch.accelerator.device_index(index_of(one))


def index_of(device):
    index = device if isinstance(device, int) else torch.device(device).index
    return current_device() if index is None else index


def generator_bytes(device):
    return torch.frombuffer(lib.sim_generator(index_of(device)).contents, dtype=torch.uint8)


def get_rng_state(device="sim"):
    return generator_bytes(device).clone()


def set_rng_state(state, device="sim"):
    generator_bytes(device).copy_(state)


def get_rng_state_all():
    return [get_rng_state(index) for index in range(DEVICES)]


def manual_seed_all(seed):
    for index in range(DEVICES):
        lib.sim_generator(index).contents[:] = seed % 2**64, 0


torch.utils.rename_privateuse1_backend("sim")
torch._register_device_module("sim", sys.modules[__name__])
torch.utils.generate_methods_for_privateuse1_backend()
COLLECTIVES = register_collectives(lib)
