"""The cases for four test hosts with kernels of their own, whose links to an NFS server are slow.

The sizes and rates make the links the limit, and not the processor that the hosts share.
"""

from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from case import Case, Cases, Shapes
from contenders import Figures

HOSTS = 4
MEGABITS = 40  # Of each host's link. A quarter of the state takes six seconds.
NFS3, NFS4 = "NFS 3", "NFS 4.2"
ONE_LINK, LATENCY = "NFS 4.2, one link for MPI too", "NFS 4.2, 10 ms away"
BARE = ["bare", "bare direct"]

# Both have 110 MiB.
LAYERS: Shapes = [[2400, 1500]] * 8
SHORT: Shapes = [[48, 300]] * 2000
WORKLOADS = {
    "rows": (LAYERS, "rows"),
    "columns": (LAYERS, "columns"),
    "replicated": (LAYERS, "replicated"),
    "2,000 short tensors": (SHORT, "rows"),
}
ROWS, COLUMNS, _, MANY = WORKLOADS


class Cluster(Protocol):
    """tests/support/nfs.py has it."""

    def script(self, host: str, text: str) -> str: ...
    def counts(self, mount: str) -> Counter[str]: ...
    def forget_cached(self) -> None: ...
    def slow_links(
        self, megabits: int, latency_ms: int = 0, carry_mpi: bool = False
    ) -> AbstractContextManager[None]: ...


@dataclass
class Mount:
    """Gives the orders of a case. A contender is bare, or shardkeep with one of the workloads."""

    cluster: Cluster
    folder: Path
    bare_saves: int = 0

    def ask(self, case: Case, who: str, task: str) -> Figures:
        path = self.folder / case.folder.name / who
        if who in BARE:
            # A new folder for each save, as a version has. The first host cannot make the others
            # forget files that it has removed.
            self.bare_saves += task == "save"
            path = path.with_name(f"bare-{self.bare_saves}")
            self.cluster.script("h1", f"mkdir -p {path}")
        shapes, layout = WORKLOADS.get(who, WORKLOADS[ROWS])
        return case.contenders.ask(who, HOSTS, task=task, path=path, shapes=shapes, layout=layout)

    def count(self, case: Case, who: str, task: str) -> Figures:
        before = self.cluster.counts(self.folder.name)
        seconds = self.ask(case, who, task)[""]
        counts = self.cluster.counts(self.folder.name) - before
        figures = {"": seconds, "calls": counts["calls"]}
        if task == "save":
            figures["read / written"] = counts["bytes read"] / counts["bytes written"]
        return figures

    def warm_up(self, case: Case, names: list[str]) -> None:
        """A job's first save agrees on a plan and touches its buffers."""
        for who in set(case.turns(names)):
            self.ask(case, who, "save")

    def clear(self, case: Case) -> None:
        case.contenders.forget()
        self.cluster.script("server", f"rm -r {self.folder / case.folder.name}; sync")


def saves(case: Case, mount: Mount, workloads: list[str], carry_mpi: bool = False) -> None:
    mount.warm_up(case, workloads)
    with mount.cluster.slow_links(MEGABITS, carry_mpi=carry_mpi):
        for who in case.turns([*workloads, *BARE]):
            case.note("save", who, mount.count(case, who, "save"))
    mount.clear(case)


def far_away(case: Case, mount: Mount) -> None:
    def save_and_restore(who: str) -> None:
        case.note("save", who, mount.count(case, who, "save"))
        mount.cluster.forget_cached()
        case.note("cold restore", who, mount.count(case, who, "restore"))

    mount.warm_up(case, [ROWS, MANY])
    with mount.cluster.slow_links(MEGABITS, latency_ms=10):
        for who in case.turns([ROWS, *BARE]):
            save_and_restore(who)
        for who in set(case.turns([MANY])):  # Once is enough to count its calls.
            save_and_restore(who)
    mount.clear(case)


def nfs_cases(cluster: Cluster, nfs3: Path, nfs4: Path) -> Cases:
    """The paths are where the hosts have mounted the server by each version."""
    old, new = Mount(cluster, nfs3), Mount(cluster, nfs4)
    return {
        NFS3: partial(saves, mount=old, workloads=list(WORKLOADS)),
        NFS4: partial(saves, mount=new, workloads=list(WORKLOADS)),
        ONE_LINK: partial(saves, mount=new, workloads=[ROWS, COLUMNS], carry_mpi=True),
        LATENCY: partial(far_away, mount=new),
    }
