"""Makes one MPI job of processes that no MPI launcher has started."""

import atexit
import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NoReturn

from .. import _core
from .._errors import MisuseError, UnreachableError
from .._messages import printable
from .rendezvous import Rendezvous
from .servers import Server, start_pmi, start_pmix

if TYPE_CHECKING:
    from torch.distributed import Store

TIMEOUT_VARIABLE = "SHARDKEEP_CONNECT_SECONDS"
LINGER_SECONDS = 5
FAILED = "shardkeep could not connect the job's processes"
# What a launcher further out has left, such as the srun that started torchrun.
OUTER_LAUNCHER = re.compile(
    r"PMIX_(SERVER_|GDS_MODULE|DSTORE_|SECURITY_MODE|NAMESPACE|RANK|HOSTNAME)|PMI_|OMPI_COMM_WORLD_"
)
CONNECTED: list[tuple[int, Rendezvous]] = []  # With the id of the process that has joined.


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


def connect(open_store: Callable[[float], tuple["Store", int, int]]) -> None:
    """Collective. `open_store` takes seconds, and returns a store, this rank and the job's size."""
    seconds = connect_timeout_seconds()
    watchdog = threading.Timer(seconds + 10, end_process, ["MPI or the store does not answer"])
    watchdog.daemon = True
    watchdog.start()
    try:
        deadline = time.monotonic() + seconds
        # PyTorch tries twice.
        rendezvous = Rendezvous(*open_store(seconds / 2), deadline)
        rendezvous.deadline = deadline + 5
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
    CONNECTED.append((os.getpid(), rendezvous))


@atexit.register
def linger() -> None:
    """Stands in for MPI_Finalize, which would wait for ever for a rank that has failed.

    A rank that left at once could take with it messages that MPI has not sent yet.
    """
    pid, rendezvous = CONNECTED[0] if CONNECTED else (0, None)
    if not rendezvous or pid != os.getpid() or hasattr(sys, "last_value"):
        return

    def all_are_leaving() -> bool:
        return rendezvous.count("leaving") >= rendezvous.size or not _core.progress_mpi()

    rendezvous.deadline = time.monotonic() + LINGER_SECONDS
    with contextlib.suppress(RuntimeError):  # The store may have ended with its rank.
        rendezvous.count("leaving", 1)
        rendezvous.wait_until(all_are_leaving)
