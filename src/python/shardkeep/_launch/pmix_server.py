"""The PMIx server of one host, where mpirun's daemon would be. servers.py starts it.

Its first line of output has each local rank's variables, as JSON.

MPI's packages have no PMIx headers. The numbers and names here are the PMIx Standard's stable ABI.
"""

import contextlib
import ctypes
import itertools
import json
import os
import queue
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_size_t, c_uint16, c_uint32, c_void_p
from pathlib import Path
from typing import Any

STRING, UINT32 = 3, 14
DONE_AT_ONCE, NOT_FOUND = -157, -46
Fenced = CFUNCTYPE(None, c_int, c_char_p, c_size_t, c_void_p, c_void_p, c_void_p)


class Process(ctypes.Structure):
    _fields_ = (("namespace", ctypes.c_char * 256), ("rank", c_uint32))


class Array(ctypes.Structure):
    _fields_ = (("type", c_uint16), ("size", c_size_t), ("items", c_void_p))


class Server:
    def __init__(self, job: dict[str, Any], folder: str) -> None:
        self.pmix = ctypes.CDLL(job["library"], ctypes.RTLD_GLOBAL)
        self.job, self.folder, self.name = job, folder, job["name"].encode()
        self.fences: queue.SimpleQueue[tuple[bytes, Callable[..., None], int]] = queue.SimpleQueue()
        self.answers: list[bytes] = []  # PMIx reads each some time after it is given.
        agree = CFUNCTYPE(c_int)(lambda: DONE_AT_ONCE)
        fence = CFUNCTYPE(c_int, *[c_void_p, c_size_t] * 3, Fenced, c_void_p)(self.on_fence)
        # The start of pmix_server_module_t: connected, finalized, abort, fence, and a request for
        # data that no fence has brought. The launcher ends a job in which a rank has aborted.
        self.calls = [agree, agree, agree, fence, CFUNCTYPE(c_int)(lambda: NOT_FOUND)]
        self.module = (c_void_p * 64)(*[ctypes.cast(call, c_void_p) for call in self.calls])

    def call(self, name: str, *arguments: object) -> None:
        if (status := getattr(self.pmix, name)(*arguments)) not in (0, DONE_AT_ONCE):
            raise OSError(f"{name} failed with {status}")

    def info(self, facts: dict[str, str | int]) -> tuple[c_void_p, c_size_t]:
        self.pmix.PMIx_Info_list_start.restype = c_void_p
        items, array = c_void_p(self.pmix.PMIx_Info_list_start()), Array()
        for key, fact in facts.items():
            value = (
                (fact.encode(), STRING)
                if isinstance(fact, str)
                else (byref(c_uint32(fact)), UINT32)
            )
            self.call("PMIx_Info_list_add", items, f"pmix.{key}".encode(), *value)
        self.call("PMIx_Info_list_convert", items, byref(array))
        return c_void_p(array.items), c_size_t(array.size)

    def start(self) -> None:
        hosts, here = self.job["hosts"], self.job["hosts"][self.job["host"]]
        # Containers may share a name, and PMIx would cut one at its first dot.
        names = [f"{host['name'].replace('.', '-')}-{host['number']}" for host in hosts]
        size = sum(len(host["ranks"]) for host in hosts)
        folders: dict[str, str | int] = dict.fromkeys(("srvr.tmpdir", "sys.tmpdir"), self.folder)
        own = self.info(folders | {"hname": names[here["number"]]})
        self.call("PMIx_server_init", self.module, *own)
        facts = self.info(
            {
                "jobid": self.job["name"],
                **dict.fromkeys(("univ.size", "job.size", "max.size"), size),
                "job.napps": 1,
                "appnum": 0,
                "tmpdir": self.folder,
                "nsdir": self.folder,
                "nmap": "raw:" + ",".join(names),
                "pmap": "raw:" + ";".join(",".join(map(str, host["ranks"])) for host in hosts),
            }
        )
        self.call("PMIx_server_register_nspace", self.name, len(here["ranks"]), *facts, None, None)
        print(json.dumps([self.admit(rank) for rank in here["ranks"]]), flush=True)

    def admit(self, rank: int) -> dict[str, str]:
        """Returns the variables with which that rank finds this server."""
        process, lines = byref(Process(self.name, rank)), ctypes.POINTER(c_char_p)()
        self.call("PMIx_server_register_client", process, os.geteuid(), os.getegid(), *[None] * 3)
        self.call("PMIx_server_setup_fork", process, byref(lines))
        found = itertools.takewhile(bool, (lines[number] for number in itertools.count()))
        variables = dict(os.fsdecode(line).split("=", 1) for line in found)
        return variables | {"OMPI_MCA_btl_sm_backing_directory": self.folder}

    def on_fence(self, *arguments: Any) -> int:
        *_, data, size, done, request = arguments
        self.fences.put((ctypes.string_at(data, size) if size else b"", done, request))
        return 0

    def relay_fences(self) -> None:
        while True:
            data, done, request = self.fences.get()
            with contextlib.suppress(BrokenPipeError):  # The first rank may have ended.
                print(data.hex(), flush=True)
            self.answers.append(whole := bytes.fromhex(sys.stdin.readline()) or data)
            done(0, whole, len(whole), request, None, None)


def is_running(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def main() -> None:
    # A batch system signals every process, and the ranks need this one until they have saved.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    job = json.loads(sys.stdin.readline())
    # The ranks keep their shared memory in this folder, so it is removed even if they are killed.
    folder = tempfile.mkdtemp(prefix="shardkeep-mpi-", dir="/dev/shm")
    try:
        server = Server(job, folder)
        server.start()
        threading.Thread(target=server.relay_fences, daemon=True).start()
        while any(map(is_running, job["hosts"][job["host"]]["pids"])):
            time.sleep(0.2)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # PMIx's thread may be calling Python.


if __name__ == "__main__":
    main()
