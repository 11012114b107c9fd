"""Gives MPI_Init the server that it expects of a launcher: PMIx for Open MPI, and PMI-1 for MPICH.

A server is a process of its own, since MPI may wait for it while it holds this one's GIL. It is
given its job as a line of JSON. At each fence it gives a line of hex, and is given those of all
servers, joined. Once MPI has started, nothing but MPI_Finalize makes a fence, so the server's input
is then closed, and it passes fences at once.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

from .mpi_library import loaded_pmix
from .rendezvous import Rendezvous


class Server:
    """It is number `place` of `count` servers."""

    def __init__(self, script: str, job: object, place: int, count: int, *descriptors: int) -> None:
        self.place, self.count = place, count
        self.process: Any = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name(script)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=descriptors,
            text=True,
            start_new_session=True,  # torchrun signals each worker's whole group.
        )
        print(json.dumps(job), file=self.process.stdin, flush=True)

    def relay_fences(self, rendezvous: Rendezvous) -> None:
        for number, line in enumerate(self.process.stdout):
            if self.process.stdin.closed:
                continue
            rendezvous.put(f"fence/{number}/{self.place}", line.strip())
            parts = rendezvous.collect(f"fence/{number}", self.count, "MPI's server {} is silent")
            print("".join(parts), file=self.process.stdin, flush=True)


def start_pmix(rendezvous: Rendezvous) -> tuple[Server | None, dict[str, str]]:
    """The server if this rank has started its host's, and the variables that MPI_Init needs."""
    if not loaded_pmix():
        raise OSError("this Open MPI has not loaded a PMIx library, as it does from version 5 on")
    server = None
    if rendezvous.is_first_on_host:
        hosts = rendezvous.get("hosts", "the list of hosts is missing")
        job = {
            "library": loaded_pmix(),
            "name": rendezvous.name,
            "hosts": hosts,
            "host": rendezvous.host,
        }
        server = Server("pmix_server.py", job, rendezvous.host, len(hosts))
        if not (line := server.process.stdout.readline()):
            raise OSError("the PMIx server of this host has ended")
        for rank, variables in zip(hosts[rendezvous.host]["ranks"], json.loads(line), strict=True):
            rendezvous.put(f"variables/{rank}", json.dumps(variables))
    return server, rendezvous.get(
        f"variables/{rendezvous.rank}", "this host's PMIx server is silent"
    )


def start_pmi(rendezvous: Rendezvous) -> tuple[Server | None, dict[str, str]]:
    """The same, where each rank has a server."""
    ours, its = socket.socketpair()
    with its:
        job = {
            "name": rendezvous.name,
            "size": rendezvous.size,
            "socket": its.fileno(),
            "pid": os.getpid(),
        }
        server = Server("pmi_server.py", job, rendezvous.rank, rendezvous.size, its.fileno())
    variables = {"PMI_FD": ours.detach(), "PMI_RANK": rendezvous.rank, "PMI_SIZE": rendezvous.size}
    return server, {name: str(value) for name, value in variables.items()}
