import atexit
import os
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

from . import _core
from ._errors import MisuseError
from ._launch.communicator import (
    check_launch,
    end_without_abort,
    group_size,
    handle_of,
    spans_job,
)
from ._launch.launchers import is_under_torchrun
from ._launch.swallowed_errors import watch_swallowed_errors
from ._notes import Metrics, Notes
from ._options import Load, Options, WarmStart
from ._results import Info, Mirrored, Restored, Saved, restored_from
from ._state.index import State
from ._state.snapshots import Snapshots
from ._state.step_fences import StepFences
from ._state.walk import NO_STATE, core_state
from ._torch.loader_workers import shield_loader_workers
from ._torch.release import warn_of_old_pytorch
from ._tree.nearest_json import nearest_json
from ._tree.unread import UnreadTensors

if TYPE_CHECKING:
    from mpi4py import MPI

OPEN: "weakref.WeakSet[Checkpointer]" = weakref.WeakSet()


@atexit.register
def end_open_checkpointers() -> None:
    """Their threads may call Python, so they must end before it does."""
    for ckpt in list(OPEN):
        ckpt._core.release()


def shield_workers() -> None:
    shield_loader_workers({signal for ckpt in OPEN for signal in ckpt._stop_signals})


class Pending:
    """A save that runs in the background."""

    def __init__(self, save: _core.Pending) -> None:
        self._save = save

    def wait(self) -> Saved:
        """Collective. Returns the version and its cost if it is committed, or raises its error.

        An error after the commit, as from a hook, comes out of the Checkpointer's next call.
        """
        return self._save.wait()  # This frame tells `watch_swallowed_errors` whose error it is.


class Checkpointer:
    """The one writer of a run folder.

    Making one is collective. It creates the folder if need be, takes its lock, and clears what a
    crash left. `comm` is an mpi4py communicator, by default the whole job, and the other keywords
    are those of `Options`.

    All ranks make the collective calls in the same order, and get the same result or error. Only
    rank 0's metrics are kept. The end of a `with` block calls `close`. If a background save fails
    and no call raises its error, the process exits with 1 in place of 0.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        *,
        comm: "MPI.Comm | None" = None,
        **options: Unpack[Options],
    ) -> None:
        warn_of_old_pytorch()
        given: dict[str, Any] = dict(options)
        given["config"] = partial(nearest_json, options.get("config"), "config")
        given["metadata"] = [
            partial(lambda call: nearest_json(call(), "metadata", collective=False), call)
            for call in options.get("metadata", ())
        ]
        if isinstance(local_dir := options.get("local_dir"), os.PathLike):
            given["local_dir"] = os.fspath(local_dir)
        if hook := options.get("on_restore_end"):
            given["on_restore_end"] = lambda fields: hook(restored_from(fields))
        self._overlap = bool(options.get("overlap"))
        self._snapshots, self._fences, self._last_step = Snapshots(), StepFences(self.fence), 0
        self._core = _core.Checkpointer(handle_of(comm), os.fspath(run), given)
        self._unread = UnreadTensors(self._core.is_root())
        self._spans_job, self._group_size = spans_job(comm), group_size(comm)
        signals = options.get("stop_signals")
        signals = _core.default_stop_signals() if signals is None else signals
        self._stop_signals = signals if options.get("stop_on_signal") else ()
        OPEN.add(self)
        watch_swallowed_errors()
        shield_workers()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: object
    ) -> None:
        # After an exception the other ranks may never come, so nothing collective is done.
        if error is None:
            self.close()
        elif not isinstance(error, SystemExit):
            self._end(self._core.abandon)
        else:
            self._end(self._core.leave if error.code in (None, 0) else self._core.release)

    def _end(self, how: Callable[[], None]) -> None:
        try:
            how()
        finally:
            self._stop_signals = ()
            self._fences.remove()
            shield_workers()

    def _to_save(self, state: State, step: int) -> Callable[[], _core.State]:
        """The core calls the result if it saves, and raises that call's error on all ranks."""
        if self._fences.hooks and step != self._last_step:
            self.fence()  # The optimizer may have left a step out.
        self._last_step = step
        return lambda: self._declare(state, step)

    def _declare(self, state: State, step: int) -> _core.State:
        self._snapshots.require_fresh(state, step)
        if self._overlap:
            self._fences.add(state)
        return core_state(state, self._overlap)

    def restore(
        self,
        state: State,
        *,
        init_from: WarmStart | str | os.PathLike[str] | None = None,
        **load: Unpack[Load],
    ) -> Restored | None:
        """Collective. Loads the run's newest save in place, or else `init_from`.

        The result is None if there is neither. The other keywords are those of `Load`, and apply
        only to the run's own save: for `init_from`, give them to a `WarmStart`.
        """
        start = init_from if isinstance(init_from, WarmStart) else WarmStart(init_from or "")
        shield_workers()  # PyTorch may have been imported since.
        check_launch(self._group_size)  # The process group may be the newer one.
        result = restored_from(
            self._core.restore(partial(core_state, state), start._keywords, load)
        )
        self._snapshots = Snapshots()
        self._snapshots.note(state, result.step if result else 0)
        return result

    def step(
        self,
        state: State,
        step: int,
        metrics: Metrics = None,
        *,
        epoch: int | None = None,
        extra: Any = None,
    ) -> _core.Stepped:
        """Collective. Call it after each training step. It logs the metrics, and saves when due.

        `epoch` is the number of epochs that are complete, and `extra` is stored with the version.
        """
        if type(state) is not dict and not isinstance(state, Mapping):
            raise MisuseError(NO_STATE)
        self._snapshots.note_step(state, step)
        notes = Notes(self._unread).of_step(metrics, epoch, extra)
        stepped = self._core.step(self._to_save(state, step), step, notes)
        if stepped.stop and stepped.cause in ("request", "command") and is_under_torchrun():
            stepped.exit_code = 0  # It answers any other code with a restart.
        if stepped.stop and self._spans_job:
            atexit.register(end_without_abort)
        return stepped

    def save(
        self,
        state: State,
        step: int,
        metrics: Metrics = None,
        *,
        epoch: int | None = None,
        extra: Any = None,
    ) -> Saved:
        """Collective. Returns the version and its cost once it is durable and current."""
        check_launch(self._group_size)
        notes = Notes(self._unread).of_save(metrics, epoch, extra)
        return self._core.save(self._to_save(state, step), step, notes)

    def save_async(
        self,
        state: State,
        step: int,
        metrics: Metrics = None,
        *,
        epoch: int | None = None,
        extra: Any = None,
    ) -> Pending:
        """Collective. Returns once the state is captured. It first waits for the save before."""
        check_launch(self._group_size)
        notes = Notes(self._unread).of_save(metrics, epoch, extra)
        return Pending(self._core.save_async(self._to_save(state, step), step, notes))

    def fence(self) -> None:
        """Local. With `overlap`, waits until the tensors may change. An optimizer of the state
        calls it before it steps.
        """
        self._core.fence()

    def wait(self) -> int | None:
        """Collective. Waits for the save in flight. Returns the last version that was committed."""
        return self._core.wait()

    def finish(self, state: State) -> None:
        """Collective. Saves the last step given to `step` if it is unsaved, and waits."""
        check_launch(self._group_size)
        self._core.finish(self._to_save(state, self._last_step))

    def snapshot(self, name: str) -> None:
        """Collective. Keeps the current version under a name."""
        self._core.snapshot(name)

    def switch_to(self, version: int | str) -> None:
        """Collective. Makes a version, `"step=900"` or a snapshot current. No tensor changes."""
        self._core.switch_to(str(version))

    def info(self) -> Info | None:
        """Collective. The metadata of the save that `restore` would take, or None."""
        fields = self._core.info()
        return None if fields is None else Info(**fields)

    def mirrored(self) -> Mirrored:
        """Collective. How far `save_to` is behind."""
        return Mirrored(*self._core.mirrored())

    def close(self) -> None:
        """Collective. Waits for all work, and releases the run."""
        self._end(self._core.close)

    def has_checkpoint(self) -> bool:
        """Local. Whether the run has a version. It reads no file."""
        return self._core.has_checkpoint()

    def log(self, step: int, stats: Mapping[str, Any]) -> None:
        """Local. Adds a line to the stats of the next version."""
        notes = Notes(self._unread)
        converted = notes.convert(stats, "stats", collective=False)
        self._core.log(step, converted, notes.reader("stats", "extra"))

    def request_save(self) -> None:
        """Local. All ranks save at the same later `step`."""
        self._core.request_save()

    def request_stop(self) -> None:
        """Local. All ranks save at the same later `step`, which says stop."""
        self._core.request_stop()
