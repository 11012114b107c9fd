"""The figures that shardkeep aims for, worked out from the medians of one run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

LAYOUTS = ("rows", "columns", "flat", "replicated")

# By case, what was measured, and who.
Medians = dict[tuple[str, str, str], float]


@dataclass
class Verdict:
    figure: str
    value: float
    target: str
    reached: bool


def verdicts(medians: Medians) -> list[Verdict]:
    """Leaves out the figures whose measurements were not made."""
    found = []

    def best(who: str, case: str, what: str) -> float:
        """`DCP` stands for the fastest of its variants."""
        values = [
            v for key, v in medians.items() if key[:2] == (case, what) and key[2].startswith(who)
        ]
        if not values:
            raise KeyError(case)
        return min(values)

    ours = partial(best, "shardkeep")

    def judge(figure: str, value: Callable[[], float], sense: str, limit: float) -> None:
        try:
            number = value()
        except KeyError:
            return
        reached = number <= limit if sense == "<=" else number >= limit
        found.append(Verdict(figure, number, f"{sense} {limit:g}", reached))

    def cost(figure: str, case: str, what: str, peer: str, limit: float) -> None:
        judge(
            f"{figure}: times {peer}",
            lambda: ours(case, what) / best(peer, case, what),
            "<=",
            limit,
        )

    def lead(figure: str, case: str, what: str, peer: str, limit: float) -> None:
        judge(
            f"{figure}: times faster than {peer}",
            lambda: best(peer, case, what) / ours(case, what),
            ">=",
            limit,
        )

    def at_most(figure: str, case: str, what: str, limit: float, unit: float = 1) -> None:
        judge(figure, lambda: ours(case, what) * unit, "<=", limit)

    def ratio(case: str, what: str, who: str, peer: str) -> float:
        return best(who, case, what) / best(peer, case, what)

    def growth(what: str) -> float:
        return ours("50,000 small, tmpfs", what) / ours("5,000 small, tmpfs", what)

    cost("stall", "background", "stall", "memcpy", 1.25)
    lead("stall", "background", "stall", "DCP", 3)
    at_most("overlapped call, ms", "background", "overlapped call", 5, 1e3)
    at_most("a step that does not save, microseconds", "overheads", "idle step", 20, 1e6)
    for layout in LAYOUTS:
        cost(f"save to disk, {layout}", f"{layout}, disk", "save", "bare", 1.1)
        lead(f"save to disk, {layout}", f"{layout}, disk", "save", "DCP", 1)
    for layout in LAYOUTS:
        lead(f"cached restore, {layout}", f"{layout}, disk", "restore", "DCP", 3)
        lead(f"cached restore, {layout}", f"{layout}, disk", "restore", "ADIOS2", 1.5)
    lead("cached restore, rows to columns", "rows, disk", "restore to columns", "DCP", 3)
    lead("cached restore, 3 ranks to 2", "3 ranks to 2", "restore", "DCP", 3)
    for layout in LAYOUTS:
        cost(f"cold restore, {layout}", f"{layout}, disk", "cold restore", "bare", 1.15)
    for what in ("bytes written", "bytes read"):
        at_most(f"replicated, {what}: times the state", "replicated, disk", what, 1.02)
    for what in ("save", "restore"):
        for medium in ("disk", "tmpfs"):
            lead(f"5,000 small tensors, {what}, {medium}", f"5,000 small, {medium}", what, "DCP", 8)
        judge(f"ten times the tensors, {what}: times as long", partial(growth, what), "<=", 12)
    at_most("incremental, percent written", "incremental", "bytes written", 3, 100)
    for case in ("memory", "memory, 5 times the size"):
        at_most(f"{case}: blocking, extra MiB", case, "blocking memory", 256)
        at_most(f"{case}: background, MiB beyond its share", case, "background memory", 256)
    for layout in LAYOUTS:
        at_most(f"planner, {layout}, seconds", f"planner, {layout}", "plan", 2)
        at_most(f"planner, {layout}, MiB", f"planner, {layout}", "plan memory", 256)
    for way in ("write", "read"):
        judge(
            f"a partition in memory, {way}: times memcpy",
            partial(ratio, "partitions", "move", f"shardkeep {way}", "memcpy"),
            "<=",
            2,
        )
    for place in ("memory", "disk"):
        cost(
            f"commit of partitions from {place}", "partitions", f"commit from-{place}", "bare", 1.25
        )
    at_most("a 4 GiB table on disk, MiB of a rank", "partitions, 4 GiB", "peak memory", 1024)
    for case, what in (
        ("rows, disk", "save"),
        ("rows, disk", "restore"),
        ("rows, disk", "restore to columns"),
        ("background", "stall"),
    ):
        judge(
            f"Python, {what}: times C++",
            partial(ratio, case, what, "Python", "shardkeep"),
            "<=",
            1.15,
        )
    for what in ("push", "pull"):
        cost(what, "S3", what, "rclone", 1)
    return found
