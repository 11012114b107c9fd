"""The peers' side of the benchmark. bench.py runs it under mpirun as `peers.py PEER ORDER`."""

import json
import math
import os
import shutil
import sys
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

COMM = MPI.COMM_WORLD


@dataclass
class Part:
    """One rank's box of a tensor."""

    number: int
    shape: list[int]
    axis: int | None
    box: tuple[slice, ...]
    array: Any = None

    @property
    def name(self) -> str:
        return f"t{self.number}"

    def expected(self) -> Any:
        whole = np.arange(math.prod(self.shape), dtype=np.uint32) + np.uint32(
            self.number * 7919 + 1
        )
        return whole.reshape(self.shape)[self.box]


def parts_of(shapes: list[list[int]], layout: str) -> list[Part]:
    """No peer has flat ranges, so for `flat` a tensor lies whole on the rank where it starts."""
    parts = []
    start, total = 0, sum(map(math.prod, shapes))
    for number, shape in enumerate(shapes):
        box = [slice(0, size) for size in shape]
        axis = {"rows": 0, "columns": len(shape) - 1}.get(layout)
        if axis is not None:
            each = math.ceil(shape[axis] / COMM.size)
            box[axis] = slice(each * COMM.rank, min(each * (COMM.rank + 1), shape[axis]))
        if layout != "flat" or start * COMM.size // total == COMM.rank:
            parts.append(Part(number, shape, axis, tuple(box)))
            parts[-1].array = parts[-1].expected().copy().view(np.float32)
        start += math.prod(shape)
    return parts


def files_in(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.is_file())


def on_files(files: list[Path], action: Callable[[int], None]) -> None:
    for file in files:
        descriptor = os.open(file, os.O_RDONLY)
        action(descriptor)
        os.close(descriptor)


def sync_files(path: Path) -> None:
    COMM.Barrier()
    on_files(files_in(path)[COMM.rank :: COMM.size], os.fsync)


class Peer(ABC):
    """Prepares a save or a restore, and returns the part that is timed."""

    def clear(self, path: Path) -> None:
        remove_and_settle(path)

    @abstractmethod
    def saver(self, path: Path, parts: list[Part]) -> Callable[[], Any]: ...

    @abstractmethod
    def restorer(self, path: Path, parts: list[Part]) -> Callable[[], Any]: ...


class Hdf5(Peer):
    def saver(self, path: Path, parts: list[Part]) -> Callable[[], None]:
        import h5py

        def save() -> None:
            path.mkdir(exist_ok=True)
            with h5py.File(path / "all.h5", "w", driver="mpio", comm=COMM) as file:
                for part in parts:
                    dataset = file.create_dataset(part.name, part.shape, "f4", fill_time="never")
                    with dataset.collective:
                        dataset.write_direct(part.array, dest_sel=part.box)
            sync_files(path)

        return save

    def restorer(self, path: Path, parts: list[Part]) -> Callable[[], None]:
        import h5py

        def restore() -> None:
            with h5py.File(path / "all.h5", driver="mpio", comm=COMM) as file:
                for part in parts:
                    dataset = file[part.name]
                    with dataset.collective:
                        dataset.read_direct(part.array, source_sel=part.box)

        return restore


class Adios(Peer):
    def __init__(self) -> None:
        from adios2 import bindings

        self.api = bindings
        self.adios = bindings.ADIOS(COMM)

    def open(self, path: Path, mode: Any) -> tuple[Any, Any]:
        self.adios.RemoveAllIOs()
        io = self.adios.DeclareIO("bench")
        io.SetEngine("BP5")
        io.SetParameters(
            {
                "AggregationType": "EveryoneWrites",
                "NumAggregators": str(COMM.size),
                "StatsLevel": "0",
                "MinDeferredSize": "0",
            }
        )
        return io, io.Open(str(path / "all.bp"), mode)

    def saver(self, path: Path, parts: list[Part]) -> Callable[[], None]:
        def save() -> None:
            io, engine = self.open(path, self.api.Mode.Write)
            engine.BeginStep()
            for part in parts:
                start = [edge.start for edge in part.box]
                variable = io.DefineVariable(
                    part.name, part.array, part.shape, start, part.array.shape, True
                )
                engine.Put(variable, part.array, self.api.Mode.Deferred)
            engine.EndStep()
            engine.Close()
            sync_files(path)

        return save

    def restorer(self, path: Path, parts: list[Part]) -> Callable[[], None]:
        def restore() -> None:
            io, engine = self.open(path, self.api.Mode.ReadRandomAccess)
            for part in parts:
                variable = io.InquireVariable(part.name)
                variable.SetSelection([[edge.start for edge in part.box], part.array.shape])
                engine.Get(variable, part.array, self.api.Mode.Deferred)
            engine.PerformGets()
            engine.Close()

        return restore


class Dcp(Peer):
    def __init__(self, tuned: bool) -> None:
        import torch.distributed.checkpoint as dcp
        from torch.distributed.device_mesh import init_device_mesh

        self.dcp = dcp
        self.mesh = init_device_mesh("cpu", (COMM.size,))
        self.tuned = tuned

    def state(self, parts: list[Part]) -> dict[str, Any]:
        import torch
        from torch.distributed.tensor import DTensor, Shard

        def tensor(part: Part) -> Any:
            local = torch.from_numpy(part.array)
            if part.axis is None:
                return local
            whole = torch.empty(part.shape, device="meta")
            return DTensor.from_local(
                local, self.mesh, [Shard(part.axis)], shape=whole.shape, stride=whole.stride()
            )

        return {part.name: tensor(part) for part in parts}

    def arguments(self, path: Path) -> dict[str, Any]:
        if not self.tuned:
            return {"checkpoint_id": path}
        return {
            "storage_writer": self.dcp.FileSystemWriter(path, thread_count=2),
            "planner": self.dcp.DefaultSavePlanner(enable_plan_caching=True),
        }

    def saver(self, path: Path, parts: list[Part]) -> Callable[[], Any]:
        return partial(self.dcp.save, self.state(parts), **self.arguments(path))

    def restorer(self, path: Path, parts: list[Part]) -> Callable[[], Any]:
        return partial(self.dcp.load, self.state(parts), checkpoint_id=path)

    def background_saver(self, path: Path, parts: list[Part]) -> Callable[[], Any]:
        from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

        save = partial(self.dcp.async_save, self.state(parts), **self.arguments(path))
        if not self.tuned:
            return save
        stager = DefaultStager(StagingOptions(False, False, False, False))
        return partial(save, async_stager=stager)


class Ours(Dcp):
    """The Python package, on the very DTensors that DCP gets."""

    def __init__(self) -> None:
        super().__init__(tuned=False)
        self.ckpt: Any = None

    def open(self, path: Path) -> Any:
        import shardkeep

        self.ckpt = self.ckpt or shardkeep.Checkpointer(path, log_level="warning")
        return self.ckpt

    def clear(self, path: Path) -> None:
        """The run stays open, as it does on the C++ side."""
        remove_and_settle(next(path.glob("versions/*"), path / "versions/none"))

    def saver(self, path: Path, parts: list[Part]) -> Callable[[], Any]:
        return partial(self.open(path).save, {"model": self.state(parts)}, 1)

    def restorer(self, path: Path, parts: list[Part]) -> Callable[[], Any]:
        import shardkeep

        state = {"model": self.state(parts)}
        return lambda: shardkeep.Reader(path).restore(state)

    def background_saver(self, path: Path, parts: list[Part]) -> Callable[[], Any]:
        return partial(self.open(path).save_async, {"model": self.state(parts)}, 1)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    COMM.Barrier()
    start = time.perf_counter()
    result = work()
    return COMM.allreduce(time.perf_counter() - start, MPI.MAX), result


def remove_and_settle(path: Path) -> None:
    COMM.Barrier()
    if COMM.rank == 0:
        shutil.rmtree(path, ignore_errors=True)
        os.sync()
    COMM.Barrier()


def timed_restore(peer: Peer, path: Path, parts: list[Part]) -> float:
    for part in parts:
        part.array.fill(0)
    seconds, _ = timed(peer.restorer(path, parts))
    if not all(np.array_equal(part.array.view(np.uint32), part.expected()) for part in parts):
        raise RuntimeError("the restored bytes are wrong")
    return seconds


def measure(who: str, peer: Peer, order: dict[str, Any]) -> None:
    path, task, shapes = Path(order["folder"]) / "peer", order["task"], order["shapes"]
    parts = parts_of(shapes, order["layout"])
    save = peer.saver(path, parts)
    if task == "save":
        save()
        return
    # Tuning changes only how DCP saves.
    restores = task != "stall" and not (isinstance(peer, Dcp) and peer.tuned)
    reshards = task == "save and restore" and order["layout"] == "rows" and len(shapes[0]) == 2
    columns = parts_of(shapes, "columns") if restores and reshards else None
    stall = (
        peer.background_saver(path, parts) if task == "stall" and isinstance(peer, Dcp) else None
    )

    for repeat in range(order["repeats"] + 1):
        found = []
        if stall:
            peer.clear(path)
            seconds, pending = timed(stall)
            done = getattr(pending, "upload_completion", pending)
            done.wait() if isinstance(peer, Ours) else done.result()
            found.append((who, "stall", seconds))
        if task == "save and restore":
            peer.clear(path)
            found.append((who, "save", timed(save)[0]))
        if restores:
            found.append((who, "restore", timed_restore(peer, path, parts)))
        if columns:
            found.append((who, "restore to columns", timed_restore(peer, path, columns)))
        if restores and order["cold"]:
            on_files(
                files_in(path), lambda file: os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
            )
            found.append((who, "cold restore", timed_restore(peer, path, parts)))
        for name, what, value in found if repeat > 0 and COMM.rank == 0 else []:
            print(json.dumps({"who": name, "what": what, "value": value}), flush=True)
    remove_and_settle(path)


def main() -> None:
    warnings.simplefilter("ignore")
    who, order = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
    if who not in ("DCP", "Python"):
        measure(who, Hdf5() if who == "HDF5" else Adios(), order)
        return

    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    meeting = Path(order["folder"]) / f"meeting-{order['task']}"
    dist.init_process_group(
        "gloo", store=dist.FileStore(str(meeting), COMM.size), rank=COMM.rank, world_size=COMM.size
    )
    measure(who, Dcp(tuned=False) if who == "DCP" else Ours(), order)
    if who == "DCP" and order["task"] in ("save and restore", "stall"):
        measure("DCP tuned", Dcp(tuned=True), order)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
