"""Counts what a rank does in a job of some size. counts/main.cpp is the job."""

import re
from collections import Counter
from pathlib import Path

from contenders import MPIRUN, PEERS, Figures, run_once

# How often a rank waits depends on time, and not on the work.
WAITING = "sched_yield,clock_nanosleep,futex,poll,epoll_wait,gettimeofday,clock_gettime"


def calls_by_phase(trace: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    phase = ""
    for line in trace.read_text().splitlines():
        if mark := re.search(r'"/mark/([^"]*)"', line):
            phase = mark[1]
        elif phase and "resumed>" not in line:
            counts[phase] += 1
    return counts


def count(ranks: int, folder: Path) -> Figures:
    """Of the busiest rank other than 0."""
    monitor = ["--mca", "pml", "ob1,monitoring", "--mca", "pml_monitoring_enable", "1"]
    monitor += ["--mca", "mpi_yield_when_idle", "1"]
    traced = (
        f'exec "$0" -f -qq --seccomp-bpf -e "trace=!{WAITING}" -o "$1/$PMIX_RANK" "$2" "$1/run"'
    )
    figures = run_once(
        *MPIRUN, str(ranks), *monitor,
        "sh", "-c", traced, f"{PEERS}/bin/strace", str(folder), "shardkeep-bench-counts",
    )  # fmt: skip
    calls = [calls_by_phase(folder / str(rank)) for rank in range(1, ranks)]
    for phase in calls[0]:
        figures[f"{phase}, system calls"] = max(one[phase] for one in calls)
    return figures
