"""Gives Open MPI the PMIx server that it expects of a launcher."""

import itertools
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._rendezvous import Rendezvous

SERVERS: list[subprocess.Popen[str]] = []  # It outlives this process, so nothing waits for it.


def loaded_library() -> str:
    with open("/proc/self/maps") as maps:
        for line in maps:
            if "/libpmix" in line:
                return line.split(maxsplit=5)[5].rstrip("\n")
    raise OSError("this Open MPI has not loaded a PMIx library, as it does from version 5 on")


def serve_pmix(
    meeting: Rendezvous, in_thread: Callable[[Callable[[], None]], None]
) -> dict[str, str]:
    """Returns the variables that this rank's MPI_Init needs."""
    if meeting.is_first_on_host:
        hosts = meeting.get("hosts", "the list of hosts is missing")
        job = {
            "library": loaded_library(),
            "name": meeting.name,
            "hosts": hosts,
            "host": meeting.host,
        }
        server = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("_pmix_server.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # torchrun kills each worker's whole group.
        )
        SERVERS.append(server)

        def ask(message: Any) -> Any:
            print(json.dumps(message), file=server.stdin, flush=True)
            if not (line := server.stdout and server.stdout.readline()):
                raise OSError("the PMIx server of this host has ended")
            return json.loads(line)

        def relay() -> None:
            for number, line in zip(itertools.count(), server.stdout or ()):
                meeting.put(f"fence/{number}/{meeting.host}", json.loads(line))
                parts = meeting.collect(f"fence/{number}", len(hosts), "host {} has fallen silent")
                print(json.dumps("".join(parts)), file=server.stdin, flush=True)

        for rank, variables in zip(hosts[meeting.host]["ranks"], ask(job), strict=True):
            meeting.put(f"variables/{rank}", json.dumps(variables))
        in_thread(relay)
    return dict(meeting.get(f"variables/{meeting.rank}", "this host's PMIx server has not started"))
