from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Restored:
    """What a restore did. Keys are `component/name`."""

    version: int
    step: int  # The last that is done; 0 after a warm start of less than everything.
    epoch: int | None
    warm_start: bool
    saved_ranks: int
    config: Any
    metrics: dict[str, Any]
    extra: Any
    loaded: list[str]
    skipped: list[str]
    missing: list[str]
    unexpected: list[str]
    started: list[str]
    dropped: list[str]
    config_changes: dict[str, list[Any]]  # The stored value and the current one.
    passed_over: list[list[Any]]  # Each damaged version, and the cause.


@dataclass(frozen=True)
class Info:
    version: int
    step: int
    epoch: int | None
    ranks: int
    time_seconds: float
    config: Any
    metrics: dict[str, Any]
    extra: Any
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Mirrored:
    version: int  # The bucket's, or 0.
    wanted: int  # The folder's.
    behind_seconds: float
    problem: str
