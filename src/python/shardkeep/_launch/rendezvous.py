"""How the processes of a job find each other, over a store of PyTorch."""

import json
import os
import socket
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch.distributed import Store


def describe_host() -> str:
    """Processes with the same text share their loopback, /dev/shm and process ids."""
    spaces = [os.readlink(f"/proc/self/ns/{name}") for name in ("mnt", "net", "pid")]
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return " ".join([socket.gethostname(), boot, *spaces])


class Rendezvous:
    """Collective to make. Each wait ends with a TimeoutError at `deadline`, on the monotonic clock.

    torchrun keeps its store across restarts, and its count of restarts differs between hosts. So
    rank 0 invents a name for this attempt, and a rank believes a name only once rank 0 has answered
    the token that the rank has invented.

    A process that has started MPI gives as `member` its MPI job's name and its rank there.
    """

    def __init__(
        self, store: "Store", rank: int, size: int, deadline: float, member: tuple[str, int] | None
    ) -> None:
        self.store: Any = store  # None once it is let go.
        self.rank, self.size, self.deadline, self.member = rank, size, deadline, member
        self.name, self.token = "", uuid.uuid4().hex
        answer = self.gather_ranks() if rank == 0 else self.wait_for_rank_0()
        self.name = answer["name"]
        self.host: int = answer["host"]  # Its place among `hosts`.
        self.is_first_on_host: bool = answer["first"]
        # Each process's `member`, or nothing if none has started MPI.
        self.members: list[Any] = self.get("members", "rank 0 is silent") if answer["mpi"] else []

    def let_store_go(self) -> None:
        self.store = None

    def gather_ranks(self) -> Any:
        self.name = f"shardkeep-{self.token}"
        self.announce()
        self.store.set("shardkeep/attempt", self.name)
        arrived = [*map(json.loads, self.collect("arrived", self.size, "rank {} has not come"))]
        members = [member for *_, member in arrived]
        if has_mpi := any(members):
            self.put("members", json.dumps(members))
        hosts: dict[str, dict[str, Any]] = {}
        answers = {}
        for rank, (token, place, pid, _) in enumerate(arrived):
            host = hosts.setdefault(
                place, {"number": len(hosts), "name": place.split()[0], "ranks": [], "pids": []}
            )
            answer = {"name": self.name, "host": host["number"], "first": not host["ranks"]}
            answers[f"shardkeep/answer/{token}"] = answer | {"mpi": has_mpi}
            host["ranks"].append(rank)
            host["pids"].append(pid)
        self.put("hosts", json.dumps(list(hosts.values())))
        self.store.multi_set(list(answers), [json.dumps(one) for one in answers.values()])
        return next(iter(answers.values()))

    def wait_for_rank_0(self) -> Any:
        key = f"shardkeep/answer/{self.token}"

        def is_answered() -> bool:
            if self.store.check(["shardkeep/attempt"]):
                name = self.store.get("shardkeep/attempt").decode()
                if name != self.name:
                    self.name = name
                    self.announce()
            return bool(self.store.check([key]))

        # Rank 0 knows who is missing, so it is given the time to say so first.
        if not self.wait_until(is_answered, grace_seconds=2):
            raise TimeoutError("rank 0, or a rank that it waits for, has not come")
        return json.loads(self.store.get(key))

    def announce(self) -> None:
        facts = [self.token, describe_host(), os.getpid(), self.member]
        self.put(f"arrived/{self.rank}", json.dumps(facts))

    def wait_until(self, condition: Callable[[], bool], grace_seconds: float = 0) -> bool:
        """It polls, since a store that blocks cannot be used by another thread meanwhile."""
        pause = 0.002
        while not condition():
            if time.monotonic() > self.deadline + grace_seconds:
                return False
            time.sleep(pause := min(1.3 * pause, 0.2))
        return True

    def put(self, key: str, value: str) -> None:
        self.store.set(f"{self.name}/{key}", value)

    def get(self, key: str, lacking: str) -> Any:
        """The JSON under a key. `lacking` is the error's text if none comes."""
        if not self.wait_until(lambda: self.store.check([f"{self.name}/{key}"])):
            raise TimeoutError(lacking)
        return json.loads(self.store.get(f"{self.name}/{key}"))

    def collect(self, topic: str, count: int, lacking: str) -> list[str]:
        """What is put under `topic/0` and so on. `lacking` takes the numbers that are missing."""
        keys = [f"{self.name}/{topic}/{number}" for number in range(count)]
        if not self.wait_until(lambda: self.store.check(keys)):
            late = [str(number) for number, key in enumerate(keys) if not self.store.check([key])]
            raise TimeoutError(lacking.format(", ".join(late[:8]) + ", ..." * (len(late) > 8)))
        return [value.decode() for value in self.store.multi_get(keys)]

    def count(self, topic: str, more: int = 0) -> int:
        return int(self.store.add(f"{self.name}/{topic}", more))
