"""The tables of docs/benchmark.md and docs/performance.md, by their names there."""

import os
import re
from functools import partial
from pathlib import Path

import nfs
from cases import LAUNCHED, LAYOUTS
from local import LOCAL
from network import GLUSTERFS, MOOSEFS
from samples import Samples

Table = list[list[str]]
ROWS = "rows, disk"


def figure(samples: Samples, case: str, what: str, who: str = "shardkeep", scale: float = 1) -> str:
    return f"{float(f'{samples.median(case, what, who) * scale:.3g}'):g}"


def ranged(samples: Samples, case: str, what: str, who: str = "shardkeep") -> str:
    values = samples.best(case, what, who)
    return f"{samples.median(case, what, who):.2f} ({min(values):.2f}-{max(values):.2f})"


def beside_dcp(samples: Samples, case: str, what: str, who: str = "shardkeep") -> list[str]:
    return [ranged(samples, case, what, who), ranged(samples, case, what, "DCP")]


def layouts(samples: Samples) -> Table:
    table = [["seconds", "shardkeep", "DCP"]]
    for title, what in (
        ("save", "save"),
        ("restore from disk", "cold restore"),
        ("restore from the page cache", "restore"),
    ):
        table += [
            [f"{title}, {one}", *beside_dcp(samples, f"{one}, disk", what)] for one in LAYOUTS
        ]
    return table + [
        [title, *beside_dcp(samples, case, what)]
        for title, case, what in (
            ("the same, saved by rows and restored by columns", ROWS, "restore to columns"),
            ("the same, saved on 3 ranks and restored on 2", "3 ranks to 2", "restore"),
            ("stall of a background save", "background, tmpfs", "stall"),
            ("the same, replicated", "background, replicated, tmpfs", "stall"),
            ("save to tmpfs, rows", "rows, tmpfs", "save"),
            ("5,000 tensors of 16 KiB, save", "5,000 small, disk", "save"),
            ("5,000 tensors of 16 KiB, restore", "5,000 small, disk", "restore"),
        )
    ]


def costs(samples: Samples) -> Table:
    of = partial(figure, samples)
    stall = partial(of, "background, tmpfs")
    overlapped, larger = "shardkeep overlapped", "memory, 5 times the size"
    blocking, background = "memory, MiB, blocking", "memory, MiB beyond its share, background"
    waiting = of("idle, tmpfs", "idle step, cores of a waiting I/O thread", scale=100)
    changed, written = (
        of("incremental", f"incremental, {what}", scale=100) for what in ("bytes changed", "bytes")
    )
    return [
        ["what", "cost"],
        ["a `step` that does not save", f"{of('idle, tmpfs', 'idle step', scale=1e6)} µs"],
        [
            "the stall of a background save",
            f"{samples.ratio('background, tmpfs', 'stall', 'shardkeep', 'memcpy'):.1f} times "
            "a memcpy of the state",
        ],
        ["the call that starts an overlapped capture", f"{stall('stall', overlapped, 1e3)} ms"],
        [
            "its fence, after 0.25 s of work",
            f"{stall('stall, fence after 0.25 s', overlapped, 1e3)} ms",
        ],
        ["an I/O thread that waits for other ranks", f"{waiting}% of a core"],
        [
            f"an incremental save with {changed}% changed",
            f"{written}% written, in {of('incremental', 'incremental')} s",
        ],
        [
            "memory beside the tensors, blocking",
            f"{of('memory', blocking)} MiB; {of(larger, blocking)} MiB at 5 times the size",
        ],
        [
            "memory beside the tensors and their copy, background",
            f"{of('memory', background)} MiB; {of(larger, background)} MiB at 5 times the size",
        ],
        [
            "50,000 tensors of 16 KiB",
            f"{of('50,000 small, disk', 'save')} s to save, "
            f"{of('50,000 small, disk', 'restore')} s to restore",
        ],
        [
            "replicated state",
            f"{of('replicated, disk', 'save, bytes', scale=100)}% of one copy is written, "
            f"and {of('replicated, disk', 'restore, bytes', scale=100)}% read",
        ],
    ]


def trainer(samples: Samples) -> Table:
    ways = ("no saves", "blocking", "background")
    return [
        ["", *ways],
        ["seconds", *(ranged(samples, "trainer", "40 steps", way) for way in ways)],
    ]


def python(samples: Samples) -> Table:
    def row(title: str, what: str) -> list[str]:
        return [title, *(ranged(samples, "launchers, disk", what, who) for who in LAUNCHED)]

    return [
        ["seconds", "mpirun", "torchrun", "`dcp.save` and `dcp.load`, under torchrun"],
        row("save", "save"),
        row("restore from the page cache", "restore"),
        [
            "stall of a background save",
            ranged(samples, "background, tmpfs", "stall", "Python"),
            "",
            "",
        ],
    ]


def network(samples: Samples) -> Table:
    table = [["seconds", "shardkeep", "shardkeep, direct writer", "DCP", "bare"]]
    for name, case in (("MooseFS", MOOSEFS), ("GlusterFS", GLUSTERFS)):
        save, restore = (partial(ranged, samples, case, what) for what in ("save", "cold restore"))
        table += [
            [f"{name}, save", save(), save("shardkeep direct"), save("DCP"), save("bare")],
            [f"{name}, cold restore", restore(), "", restore("DCP"), restore("bare")],
        ]
    return table


def on_nfs(samples: Samples) -> Table:
    def row(case: str, what: str, who: str) -> list[str]:
        seconds = [ranged(samples, case, what, one) for one in (who, "bare")]
        read = ""
        if what == "save":
            read = f"{samples.median(case, 'save, read / written', who):.2%}"
        calls = f"{samples.median(case, f'{what}, calls', who):.0f}"
        return [case, f"{what}, {who}", *seconds, calls, read]

    return [
        ["mount", "what", "shardkeep, seconds", "bare", "NFS calls", "read, of the bytes written"],
        *(row(case, "save", who) for case in (nfs.NFS3, nfs.NFS4) for who in nfs.WORKLOADS),
        *(row(nfs.ONE_LINK, "save", who) for who in (nfs.ROWS, nfs.COLUMNS)),
        *(
            row(nfs.LATENCY, what, who)
            for what in ("save", "cold restore")
            for who in (nfs.ROWS, nfs.MANY)
        ),
    ]


def local_saves(samples: Samples) -> Table:
    of, ours = partial(figure, samples, "local tier"), partial(ranged, samples, "local tier")

    def cold(what: str) -> str:
        return f"{of(what)} s from a version, and {of(what, 'DCP')} s for DCP"

    return [
        ["", "local save", "for comparison"],
        [
            "stall, seconds",
            ours("stall", LOCAL),
            f"{of('stall')} s for a version, "
            f"which is committed {of('stall, rest of the save')} s later",
        ],
        [
            "until the save and its copy are sealed",
            ours("sealed", LOCAL),
            f"{of('send', 'bare send')} s for a bare send",
        ],
        ["restore", ours("restore", LOCAL), cold("restore")],
        [
            "restore on one rank, with the other host lost",
            ours("restore on one host", LOCAL),
            cold("restore on one host"),
        ],
        ["calls on the shared file system", of("calls", LOCAL), ""],
        ["memory beside the slots, MiB", of("memory, MiB beyond four shares", LOCAL), ""],
    ]


def real_ranks(samples: Samples) -> Table:
    counts = ("messages", "metadata bytes", "system calls")
    return [["64 ranks over 4", *counts]] + [
        [
            phase,
            *(
                f"{samples.ratio('real ranks', f'{phase}, {what}', '64 ranks', '4 ranks'):.2f}"
                for what in counts
            ),
        ]
        for phase in ("first save", "save", "restore")
    ]


def simulated_ranks(samples: Samples) -> Table:
    of = partial(figure, samples, "16,384 simulated ranks")
    rows = {
        "plan a first save, seconds": "first save",
        "plan a restore, seconds": "restore",
        "memory, MiB": "MiB",
    }
    return [["", *LAYOUTS]] + [
        [title, *(of(what, layout) for layout in LAYOUTS)] for title, what in rows.items()
    ]


def partitions(samples: Samples) -> Table:
    move = partial(figure, samples, "partitions, move", "move", scale=1e3)
    commit = partial(figure, samples, "partitions, commit", "commit")
    large = partial(figure, samples, "partitions, 4 GiB")
    return [
        ["what", "cost"],
        [
            "256 MiB to and from `Place::memory`",
            f"{move('shardkeep write')} ms and {move('shardkeep read')} ms, "
            f"where memcpy takes {move('memcpy')} ms",
        ],
        [
            "a commit of 1 GiB from memory, and from disk",
            f"{commit('shardkeep from memory')} s and {commit('shardkeep from disk')} s, "
            f"where bare takes {commit('bare')} s",
        ],
        [
            "one epoch and a commit of a 4 GiB table on disk, run once",
            f"{large('epoch')} s, with {large('epoch, MiB')} MiB a rank",
        ],
    ]


def transfers(samples: Samples) -> Table:
    return [["seconds", "shardkeep", "`rclone copy`"]] + [
        [what, *(ranged(samples, "S3", what, who) for who in ("shardkeep", "rclone"))]
        for what in ("push", "pull")
    ]


def machine() -> Table:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return [
        ["processor", "cores", "memory"],
        ["".join(processor), str(os.cpu_count()), f"{memory:.0f} GiB"],
    ]


def all_tables(one_host: Samples, shared: Samples) -> dict[str, Table]:
    makers = (layouts, costs, trainer, python, real_ranks, simulated_ranks, partitions, transfers)
    tables = {make.__name__: make(one_host) for make in makers}
    return tables | {
        "network": network(shared),
        "nfs": on_nfs(shared),
        "local_saves": local_saves(shared),
        "machine": machine(),
    }
