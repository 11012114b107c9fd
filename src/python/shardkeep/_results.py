from dataclasses import dataclass
from typing import Any, Self, TypedDict


@dataclass(frozen=True)
class Restored:
    """What a restore did. Keys are `component/name`."""

    version: int
    step: int
    """The last that is done; 0 after a warm start of less than everything."""
    epoch: int | None
    warm_start: bool
    saved_ranks: int
    config: Any
    metrics: dict[str, Any]
    extra: Any
    loaded: list[str]
    skipped: list[str]
    """Left out or skipped on request."""
    missing: list[str]
    """In the state only."""
    unexpected: list[str]
    """In the checkpoint only."""
    started: list[str]
    """Per-rank state of ranks that are new."""
    dropped: list[str]
    """Per-rank state of ranks that are gone."""
    config_changes: dict[str, list[Any]]
    """The stored value and the current one."""
    passed_over: list[list[Any]]
    """Each damaged version, and the cause."""
    local: bool = False
    """From a local save. `version` is then the current one, or 0."""


def restored_from(fields: dict[str, Any] | None) -> Restored | None:
    return None if fields is None else Restored(**fields)


class Saved(int):
    """A save that is committed, and what it cost by rank 0's clock. As a number it is the version,
    which is 0 for a local save.
    """

    step: int
    stall_seconds: float
    """For how long it kept the training waiting."""
    seconds: float
    """From the call to the commit."""
    written_bytes: int
    """By all ranks, without linked tensors and partners' copies."""

    def __new__(
        cls,
        version: int,
        step: int = 0,
        stall_seconds: float = 0,
        seconds: float = 0,
        written_bytes: int = 0,
    ) -> Self:
        self = super().__new__(cls, version)
        self.step, self.written_bytes = step, written_bytes
        self.stall_seconds, self.seconds = stall_seconds, seconds
        return self

    @property
    def local(self) -> bool:
        """Whether it is a local save."""
        return self == 0

    @property
    def metrics(self) -> dict[str, float]:
        """The cost for a dashboard, under `checkpoint/` or `local_checkpoint/`."""
        group = "local_checkpoint" if self.local else "checkpoint"
        names = ("stall_seconds", "seconds", "written_bytes")
        return {f"{group}/{name}": getattr(self, name) for name in names}


@dataclass(frozen=True)
class Listing:
    """A version or a snapshot."""

    version: int
    snapshot: str
    """Its name, if it is one."""
    current: bool
    abandoned: bool
    problem: str
    """Why it cannot be used. The fields below may then be empty."""
    step: int
    epoch: int | None
    time_seconds: float
    ranks: int
    bytes: int
    metrics: dict[str, Any] | None
    """With the scores that were logged for its step, or attached by readers."""
    pinned: bool
    diverged: list[str]
    """The metrics that are not finite, and the tensors that have turned so."""


@dataclass(frozen=True)
class Damage:
    """One thing that `verify` found wrong."""

    path: str
    tensor: str
    """Empty if the damage is not in a tensor."""
    cause: str


@dataclass(frozen=True)
class Verification:
    """What `verify` found."""

    version: int
    tensors: int
    bytes: int
    damage: list[Damage]
    """Empty if the version is whole."""


class Provenance(TypedDict, total=False):
    """Where a version came from. docs/format.md describes the fields."""

    imported_from: str
    adapter: str
    model_folder: str
    bare_weights: bool
    bookkeeping: list[str]
    kept: dict[str, Any]


@dataclass(frozen=True)
class Info:
    """A version's metadata."""

    version: int
    step: int
    epoch: int | None
    ranks: int
    time_seconds: float
    config: Any
    metrics: dict[str, Any]
    extra: Any
    attributes: dict[str, Any]
    provenance: Provenance
    local: bool
    """It is a local save. `version` is then the current one, or 0."""


@dataclass(frozen=True)
class Mirrored:
    """How far the mirror has come."""

    version: int
    """The bucket's, or 0."""
    wanted: int
    """The folder's."""
    behind_seconds: float
    problem: str
