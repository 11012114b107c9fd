import os
import socket
from typing import Any

from ._launch.communicator import all_ranks, require_connected
from ._launch.launchers import is_under_torchrun


def init_process_group(backend: str | None = None, **keywords: Any) -> None:
    """Collective. PyTorch's function of this name, under torchrun, mpirun, srun or no launcher.

    The ranks are MPI's. `LOCAL_RANK` is set, as torchrun sets it, to the rank's place on its host.
    """
    import torch.distributed as dist

    everyone = all_ranks()
    require_connected()
    from mpi4py import MPI

    host = everyone.Split_type(MPI.COMM_TYPE_SHARED)
    os.environ.setdefault("LOCAL_RANK", str(host.rank))
    address = "localhost" if host.size == everyone.size else socket.gethostname()
    host.Free()
    if is_under_torchrun():
        address = os.environ["MASTER_ADDR"]
    # A new store, since torchrun's may hold the addresses of the workers before a restart.
    store = None
    if everyone.rank == 0:
        store = dist.TCPStore("localhost", 0, is_master=True, wait_for_workers=False)
    address, port = everyone.bcast((address, store and store.port))
    store = store or dist.TCPStore(address, port)
    dist.init_process_group(
        backend, store=store, rank=everyone.rank, world_size=everyone.size, **keywords
    )
