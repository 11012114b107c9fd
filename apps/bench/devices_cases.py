"""The cases of the device benchmark. Those of a group share buffers, which are slow to make."""

import contextlib
import gc
import itertools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from devices_report import Report
from devices_rig import (
    BareCopy,
    MemoryWatch,
    PinnedStager,
    State,
    count_waits,
    device_seconds,
    host_seconds,
    keep_busy,
    make_state,
    wait_for_stream,
)

import shardkeep as sk

QUEUED_SECONDS = 0.1
TRAINING_STEPS = 2
WAITS_STATE_BYTES = 5e8
ADAMW = {"AdamW": False, "fused AdamW": True}


@dataclass(frozen=True)
class Setting:
    state_bytes: float
    rounds: int
    bare: BareCopy
    report: Report
    chosen: set[str]

    def interleave(self, contenders: dict[str, Callable[[], float]]) -> dict[str, list[float]]:
        rounds = [{who: one() for who, one in contenders.items()} for _ in range(self.rounds)]
        return {who: [one[who] for one in rounds] for who in contenders}


def open_run(folder: Path, *, local: bool, overlap: bool = False) -> sk.Checkpointer:
    if local:
        return sk.Checkpointer(
            folder / "run", local_dir=folder, local_every_steps=1, overlap=overlap
        )
    # The state never changes, so only the first version is written out, and rounds are short.
    return sk.Checkpointer(folder / "run", incremental=True, keep_last=1, overlap=overlap)


class SkippedSaveError(RuntimeError):
    pass


class Saver:
    """Makes background saves, or local ones."""

    def __init__(self, ckpt: sk.Checkpointer, *, local: bool) -> None:
        self.ckpt, self._local, self._steps = ckpt, local, itertools.count(1)

    def start(self, state: State) -> None:
        if not self._local:
            self.ckpt.save_async(state, next(self._steps))
        elif not self.ckpt.step(state, next(self._steps)).saving_locally:
            raise SkippedSaveError("a step made no local save")

    def save(self, state: State) -> None:
        self.start(state)
        self.ckpt.wait()


@contextlib.contextmanager
def warm_saver(
    folder: Path, state: State, *, local: bool, overlap: bool = False
) -> Iterator[Saver]:
    """Its first saves are behind it, which make the staging memory or the two slots."""
    with open_run(folder, local=local, overlap=overlap) as ckpt:
        saver = Saver(ckpt, local=local)
        for _ in range(2):
            saver.save(state)
        yield saver


def judge_memory(setting: Setting, kind: str, watch: MemoryWatch) -> None:
    setting.report.at_most(f"{kind}: device memory taken, MiB", [watch.mebibytes()], 64)


def measure_stalls(setting: Setting, kind: str, saver: Saver, state: State) -> None:
    def stall(call: Callable[[], object], queued_seconds: float) -> float:
        """The work that was queued before the call does not count."""
        queued = device_seconds(lambda: None, queued_seconds)
        seconds = device_seconds(call, queued_seconds)
        saver.ckpt.wait()
        return seconds - queued

    report = setting.report
    with PinnedStager(state) as dcp:
        calls: dict[str, Callable[[], object]] = {
            "bare copy": setting.bare.to_host,
            "DCP": dcp.stage,
            "shardkeep": partial(saver.start, state),
        }
        for device, queued_seconds in (("idle device", 0), ("100 ms queued", QUEUED_SECONDS)):
            what = f"{kind}: stall, {device}"
            times = setting.interleave(
                {who: partial(stall, call, queued_seconds) for who, call in calls.items()}
            )
            report.note(f"{what}, s", times)
            for peer, limit in (("bare copy", 1.1), ("DCP", 1)):
                figure = f"{what}: shardkeep / {peer}"
                report.ratio_at_most(figure, times["shardkeep"], times[peer], limit)


def measure_restores(setting: Setting, folder: Path, state: State, *, local: bool) -> None:
    what = f"restore from {'slots' if local else 'the page cache'}"

    def restore(into: State) -> float:
        with open_run(folder, local=local) as ckpt:
            results: list[sk.Restored | None] = []
            seconds = device_seconds(lambda: results.append(ckpt.restore(into)))
        if results[0] is None or results[0].local != local:
            raise RuntimeError(f"there was no {what}")
        return seconds

    times = setting.interleave(
        {
            "bare copy": partial(device_seconds, setting.bare.to_device),
            "to CPU tensors": partial(restore, make_state(setting.state_bytes, "cpu")),
            "to the device": partial(restore, state),
        }
    )
    setting.report.note(f"{what}, s", times)
    slower = list(map(max, times["bare copy"], times["to CPU tensors"]))
    figure = f"{what}: to the device / the slower of the others"
    setting.report.ratio_at_most(figure, times["to the device"], slower, 1.2)


def save_and_restore(setting: Setting, folder: Path, *, local: bool) -> None:
    name = "local" if local else "background"
    state = make_state(setting.state_bytes)
    watch = MemoryWatch()
    with warm_saver(folder, state, local=local) as saver:
        if f"{name} stall" in setting.chosen:
            measure_stalls(setting, f"{name} save", saver, state)
            judge_memory(setting, f"{name} save", watch)
    del saver
    gc.collect()
    if f"{name} restore" in setting.chosen:
        measure_restores(setting, folder, state, local=local)


def measure_overlapped_call(setting: Setting, kind: str, saver: Saver, state: State) -> None:
    calls, fences = [], []
    for _ in range(setting.rounds):
        wait_for_stream()
        keep_busy(QUEUED_SECONDS)  # A call that waits for the device shows as over 100 ms.
        calls.append(1e3 * host_seconds(partial(saver.start, state)))
        fences.append(1e3 * host_seconds(saver.ckpt.fence))
        saver.ckpt.wait()
    setting.report.note(f"{kind}: on the host, ms", {"call": calls, "fence": fences})
    setting.report.at_most(f"{kind}: the call, ms", calls, 10)
    setting.report.at_most(f"{kind}: the fence on the host, ms", fences, 0.1)


def measure_training(setting: Setting, saver: Saver, state: State) -> None:
    def train(step_seconds: float, *, saves: bool) -> None:
        for _ in range(TRAINING_STEPS):
            if saves:
                saver.start(state)
            keep_busy(step_seconds)
            # As a loop that reads its loss does. None of the host's time in a save is then hidden.
            wait_for_stream()
            if saves:
                saver.ckpt.fence()

    def loop(step_seconds: float, *, saves: bool) -> float:
        seconds = device_seconds(partial(train, step_seconds, saves=saves))
        saver.ckpt.wait()
        return seconds / TRAINING_STEPS

    save_seconds = host_seconds(partial(saver.save, state))
    for room in (1.3, 2, 4):
        try:
            times = setting.interleave(
                {
                    "no saves": partial(loop, room * save_seconds, saves=False),
                    "a local save in each": partial(loop, room * save_seconds, saves=True),
                }
            )
            break
        except SkippedSaveError:
            saver.ckpt.wait()
    else:
        raise RuntimeError("local saves were skipped, in steps four times as long as one took")
    setting.report.note("overlap: a training step, s", times)
    lost = [100 * (saving / plain - 1) for plain, saving in zip(*times.values(), strict=True)]
    setting.report.at_most("overlap: training time lost to a local save at every step, %", lost, 2)


def overlap(setting: Setting, folder: Path) -> None:
    state = make_state(setting.state_bytes)
    watch = MemoryWatch()
    with warm_saver(folder, state, local=True, overlap=True) as saver:
        if "overlap call" in setting.chosen:
            measure_overlapped_call(setting, "overlap", saver, state)
            judge_memory(setting, "overlap", watch)
        if "overlap training" in setting.chosen:
            measure_training(setting, saver, state)
        if "overlap fused" in setting.chosen:
            state = make_state(setting.state_bytes, fused=True)
            saver.save(state)
            measure_overlapped_call(setting, "overlap, fused AdamW", saver, state)


def waits(setting: Setting, folder: Path) -> None:
    """It takes a small state with as many tensors, since it opens a run for each row."""
    kinds = {
        "background save": (False, False),
        "local save": (True, False),
        "overlapped local save": (True, True),
    }
    state_bytes = min(setting.state_bytes, WAITS_STATE_BYTES)
    for optimizer, fused in ADAMW.items():
        state, counted = make_state(state_bytes, fused=fused), {}
        for kind, (local, overlapped) in kinds.items():
            with (
                tempfile.TemporaryDirectory(dir=folder) as own,
                warm_saver(Path(own), state, local=local, overlap=overlapped) as saver,
            ):
                counted[kind] = [float(count_waits(partial(saver.save, state)))]
        with tempfile.TemporaryDirectory(dir=folder) as own, sk.Checkpointer(f"{own}/run") as ckpt:
            counted["blocking save"] = [float(count_waits(partial(ckpt.save, state, 1)))]
        setting.report.note(f"waits in a save of {state_bytes / 1e9:.2g} GB, {optimizer}", counted)
        for kind, values in counted.items():
            setting.report.at_most(f"{kind}, {optimizer}: waits for the device", values, 4)


# On a GPU the waits are counted by a profiler, which slows later launches. So they come last.
GROUPS: dict[tuple[str, ...], Callable[[Setting, Path], None]] = {
    ("background stall", "background restore"): partial(save_and_restore, local=False),
    ("local stall", "local restore"): partial(save_and_restore, local=True),
    ("overlap call", "overlap training", "overlap fused"): overlap,
    ("waits",): waits,
}
