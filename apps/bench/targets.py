"""The figures that shardkeep aims for, worked out from the samples of one run."""

import contextlib
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from cases import LAYOUTS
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

    def lead(case: str, what: str, peer: str, limit: float) -> None:
        ratio = partial(samples.ratio, case, what, peer, "shardkeep")
        judge(f"{case}: {what}: {peer} / shardkeep", ratio, ">=", limit)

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
    at_most("background, tmpfs", "stall", 0.005, "shardkeep overlapped")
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
    for what in ("push", "pull"):
        cost("S3", what, "rclone", 1)
    return found
