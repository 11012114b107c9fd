"""Looks at a run from outside, with no lock."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from . import _core
from ._launch.communicator import handle_to_read
from ._options import S3, Load, ReaderOptions
from ._results import Damage, Info, Listing, Restored, Verification, restored_from
from ._state.index import State
from ._state.walk import core_state
from ._torch.release import warn_of_old_pytorch
from ._tree.nearest_json import nearest_json

if TYPE_CHECKING:
    from mpi4py import MPI


def verification_from(fields: dict[str, Any]) -> Verification:
    damage = [Damage(*one) for one in fields.pop("damage")]
    return Verification(**fields, damage=damage)


class Reader:
    """Restores from a run, a version or a snapshot, with no lock.

    Making one is collective. `address` is `RUN`, `RUN@42`, `RUN@step=900` or `RUN@NAME`, where
    `RUN` may be `s3://BUCKET/PREFIX`. The other keywords are those of `ReaderOptions`.

    `comm` is by default the whole job. A process that is alone, or is the child of a rank, reads by
    itself and starts no MPI.
    """

    def __init__(
        self,
        address: str | os.PathLike[str],
        *,
        comm: "MPI.Comm | None" = None,
        **options: Unpack[ReaderOptions],
    ) -> None:
        warn_of_old_pytorch()
        self._core = _core.Reader(handle_to_read(comm), os.fspath(address), options)

    def restore(self, state: State, **load: Unpack[Load]) -> Restored | None:
        """Collective. Loads the components that the state has, and skips the others."""
        return restored_from(self._core.restore(core_state(state), load))

    def info(self) -> Info | None:
        """Collective. The version's metadata, or None if the run has never saved."""
        fields = self._core.info()
        return None if fields is None else Info(**fields)

    def verify(self) -> Verification:
        """Collective. Checks every stored byte. The ranks share the work."""
        return verification_from(self._core.verify())

    def wait_for_newer(self, timeout_seconds: float) -> int | None:
        """Collective. Waits for a version above the last one that was waited for or restored.

        From then on the Reader means that version. Returns None if none comes in time.
        """
        return self._core.wait_for_newer(timeout_seconds)

    def wait_for_next(self, timeout_seconds: float, *, hold_seconds: float = 600) -> int | None:
        """Collective. The same for the oldest such version, so a loop visits them all in order.

        From the first call on, the version that was returned last and all later ones are held back
        from pruning. That ends with `unpin`, or `hold_seconds` after this Reader or its process.
        """
        return self._core.wait_for_next(timeout_seconds, hold_seconds)

    def pin(self, expiry_seconds: float) -> None:
        """Collective. Keeps the version that was last waited for or restored from being pruned."""
        self._core.pin(expiry_seconds)

    def unpin(self) -> None:
        """Collective. Removes the pin, and the hold of `wait_for_next`."""
        self._core.unpin()

    def attach_metrics(self, metrics: Mapping[str, Any]) -> None:
        """Collective. Adds to the metrics of that version. They count for `keep_best`."""
        self._core.attach_metrics(nearest_json(metrics, "metrics"))


class Run:
    """A run folder, or `s3://BUCKET/PREFIX`. It needs no MPI, and nothing here is collective."""

    def __init__(self, folder: str | os.PathLike[str], *, s3: S3 | None = None) -> None:
        self._core = _core.Run(os.fspath(folder), {"s3": s3})

    def verify(self, version: int | str = "") -> Verification:
        """Checks every byte of the current version, or of a number, `"step=900"` or a snapshot."""
        return verification_from(self._core.verify(str(version)))

    def list(self) -> list[Listing]:
        """The versions in rising order, then the snapshots."""
        return [Listing(**fields) for fields in self._core.list()]
