"""Answers MPICH in the PMI-1 protocol, as its own launcher would. Each process serves itself."""

import itertools
import json
import socket
from collections.abc import Callable

from ._rendezvous import Rendezvous


def answer(meeting: Rendezvous, connection: socket.socket) -> None:
    known: dict[str, str] = {}
    new: dict[str, str] = {}
    barriers = itertools.count()
    fixed = {
        "init": "response_to_init pmi_version=1 pmi_subversion=1 rc=0",
        "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
        "get_appnum": "appnum appnum=0",
        "get_my_kvsname": f"my_kvsname kvsname={meeting.name}",
        "get_universe_size": f"universe_size size={meeting.size}",
        "finalize": "finalize_ack",
    }
    with connection, connection.makefile() as lines:
        for line in lines:
            request = dict(word.partition("=")[::2] for word in line.split())
            match request["cmd"]:
                case "put":
                    new[request["key"]] = known[request["key"]] = request["value"]
                    reply = "put_result rc=0"
                case "get":
                    value = known.get(request["key"])
                    reply = "get_result " + (
                        f"rc=0 value={value}" if value else "rc=-1 msg=unknown"
                    )
                case "barrier_in":
                    topic = f"barrier/{next(barriers)}"
                    meeting.put(f"{topic}/{meeting.rank}", json.dumps(new))
                    new.clear()
                    for part in meeting.collect(topic, meeting.size, "rank {} has fallen silent"):
                        known |= json.loads(part)
                    reply = "barrier_out"
                case "abort":
                    return  # The process then exits, and the launcher ends the others.
                case other:
                    reply = fixed[other]
            connection.sendall(f"cmd={reply}\n".encode())


def serve_pmi(
    meeting: Rendezvous, in_thread: Callable[[Callable[[], None]], None]
) -> dict[str, str]:
    """Returns the variables that this rank's MPI_Init needs."""
    ours, theirs = socket.socketpair()
    in_thread(lambda: answer(meeting, ours))
    return {
        "PMI_FD": str(theirs.detach()),
        "PMI_RANK": str(meeting.rank),
        "PMI_SIZE": str(meeting.size),
    }
