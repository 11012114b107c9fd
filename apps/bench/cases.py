"""The cases. In each round, every contender of a case has its turn."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import scaling
from case import OURS, Case, Cases, Shapes, clear, drop_from_cache, fill_cache
from contenders import MPIRUN, run_once
from local import local_tier
from transfers import time_transfers

LAYOUTS = ("rows", "columns", "flat", "replicated")
LAUNCHED = ("Python", "Python, torchrun", "Python in dcp, torchrun")
BARE = ["bare", "bare shared", "bare direct", "bare direct shared"]


def gpt2() -> Shapes:
    width = 768
    layer = [[width]] * 4
    for rows, columns in ((1, 3), (1, 1), (1, 4), (4, 1)):
        layer += [[rows * width, columns * width], [columns * width]]
    return [[50257, width], [1024, width], *layer * 12]


def save_and_restore(case: Case, names: list[str], shapes: Shapes, layout: str, cold: bool) -> None:
    case.warm_up(names, "save", shapes, layout)
    for who in case.turns(names):
        path = case.folder / who
        case.note("save", who, case.ask(who, "save", shapes, layout))
        if cold and who not in ("DCP tuned", "shardkeep direct"):  # They differ only in saving.
            drop_from_cache(path)
            case.note("cold restore", who, case.ask(who, "restore", shapes, layout))
        if "direct" not in who and who not in ("DCP tuned", "bare shared"):
            fill_cache(path)
            case.note("restore", who, case.ask(who, "restore", shapes, layout))
            if (
                cold
                and layout == "rows"
                and len(shapes[0]) == 2
                and who not in ("bare", "safetensors")
            ):
                case.note("restore to columns", who, case.ask(who, "restore", shapes, "columns"))
        clear(path, who)


def resize(case: Case, shapes: Shapes) -> None:
    names = ["shardkeep", "DCP", "ADIOS2"]
    for who in set(case.turns(names)):
        case.ask(who, "save", shapes, ranks=3)
        case.contenders.close()
    for who in case.turns(names):
        fill_cache(case.folder / who)
        case.note("restore", who, case.ask(who, "restore", shapes))


def repeat(
    case: Case,
    task: str,
    names: list[str],
    shapes: Shapes,
    keep: bool = False,
    layout: str = "rows",
) -> None:
    """One task that the hosts carry out whole. With `keep`, each save needs the one before."""
    if keep:
        case.ask(names[0], task, shapes)
    else:
        case.warm_up(names, task, shapes, layout)
    for who in case.turns(names):
        case.note(task, who, case.ask(who, task, shapes, layout))
        if not keep and not (task == "commit" and who.startswith(OURS)):
            clear(case.folder / who, who)


def memory(case: Case, shapes: Shapes) -> None:
    case.contenders.close()  # What an earlier case has left would hide growth.
    case.note("memory", "shardkeep", case.ask("shardkeep", "memory", shapes, "columns"))


def trainer(case: Case) -> None:
    """Forty steps, from the tenth on, with a save after each tenth."""
    model = "--layers 4 --width 512 --context 32 --batch 4 --shard flat --steps 50 --no-plots"
    ways = {
        "no saves": "--save-every 0",
        "blocking": "--save-every 10 --blocking",
        "background": "--save-every 10",
    }
    for way in case.turns(list(ways)):
        command = [
            *MPIRUN,
            "2",
            "shardkeep-train",
            "--dir",
            str(case.folder / way),
            "--log-every",
            "10",
        ]
        with subprocess.Popen(
            [*command, *f"{model} {ways[way]}".split()],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as job:
            times = [time.perf_counter() for line in job.stdout or () if line.startswith(b"step")]
        if job.returncode != 0:
            raise RuntimeError("the trainer failed")
        case.note("40 steps", way, {"": times[-1] - times[0]})
        clear(case.folder / way, way)


def large_table(case: Case) -> None:
    """One epoch of a million entities with 1,024 dimensions, which is 4 GiB."""
    edges, run = case.folder / "edges.tsv", str(case.folder / "run")
    edges.write_text("".join(f"e{i}\te{i + 1}\n" for i in range(0, 1 << 20, 2)))
    flags = "--dim 1024 --partitions 32 --place disk --epochs 1 --negatives 2 --held-out 4"
    command = ["shardkeep-embed", "--dir", run, "--edges", str(edges), "--keep-order"]
    start = time.perf_counter()
    job = subprocess.Popen([*MPIRUN, "2", *command, *flags.split()], stdout=sys.stderr)
    _, status, usage = os.wait4(job.pid, 0)  # It has the peak of the largest process.
    if status != 0:
        raise RuntimeError("the trainer failed")
    case.note(
        "epoch", "shardkeep", {"": time.perf_counter() - start, "MiB": usage.ru_maxrss / 1024}
    )
    subprocess.run(["shardkeep", "verify", run], stdout=sys.stderr, check=True)


def transfers(case: Case, shapes: Shapes) -> None:
    case.ask("shardkeep", "save", shapes)
    case.contenders.close()
    (case.folder / "shardkeep").rename(case.folder / "run")
    for what, who, seconds in time_transfers(case.folder, case.rounds):
        case.note(what, who, {"": seconds})


def real_ranks(case: Case) -> None:
    case.contenders.close()
    for ranks in (4, 64):
        (case.folder / str(ranks)).mkdir()
        case.note("", f"{ranks} ranks", scaling.count(ranks, case.folder / str(ranks)))


def simulated_ranks(case: Case) -> None:
    for layout in case.turns(list(LAYOUTS)):
        case.note("", layout, run_once("shardkeep-bench-planner", layout))


def all_cases(quick: bool, manual: bool) -> Cases:
    """A case with `tmpfs` in its name runs there. Quick ones leave out Adam's two moments.

    With `manual`, only the first case has other peers than DCP, as in the manual.
    """
    main, small = gpt2() * (1 if quick else 3), [[4096]] * 5000
    peers = ["DCP", "DCP tuned", "TorchSnapshot", "safetensors", "ADIOS2"]

    def both(
        names: list[str], shapes: Shapes, layout: str = "rows", cold: bool = False
    ) -> Callable[[Case], None]:
        return partial(
            save_and_restore, names=["shardkeep", *names], shapes=shapes, layout=layout, cold=cold
        )

    cases = {
        "rows, disk": both([*BARE, *peers, "HDF5", "Python", "shardkeep direct"], main, cold=True)
    }
    stalls = ["shardkeep", "shardkeep overlapped", "memcpy", "Python", "DCP", "DCP tuned"]
    cases["background, tmpfs"] = partial(repeat, task="stall", names=stalls, shapes=main)
    if quick:
        return cases
    others = peers[:2] if manual else [*BARE, *peers]
    hdf5 = [] if manual else ["HDF5"]
    cases["columns, disk"] = both([*others, *hdf5], main, "columns", cold=True)
    for layout in ("flat", "replicated"):
        cases[f"{layout}, disk"] = both(others, main, layout, cold=True)
    partitions, moves = [[1 << 18, 256]] * 4, ["memcpy", "shardkeep write", "shardkeep read"]
    commits = [*BARE, "shardkeep from memory", "shardkeep from disk"]
    return cases | {
        "rows, tmpfs": both([who for who in [*others, *hdf5] if "direct" not in who], main),
        "background, replicated, tmpfs": partial(
            repeat,
            task="stall",
            names=["shardkeep", "DCP", "DCP tuned"],
            shapes=main,
            layout="replicated",
        ),
        "launchers, disk": partial(
            save_and_restore, names=list(LAUNCHED), shapes=main, layout="rows", cold=False
        ),
        "5,000 small, disk": both(["DCP", "DCP tuned"], small),
        "50,000 small, disk": both([], small * 10),
        "3 ranks to 2": partial(resize, shapes=main),
        "trainer": trainer,
        "local tier": partial(local_tier, shapes=main),
        "idle, tmpfs": partial(repeat, task="idle step", names=["shardkeep"], shapes=[], keep=True),
        "incremental": partial(
            repeat,
            task="incremental",
            names=["shardkeep"],
            shapes=sorted(main, key=len, reverse=True),
            keep=True,
        ),
        "memory": partial(memory, shapes=main),
        "memory, 5 times the size": partial(memory, shapes=main * 5),
        "partitions, move": partial(repeat, task="move", names=moves, shapes=partitions),
        "partitions, commit": partial(repeat, task="commit", names=commits, shapes=partitions),
        "partitions, 4 GiB": large_table,
        "real ranks": real_ranks,
        "16,384 simulated ranks": simulated_ranks,
        "S3": partial(transfers, shapes=main),
    }
