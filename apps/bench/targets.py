"""The figures that shardkeep aims for, worked out from the samples of one run."""

import contextlib
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import nfs
from cases import LAUNCHED, LAYOUTS
from local import LOCAL
from network import GLUSTERFS, MOOSEFS
from samples import Samples

PEERS = ("DCP", "TorchSnapshot", "safetensors", "HDF5", "ADIOS2")


@dataclass
class Verdict:
    figure: str
    value: float
    target: str
    reached: bool


def verdicts(samples: Samples) -> list[Verdict]:
    """Leaves out the figures whose measurements were not made."""
    found = []

    def judge(figure: str, value: Callable[[], float], sense: str, limit: float) -> None:
        with contextlib.suppress(KeyError):
            number = value()
            reached = number <= limit if sense == "<=" else number >= limit
            found.append(Verdict(figure, number, f"{sense} {limit:g}", reached))

    def cost(case: str, what: str, peer: str, limit: float, who: str = "shardkeep") -> None:
        ratio = partial(samples.ratio, case, what, who, peer)
        judge(f"{case}: {what}: {who} / {peer}", ratio, "<=", limit)

    def lead(case: str, what: str, peer: str, limit: float, who: str = "shardkeep") -> None:
        ratio = partial(samples.ratio, case, what, peer, who)
        judge(f"{case}: {what}: {peer} / {who}", ratio, ">=", limit)

    def at_most(case: str, what: str, limit: float, who: str = "shardkeep") -> None:
        judge(f"{case}: {what}: {who}", partial(samples.median, case, what, who), "<=", limit)

    def lost_time() -> float:
        ways = ("no saves", "blocking", "background")
        rounds = zip(*(samples.best("trainer", "40 steps", way) for way in ways), strict=True)
        ratios = [(behind - none) / (blocking - none) for none, blocking, behind in rounds]
        return float(statistics.median(ratios))

    def growth(what: str) -> float:
        return samples.median("50,000 small, disk", what) / samples.median(
            "5,000 small, disk", what
        )

    def calls(what: str) -> float:
        made = partial(samples.median, nfs.LATENCY, f"{what}, calls")
        return made(nfs.MANY) / made(nfs.ROWS)

    def against_sum(what: str, *terms: tuple[float, str, str]) -> float:
        """The local tier's time, over a weighted sum of others in the same round."""
        sums = zip(
            *([k * x for x in samples.best("local tier", *key)] for k, *key in terms), strict=True
        )
        rounds = zip(samples.best("local tier", what, LOCAL), sums, strict=True)
        return float(statistics.median(ours / sum(parts) for ours, parts in rounds))

    for layout in LAYOUTS:
        case = f"{layout}, disk"
        cost(case, "save", "bare", 1.1)
        for peer in PEERS:
            lead(case, "save", peer, 1)
        lead(case, "restore", "DCP", 2 if layout == "columns" else 3)
        lead(case, "restore", "ADIOS2", 1)
        cost(case, "cold restore", "bare", 1.2)
    cost("rows, disk", "save, CPU", "DCP", 0.25)
    lead("rows, tmpfs", "save", "DCP", 1)
    for case, what in (("rows, disk", "restore to columns"), ("3 ranks to 2", "restore")):
        lead(case, what, "DCP", 3)
        lead(case, what, "ADIOS2", 1)
    judge("trainer: time lost: background / blocking", lost_time, "<=", 0.333)
    for what, limit in (("save", 12), ("restore", 25)):
        lead("5,000 small, disk", what, "DCP", limit)
        judge(f"ten times the tensors: {what}: times as long", partial(growth, what), "<=", 12)
        at_most("replicated, disk", f"{what}, bytes", 1.02)
    cost("background, tmpfs", "stall", "memcpy", 1.25)
    lead("background, tmpfs", "stall", "DCP", 3)
    lead("background, replicated, tmpfs", "stall", "DCP", 1)
    at_most("background, tmpfs", "stall", 0.005, "shardkeep overlapped")
    for case, factor in ((GLUSTERFS, 1.15), (MOOSEFS, 1.3)):
        for who in ("shardkeep", "shardkeep direct"):
            cost(case, "save", "bare", factor, who)
            lead(case, "save", "DCP", 1, who)
        lead(case, "cold restore", "DCP", 1.25)
    for case in (nfs.NFS3, nfs.NFS4):
        for who in nfs.WORKLOADS:
            cost(case, "save", "bare", 1.2, who)
            at_most(case, "save, read / written", 0.01, who)
    # Columns have no target there: three quarters of their bytes go to other ranks first.
    cost(nfs.ONE_LINK, "save", "bare", 1.2, nfs.ROWS)
    for what in ("save", "cold restore"):
        cost(nfs.LATENCY, what, "bare", 1.5, nfs.ROWS)
        judge(f"{nfs.LATENCY}: {what}, calls: many / few tensors", partial(calls, what), "<=", 1.1)
    cost("local tier", "stall", "shardkeep", 1.1, LOCAL)
    sealed = partial(against_sum, "sealed", (4, "stall", "memcpy"), (1, "send", "bare send"))
    judge("local tier: sealed / (4 memcpy + bare send)", sealed, "<=", 1)
    at_most("local tier", "calls", 0, LOCAL)
    plain = (1.5, "restore, copy", "memcpy"), (1, "restore, hash", "memcpy")
    judge(
        "local tier: restore / (1.5 memcpy + hashing)",
        partial(against_sum, "restore", *plain),
        "<=",
        1,
    )
    lead("local tier", "restore", "DCP", 5, LOCAL)
    lead("local tier", "restore on one host", "DCP", 3, LOCAL)
    at_most("local tier", "memory, MiB beyond four shares", 256, LOCAL)
    at_most("idle, tmpfs", "idle step", 20e-6)
    at_most("incremental", "incremental, bytes", 0.03)
    for case in ("memory", "memory, 5 times the size"):
        at_most(case, "memory, MiB, blocking", 256)
        at_most(case, "memory, MiB beyond its share, background", 256)
    for phase in ("first save", "save", "restore"):
        for what in ("system calls", "metadata bytes", "messages"):
            cost("real ranks", f"{phase}, {what}", "4 ranks", 2, "64 ranks")
    for layout in LAYOUTS:
        for what, limit in (("first save", 2), ("restore", 2), ("MiB", 256)):
            at_most("16,384 simulated ranks", what, limit, layout)
    for way in ("write", "read"):
        cost("partitions, move", "move", "memcpy", 2, f"shardkeep {way}")
    for place in ("memory", "disk"):
        cost("partitions, commit", "commit", "bare", 1.2, f"shardkeep from {place}")
    at_most("partitions, 4 GiB", "epoch, MiB", 1024)
    for what in ("save", "restore", "restore to columns"):
        cost("rows, disk", what, "shardkeep", 1.15, "Python")
    cost("background, tmpfs", "stall", "shardkeep", 1.15, "Python")
    for what in ("save", "restore"):
        for who, factor in zip(LAUNCHED[1:], (1.15, 1.3), strict=True):
            cost("launchers, disk", what, "Python", factor, who)
    for what in ("push", "pull"):
        cost("S3", what, "rclone", 1)
    return found
