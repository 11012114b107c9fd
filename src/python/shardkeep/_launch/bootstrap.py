"""Makes one MPI job of processes that no MPI launcher has started."""

import atexit
import contextlib
import os
import re
import socket
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from .. import _core
from .._errors import MisuseError, UnreachableError
from .._messages import printable
from .ancestry import take_seats
from .launchers import count_in
from .rendezvous import Rendezvous
from .servers import Server, start_pmi, start_pmix

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup, Store

TIMEOUT_VARIABLE = "SHARDKEEP_CONNECT_SECONDS"
LINGER_SECONDS = 5
LINGER_WITHOUT_STORE_SECONDS = 0.5
FAILED = "shardkeep could not connect the job's processes"
# What a launcher further out has left, such as the srun that started torchrun.
OUTER_LAUNCHER = re.compile(
    r"PMIX_(SERVER_|GDS_MODULE|DSTORE_|SECURITY_MODE|NAMESPACE|RANK|HOSTNAME)|PMI_|OMPI_COMM_WORLD_"
)


class Connection(NamedTuple):
    pid: int  # Of the process that has joined.
    rendezvous: Rendezvous
    group: "weakref.ref[ProcessGroup] | None"  # Whose store it had, if not the launcher's.


CONNECTED: list[Connection] = []


def connect_timeout_seconds() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or "40"
    with contextlib.suppress(ValueError):
        if 0 < float(text) < 1e6:
            return float(text)
    raise MisuseError(f"{TIMEOUT_VARIABLE} must be a number of seconds, and is {text!r}")


def end_process(cause: object) -> NoReturn:
    """MPI_Init cannot be interrupted, and would wait for ever."""
    print(printable(f"{FAILED}: {cause}"), file=sys.stderr, flush=True)
    os._exit(1)


def relay(server: Server, rendezvous: Rendezvous) -> None:
    try:
        server.relay_fences(rendezvous)
    except Exception as error:
        end_process(error)


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """It is put back, or a child process would take itself for this rank."""
    before = {name: value for name, value in os.environ.items() if OUTER_LAUNCHER.match(name)}
    for name in before:
        del os.environ[name]
    added = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
        os.environ.update(before)


def start_mpi(rendezvous: Rendezvous) -> None:
    server, variables = (start_pmix if _core.IS_OPEN_MPI else start_pmi)(rendezvous)
    if server:
        threading.Thread(target=relay, args=(server, rendezvous), daemon=True).start()
    with environment(variables):
        _core.start_mpi()
    # Connections are made at their first use, where a firewall would look like a hang.
    if not _core.barrier(rendezvous.deadline - time.monotonic()):
        end_process(
            "they have met, but MPI's messages do not arrive. Let the hosts reach each other on "
            "all TCP ports, and name the network in OMPI_MCA_btl_tcp_if_include"
        )
    if server:
        server.process.stdin.close()


def start_alone() -> None:
    """Whatever launcher the variables name."""
    import mpi4py

    if mpi4py.rc.finalize is None:
        mpi4py.rc.finalize = True
    with environment({}):
        _core.start_mpi()


def wait_for_listener(host: str, port: int, deadline: float) -> None:
    """PyTorch's own wait for a store is deaf to Ctrl-C."""
    while True:
        try:
            socket.create_connection((host, port), max(deadline - time.monotonic(), 0.1)).close()
            return
        except OSError as error:
            if time.monotonic() > deadline:
                raise TimeoutError(f"no store answers at {host}:{port} ({error})") from None
        time.sleep(0.2)


def store_of_launcher(deadline: float) -> tuple["Store", int, int]:
    import torch.distributed

    rank, host, port = count_in("RANK"), os.environ["MASTER_ADDR"], count_in("MASTER_PORT")
    is_master = rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    if not is_master:
        wait_for_listener(host, port, deadline)
    store = torch.distributed.TCPStore(
        host,
        port,
        is_master=is_master,
        timeout=timedelta(seconds=connect_timeout_seconds() / 2),  # PyTorch tries twice.
        wait_for_workers=False,
        multi_tenant=True,  # A process group shares it, whichever is made first.
    )
    return store, rank, count_in("WORLD_SIZE")


def name_of_mpi_job() -> str:
    if CONNECTED:
        return CONNECTED[0].rendezvous.name
    return os.environ.get("PMIX_NAMESPACE") or os.environ.get("SLURM_STEP_ID", "")


def ranks_in_mpi(members: list[Any]) -> list[int]:
    job = next(member[0] for member in members if member)
    seen = set()
    for place, member in enumerate(members):
        if not member or member[0] != job or member[1] in seen:
            raise MisuseError(
                f"rank {place} of this process group is not in the MPI job that others of it have "
                "started. A process joins MPI once, so a new group can lose members, and gain no "
                "process that the first one lacked: to grow, start all the workers anew"
            )
        seen.add(member[1])
    return [rank for _, rank in members]


def connect(group: "ProcessGroup | None", mpi_rank: int | None = None) -> list[int]:
    """Collective, for a process group or else the launcher's workers. Returns their ranks in MPI.

    If none of them has an `mpi_rank` yet, they start MPI.
    """
    seconds = connect_timeout_seconds()
    watchdog = threading.Timer(seconds + 10, end_process, ["MPI or the store does not answer"])
    watchdog.daemon = True
    watchdog.start()
    try:
        deadline = time.monotonic() + seconds
        store, rank, size = (
            (group.get_group_store(), group.rank(), group.size())
            if group
            else store_of_launcher(deadline)
        )
        member = None if mpi_rank is None else (name_of_mpi_job(), mpi_rank)
        rendezvous = Rendezvous(store, rank, size, deadline, member)
        rendezvous.deadline = deadline + 5
        if rendezvous.members:
            # Rank 0 may have the store, and so must not end before all know of a refusal.
            rendezvous.count("told", 1)
            rendezvous.wait_until(lambda: rank > 0 or rendezvous.count("told") == size)
            return ranks_in_mpi(rendezvous.members)
        start_mpi(rendezvous)
    except TimeoutError as error:
        raise UnreachableError(
            f"{FAILED} in {seconds:g} s: {error}. All ranks must make their first Checkpointer, "
            f"Reader or Sampler at the same point of the program. "
            f"{TIMEOUT_VARIABLE} allows more time"
        ) from None
    except (OSError, RuntimeError, ValueError) as error:
        raise UnreachableError(f"{FAILED}: {str(error).partition(chr(10))[0]}") from error
    finally:
        watchdog.cancel()
    take_seats()
    # A store that outlived its group would give the next group stale addresses.
    followed = weakref.ref(group, lambda _: rendezvous.let_store_go()) if group else None
    CONNECTED.append(Connection(os.getpid(), rendezvous, followed))
    return list(range(size))


@atexit.register
def linger() -> None:
    """Stands in for MPI_Finalize, which would wait for ever for a rank that has failed.

    A rank that left at once could take with it messages that MPI has not sent yet.
    """
    if not CONNECTED or CONNECTED[0].pid != os.getpid() or hasattr(sys, "last_value"):
        return
    rendezvous = CONNECTED[0].rendezvous
    if rendezvous.store is None:
        rendezvous.deadline = time.monotonic() + LINGER_WITHOUT_STORE_SECONDS
        rendezvous.wait_until(lambda: not _core.progress_mpi())
        return

    def all_are_leaving() -> bool:
        return rendezvous.count("leaving") >= rendezvous.size or not _core.progress_mpi()

    rendezvous.deadline = time.monotonic() + LINGER_SECONDS
    with contextlib.suppress(RuntimeError):  # The store may have ended with its rank.
        rendezvous.count("leaving", 1)
        rendezvous.wait_until(all_are_leaving)
