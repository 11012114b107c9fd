"""Makes a version from a `torch.save` file or a DCP folder."""

import ctypes
import functools
import math
import mmap
import pickle
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from ._checkpointer import Checkpointer
from ._errors import DamagedError, MismatchError, MisuseError, UnsupportedError
from ._kinds import SavedOptimizer, is_plain
from ._tensors import Streamed, dtype_name
from ._values import encode, plain

USUAL_NAMES = {
    "model": ("state_dict", "model_state_dict", "model_state"),
    "optimizer": ("optimizer_state_dict", "optimizer_state", "optim"),
    "scheduler": ("scheduler_state_dict", "lr_scheduler"),
}
STEP_NAMES = ("step", "global_step", "iteration", "iter_num")
MADV_PAGEOUT = 21
LIBC = ctypes.CDLL(None)


class Streams:
    """Stands in for a source's tensors, of which one at a time is in memory."""

    def __init__(self, progress: Callable[[float], None]) -> None:
        self.progress = progress
        self.done = self.total = 0

    @staticmethod
    @functools.lru_cache(maxsize=1)
    def bytes_of(fetch: Callable[[], Any]) -> Any:
        return fetch().detach().resolve_conj().resolve_neg().contiguous().view(-1).view(torch.uint8)

    def add(self, like: Any, fetch: Callable[[], Any]) -> Streamed:
        def read(offset: int, out: memoryview) -> None:
            part = self.bytes_of(fetch)[offset : offset + len(out)]
            out[:] = part.numpy()
            # The pages of a mapped file would otherwise count as ours until the end.
            start = part.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
            LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(len(out)), MADV_PAGEOUT)
            self.done += len(out)
            self.progress(self.done / self.total)

        self.total += math.prod(like.shape) * like.element_size()
        return Streamed(dtype_name(like), tuple(like.shape), read)


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def read_torch(path: str, streams: Streams) -> Any:
    with open(path, "rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip and not zipfile.is_zipfile(path):
        raise DamagedError(f"{path}: it is cut short: the end of its zip archive is missing")
    try:
        if is_zip:
            check_archive(path)
        tree = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL (\S+)", str(error))
        raise UnsupportedError(
            f"{path}: it holds {found[1] if found else 'something'} that `weights_only` does not "
            "load; save a state_dict of tensors and plain values"
        ) from error
    except Exception as error:
        raise DamagedError(
            f"{path}: it is no whole torch.save file ({first_line(error)})"
        ) from error
    tied: dict[object, Streamed] = {}

    def stand_in(value: Any) -> Any:
        if isinstance(value, Mapping) and not is_plain(value):
            return {key: stand_in(item) for key, item in value.items()}
        if isinstance(value, list | tuple) and not is_plain(value):
            return (list if isinstance(value, list) else tuple)(map(stand_in, value))
        # Scalars stay, since an optimizer's step and rate are read. The rest is refused later.
        if (
            type(value) not in (torch.Tensor, torch.nn.Parameter)
            or value.layout != torch.strided
            or value.is_quantized
            or not value.shape
        ):
            return value
        key = (
            value.data_ptr(),
            value.shape,
            value.stride(),
            value.dtype,
            value.is_conj(),
            value.is_neg(),
        )
        if key not in tied:
            tied[key] = streams.add(value, lambda: value)
        return tied[key]

    return stand_in(tree)


def check_archive(path: str) -> None:
    """PyTorch writes checksums, unless it is told not to, and never reads them."""
    with zipfile.ZipFile(path) as archive:
        for record in archive.infolist():
            if record.CRC:
                with archive.open(record) as file:
                    while file.read(1 << 22):
                        pass


def read_dcp(folder: str, streams: Streams) -> Any:
    import torch.distributed.checkpoint as dcp

    reader = dcp.FileSystemReader(folder)
    try:
        metadata = reader.read_metadata()
        reader.set_up_storage_reader(metadata, True)
        ends: dict[str, int] = {}
        for item in metadata.storage_data.values():
            ends[item.relative_path] = max(
                ends.get(item.relative_path, 0), item.offset + item.length
            )
    except Exception as error:
        raise DamagedError(
            f"{folder}: its .metadata is not DCP's, or is cut short ({first_line(error)})"
        ) from error
    for name, end in ends.items():
        if not (file := Path(folder, name)).exists() or file.stat().st_size < end:
            raise DamagedError(f"{file}: it is missing or cut short")

    def fetch(key: str, like: Any) -> Any:
        target = {key: None if like is None else torch.empty_like(like, device="cpu")}
        planner = dcp.DefaultLoadPlanner(flatten_state_dict=False, flatten_sharded_tensors=False)
        try:
            planner.set_up_planner(target, metadata)
            reader.read_data(planner.create_local_plan(), planner).wait()
        except Exception as error:
            raise DamagedError(f"{folder}: {key} cannot be read ({first_line(error)})") from error
        return planner.state_dict[key]

    tree: dict[Any, Any] = {}
    for key, facts in metadata.state_dict_metadata.items():
        like = (
            torch.empty(facts.size, dtype=facts.properties.dtype, device="meta")
            if hasattr(facts, "size")
            else None
        )
        *parents, last = (metadata.planner_data or {}).get(key, (key,))
        place = functools.reduce(lambda node, part: node.setdefault(part, {}), parents, tree)
        place[last] = (
            streams.add(like, functools.partial(fetch, key, like))
            if like is not None and like.shape
            else fetch(key, like)
        )
    return with_lists(tree)


def with_lists(node: Any) -> Any:
    """In DCP's paths a number is a place in a list, and a dict's keys are strings."""
    if type(node) is not dict:
        return node
    items = {key: with_lists(item) for key, item in node.items()}
    return (
        [items[i] for i in range(len(items))]
        if items and items.keys() == set(range(len(items)))
        else items
    )


def as_component(value: Any) -> Any:
    """Marks the optimizers in it."""
    if isinstance(value, list) and not is_plain(value):
        return [as_component(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    if "param_groups" not in value or value.keys() - {"state", "param_groups"}:
        return (
            value if is_plain(value) else {key: as_component(item) for key, item in value.items()}
        )
    state = value.get("state", {})
    # DCP turns the parameters' numbers into strings.
    by_key = {
        key: state.get(key, state.get(str(key), {}))
        for group in value["param_groups"]
        for key in group["params"]
    }
    return SavedOptimizer(by_key, value["param_groups"])


def arrange(tree: Any, source: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The components, and the step, epoch and extra that go with them."""
    if (
        isinstance(tree, Mapping)
        and len(tree) == 1
        and isinstance(inner := next(iter(tree.values())), Mapping)
        and "model" in inner
    ):
        tree = inner  # One object around everything, as in DCP's tutorials.
    if not isinstance(tree, Mapping) or is_plain(tree):
        raise MismatchError(f"{source}: it is not a dict with tensors in it")
    if isinstance(as_component(tree), SavedOptimizer):
        return {"optimizer": as_component(tree)}, {"step": 0}
    if all(is_plain(value) or not isinstance(value, Mapping) for value in tree.values()):
        return {"model": tree}, {"step": 0, "extra": {"bare_weights": True}}
    rest = {str(key): value for key, value in tree.items()}
    for name, others in USUAL_NAMES.items():
        if name not in rest and (other := next((key for key in others if key in rest), None)):
            rest[name] = rest.pop(other)
    for key in (*STEP_NAMES, "epoch"):
        if isinstance(rest.get(key), torch.Tensor) and not rest[key].shape:
            rest[key] = rest[key].item()
    step = next((rest.pop(key) for key in STEP_NAMES if type(rest.get(key)) is int), 0)
    epoch = rest.pop("epoch") if type(rest.get("epoch")) is int else None
    # A resume would call each further component unexpected, so what is small goes beside them.
    small = [
        key
        for key, value in rest.items()
        if not isinstance(value, Mapping) and (is_plain(value) or isinstance(value, torch.Tensor))
    ]
    extra = {
        key: plain(rest.pop(key), key)
        if isinstance(rest[key], torch.Tensor)
        else encode(rest.pop(key), key)
        for key in small
    }
    return {key: as_component(value) for key, value in rest.items()}, {
        "step": step,
        "epoch": epoch,
        "extra": {"torch": extra},
    }


def import_version(
    read: Callable[[str, Streams], Any], source: str, run: str, progress: Callable[[float], None]
) -> int:
    from mpi4py import MPI

    if MPI.COMM_WORLD.size > 1:
        raise MisuseError("this format is imported by one process; leave out mpirun")
    state, notes = arrange(read(source, Streams(progress)), source)
    with Checkpointer(run, save_without_restore=True, log_level="warning") as ckpt:
        return ckpt.save(state, **notes)
