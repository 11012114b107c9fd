"""Each peer's save and restore, as its own documentation shows them, and then made durable."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tensors import COMM, Part


def sync_files(path: Path) -> None:
    COMM.Barrier()
    for file in sorted(file for file in path.rglob("*") if file.is_file())[COMM.rank :: COMM.size]:
        descriptor = os.open(file, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def durable(save: Callable[[], Any], path: Path) -> Callable[[], None]:
    """For a peer that does not sync its files."""

    def save_and_sync() -> None:
        save()
        sync_files(path)

    return save_and_sync


class Peer(ABC):
    """Prepares a save or a restore, and returns the part that is timed."""

    @abstractmethod
    def saver(self, path: Path, parts: list[Part]) -> Callable[[], Any]: ...

    @abstractmethod
    def restorer(self, path: Path, parts: list[Part]) -> Callable[[], Any]: ...


class Hdf5(Peer):
    def saver(self, path: Path, parts: list[Part]) -> Callable[[], None]:
        import h5py

        def save() -> None:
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
                if part.replicated and part.number % COMM.size != COMM.rank:
                    continue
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
    def __init__(self, tuned: bool = False) -> None:
        import torch.distributed.checkpoint as dcp
        from torch.distributed.device_mesh import init_device_mesh

        self.dcp = dcp
        self.mesh = init_device_mesh("cpu", (COMM.size,))
        self.tuned = tuned
        self.planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
        self.stager: Any = None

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
            "planner": self.planner,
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
        self.stager = self.stager or DefaultStager(StagingOptions(False, False, False, False))
        return partial(save, async_stager=self.stager)


class TorchSnapshot(Dcp):
    def saver(self, path: Path, parts: list[Part]) -> Callable[[], Any]:
        from torchsnapshot import Snapshot, StateDict

        state = {"model": StateDict(self.state(parts))}
        replicated = ["**"] if all(part.replicated for part in parts) else None
        return durable(lambda: Snapshot.take(str(path), state, replicated=replicated), path)

    def restorer(self, path: Path, parts: list[Part]) -> Callable[[], Any]:
        from torchsnapshot import Snapshot, StateDict

        state = {"model": StateDict(self.state(parts))}
        return lambda: Snapshot(str(path)).restore(state)


class Safetensors(Peer):
    """A file for each rank, so it cannot reshard. The ranks take turns at replicated tensors."""

    def saver(self, path: Path, parts: list[Part]) -> Callable[[], Any]:
        import torch
        from safetensors.torch import save_file

        mine = {
            part.name: torch.from_numpy(part.array)
            for part in parts
            if not part.replicated or part.number % COMM.size == COMM.rank
        }
        return durable(lambda: save_file(mine, path / str(COMM.rank)), path)

    def restorer(self, path: Path, parts: list[Part]) -> Callable[[], Any]:
        import torch
        from safetensors.torch import load_file

        live = {part.name: torch.from_numpy(part.array) for part in parts}

        def restore() -> None:
            for rank in range(COMM.size) if parts[0].replicated else [COMM.rank]:
                for name, stored in load_file(path / str(rank)).items():
                    live[name].copy_(stored)

        return restore


class Ours(Dcp):
    """The Python package, on the very DTensors that DCP gets."""

    def __init__(self) -> None:
        super().__init__()
        self.ckpt: Any = None

    def open(self, path: Path) -> Any:
        import shardkeep

        self.ckpt = self.ckpt or shardkeep.Checkpointer(path, log_level="warning")
        return self.ckpt

    def saver(self, path: Path, parts: list[Part]) -> Callable[[], Any]:
        return partial(self.open(path).save, {"model": self.state(parts)}, 1)

    def restorer(self, path: Path, parts: list[Part]) -> Callable[[], Any]:
        import shardkeep

        state = {"model": self.state(parts)}
        return lambda: shardkeep.Reader(path).restore(state)

    def background_saver(self, path: Path, parts: list[Part]) -> Callable[[], Any]:
        return partial(self.open(path).save_async, {"model": self.state(parts)}, 1)


class OursInDcp(Dcp):
    """`dcp.save` and `dcp.load`, each with a new Writer or Reader of ours."""

    def saver(self, path: Path, parts: list[Part]) -> Callable[[], Any]:
        from shardkeep.dcp import Writer

        state = {"model": self.state(parts)}
        return lambda: self.dcp.save(
            state, storage_writer=Writer(path, step=1, log_level="warning")
        )

    def restorer(self, path: Path, parts: list[Part]) -> Callable[[], Any]:
        from shardkeep.dcp import Reader

        state = {"model": self.state(parts)}
        return lambda: self.dcp.load(state, storage_reader=Reader(path))


PEERS: dict[str, Callable[[], Peer]] = {
    "Python": Ours,
    "Python, torchrun": Ours,
    "Python in dcp, torchrun": OursInDcp,
    "DCP": Dcp,
    "DCP tuned": partial(Dcp, tuned=True),
    "TorchSnapshot": TorchSnapshot,
    "safetensors": Safetensors,
    "HDF5": Hdf5,
    "ADIOS2": Adios,
}
