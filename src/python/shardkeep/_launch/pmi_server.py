"""Answers one rank of MPICH in the PMI-1 protocol, as its launcher would. servers.py starts it."""

import json
import os
import signal
import socket
import sys


def fence(new: dict[str, str]) -> dict[str, str]:
    """What all ranks have put since the last one."""
    print((json.dumps(new) + "\n").encode().hex(), flush=True)
    parts = bytes.fromhex(sys.stdin.readline()).splitlines()
    return {key: value for part in parts for key, value in json.loads(part).items()}


def main() -> None:
    # A batch system signals every process, and the rank needs this one until it has saved.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    job = json.loads(sys.stdin.readline())
    known: dict[str, str] = {}
    new: dict[str, str] = {}
    fixed = {
        "init": "response_to_init pmi_version=1 pmi_subversion=1 rc=0",
        "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
        "get_appnum": "appnum appnum=0",
        "get_my_kvsname": f"my_kvsname kvsname={job['name']}",
        "get_universe_size": f"universe_size size={job['size']}",
        "finalize": "finalize_ack",
    }
    with socket.socket(fileno=job["socket"]) as connection, connection.makefile() as lines:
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
                    known |= fence(new)
                    new, reply = {}, "barrier_out"
                case "abort":  # MPICH leaves this to us. torchrun then ends the other ranks.
                    return os.kill(job["pid"], signal.SIGKILL)
                case other:
                    reply = fixed[other]
            connection.sendall(f"cmd={reply}\n".encode())


if __name__ == "__main__":
    main()
