"""Every use of a private name of PyTorch. A new release of PyTorch may break these first."""

import functools
import sys
import traceback
import types
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

from .imported import is_of
from .types import Device, DTensor, Module, Optimizer, Scheduler, Storage, Tensor

EXTRA_STATE = "_extra_state"  # Ends the key of what `get_extra_state` gives.
COMPILED = ("torch._dynamo.eval_frame", "OptimizedModule", "_orig_mod")
# What wrappers put into the names of weights.
WRAPPER_NAMES = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
# Their hooks for loading take the names and shapes that `state_dict` gives.
PLAIN_LOADERS = ("torch.nn.modules.", "torch.distributed.", "torch._dynamo.")
WORKERS = "torch.utils.data._utils.worker"
ORIGINALS: dict[str, Any] = {}


def own_part(wrapper: Module, inner: Module) -> "Module | None":
    """A module that shares the state which `wrapper` has beside `inner`, if it has any."""
    base = sys.modules["torch"].nn.Module
    methods = {
        name: staticmethod(getattr(wrapper, name))
        for name in ("get_extra_state", "set_extra_state")
        if getattr(type(wrapper), name) is not getattr(base, name)
    }
    if not (methods or wrapper._parameters or wrapper._buffers or len(wrapper._modules) > 1):
        return None
    part = type("OwnPart", (base,), {**methods, "_version": None})()
    taken = set(map(id, (*inner.parameters(), *inner.buffers(), *inner.modules())))
    for table in ("_parameters", "_buffers", "_modules"):
        items = getattr(wrapper, table).items()
        getattr(part, table).update({name: one for name, one in items if id(one) not in taken})
    part._non_persistent_buffers_set = wrapper._non_persistent_buffers_set
    return part


def local_tensor(tensor: DTensor) -> Tensor:
    """Unlike `to_local`, it makes no new tensor."""
    return tensor._local_tensor


def shares_spec(one: DTensor, other: DTensor) -> bool:
    return one._spec is other._spec


def is_sharded_tensor(value: object) -> bool:
    """What FSDP1 gives as a sharded `state_dict`."""
    return is_of(value, "torch.distributed._shard.sharded_tensor", "ShardedTensor")


def is_flattened(parameter: Tensor) -> bool:
    """Whether it is a rank's part of a flat buffer of FSDP1."""
    return bool(getattr(parameter, "_fsdp_flattened", False))


def uncoalesced_parts(tensor: Tensor) -> dict[str, Tensor]:
    return {"indices": tensor._indices(), "values": tensor._values()}


def make_quantised(parts: list[object]) -> Tensor:
    torch = sys.modules["torch"]
    if len(parts) == 3:
        return torch._make_per_tensor_quantized_tensor(*parts)
    return torch._make_per_channel_quantized_tensor(*parts)


def revision(tensor: Tensor) -> int:
    return int(tensor._version)


def storage_at(address: int, device: Device, size: int) -> Storage:
    """It does not own its memory."""
    return sys.modules["torch"]._C._construct_storage_from_data_pointer(address, device, size)


class MemoryLock:
    """While it lives it owns a storage's memory. The storage borrows that, so cannot be resized."""

    @staticmethod
    def is_possible(storage: Storage) -> bool:
        return hasattr(storage, "_swap_data_ptr_")

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.owner = storage_at(storage.data_ptr(), storage.device, storage.nbytes())
        storage._swap_data_ptr_(self.owner)

    def __del__(self) -> None:
        if self.storage.data_ptr() == self.owner.data_ptr():
            self.storage._swap_data_ptr_(self.owner)


def metadata_of(contents: Mapping[str, object]) -> dict[str, dict[str, Any]]:
    """What a module's `state_dict` says of each of its parts."""
    return getattr(contents, "_metadata", {})


def set_metadata(contents: Any, metadata: dict[str, dict[str, Any]]) -> None:
    contents._metadata = metadata


def loads_in_its_own_way(module: Module) -> bool:
    functions = [
        module._load_from_state_dict,
        module.load_state_dict,
        *module._load_state_dict_pre_hooks.values(),
        *module._load_state_dict_post_hooks.values(),
    ]
    return not all(map(is_pytorch_s_loader, functions))


def is_pytorch_s_loader(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith((*PLAIN_LOADERS, "torch.optim."))


def loading_steps(module: Module) -> list[Callable[..., object]]:
    """What a load calls for a module's own tensors. It is empty if all of that is PyTorch's."""
    hooks = [
        types.MethodType(one.hook, module)
        if getattr(one, "with_module", False)
        else getattr(one, "hook", one)
        for one in module._load_state_dict_pre_hooks.values()
        if not is_pytorch_s_loader(one)
    ]
    own = module._load_from_state_dict
    return [*hooks, own] if hooks or not is_pytorch_s_loader(own) else []


def has_usual_state_dict(module: Module) -> bool:
    functions = (
        one
        for part in module.modules()
        for one in (part.state_dict, part._save_to_state_dict, *part._state_dict_hooks.values())
    )
    return all(map(is_pytorch_s_loader, functions))


def hooks_after_loading(module: Module) -> list[Callable[..., object]]:
    return list(module._load_state_dict_post_hooks.values())


def put_first(optimizer: Optimizer, hook: Any) -> None:
    """Among those that run before a step."""
    optimizer._optimizer_step_pre_hooks.move_to_end(hook.id, last=False)


def count_of_step_hooks(optimizer: Optimizer) -> int:
    return len(optimizer._optimizer_step_pre_hooks)


def has_step_hooks(optimizer: Optimizer) -> bool:
    """A wrapper may derive from PyTorch's class, and not have set it up."""
    return "_optimizer_step_pre_hooks" in vars(optimizer)


def has_last_rates(scheduler: Scheduler) -> bool:
    return hasattr(scheduler, "_last_lr")


def looks_like_module(value: object) -> bool:
    """Also if it was unpickled without its class."""
    return "_parameters" in vars(value)


def offset_in_file(tensor: Tensor) -> int:
    """Of a tensor that `torch.load` has put on the meta device."""
    return int(tensor.untyped_storage()._checkpoint_offset)


def async_executor_class() -> Any:
    """What runs the saves of `dcp.async_save`."""
    from torch.distributed.checkpoint import _async_thread_executor

    return _async_thread_executor._ThreadBasedAsyncCheckpointExecutor


def thread_of(async_executor: Any) -> Executor:
    thread: Executor = async_executor._executor
    return thread


def mend_dcp_failures(cause_in: Callable[[object], str]) -> None:
    """Makes the failures that DCP sends between ranks say what those of PyTorch 2.14 say.

    PyTorch 2.11 drops the error of a reader's `read_metadata`, so `cause_in` is asked for it, given
    the reader. On Python 3.13 it also cannot pickle a traceback, and raises that in place of any
    failure.
    """
    from torch.distributed.checkpoint import utils

    wrap = utils._wrap_exception

    def wrap_with_cause(error: BaseException) -> tuple[BaseException, traceback.StackSummary]:
        if isinstance(error, AssertionError) and str(error) == "metadata is None":
            frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
            if cause := cause_in(frame.f_locals.get("storage_reader")):
                error.args = (f"{error}; global metadata read failed: {cause}",)
        error, frames = wrap(error)
        without_code = [(one.filename, one.lineno, one.name, one.line) for one in frames]
        return error, traceback.StackSummary.from_list(without_code)

    utils._wrap_exception = wrap_with_cause


def prepare_loader_workers(prepare: Callable[[], None] | None) -> None:
    """Each DataLoader worker that starts from now on calls `prepare`, which must be picklable.

    It does so at its start, and again once PyTorch has set its signal handlers. PyTorch has no
    option for this, so the workers' main function is wrapped.
    """
    workers: Any = sys.modules.get(WORKERS)
    if workers is not None and (prepare or ORIGINALS):
        loop = ORIGINALS.setdefault("loop", workers._worker_loop)
        workers._worker_loop = functools.partial(run_worker, prepare) if prepare else loop


def run_worker(prepare: Callable[[], None], *arguments: object) -> None:
    from torch.utils.data._utils import signal_handling, worker

    set_handlers = signal_handling._set_worker_signal_handlers

    def set_ours_too() -> None:
        set_handlers()
        prepare()

    prepare()
    signal_handling._set_worker_signal_handlers = set_ours_too
    ORIGINALS.get("loop", worker._worker_loop)(*arguments)
