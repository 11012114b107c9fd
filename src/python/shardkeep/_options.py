"""The keywords. Each stands for an option in options.hpp, and a test compares the defaults.

A site's or a user's settings can change some of those.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from ._errors import Error
from ._results import Provenance, Restored, Saved


class S3(TypedDict, total=False):
    """How to reach a bucket. What is not given comes from AWS's variables and files."""

    endpoint: str
    """Such as `https://s3.example.org`. Default: none."""
    region: str
    """Such as `eu-west-1`. Default: none."""
    credentials_file: str
    """A file of keys in AWS's format, in place of the environment's. Default: none."""
    profile: str
    """A profile of AWS's files, in place of the environment's keys. Default: none."""
    instance_metadata: bool
    """With no other credentials, ask the machine's metadata service. Default: False."""
    virtual_host: bool
    """With an endpoint, ask `BUCKET.HOST/KEY`, and not `HOST/BUCKET/KEY`. Default: False."""
    connections: int
    """Transfers at once, on each rank. Default: 4."""
    attempts: int
    """Tries of one request. Default: 4."""
    timeout_seconds: float
    """To connect, and for a transfer to stand still. Default: 30."""


class Transfer(TypedDict, total=False):
    """The keywords that a Checkpointer and a Reader share."""

    budget_bytes: int
    """What a save or restore may use on each rank, beside its tensors. Default: 256 MiB."""
    block_bytes: int
    """The unit of checksums and of ownership: a power of two. Default: 1 MiB."""
    hints: Mapping[str, str]
    """Passed to MPI-IO. Default: none."""
    timeout_seconds: float
    """After so long with no progress on any rank, the job is ended. Default: 1800."""
    read_back_all: bool
    """Read every byte of a save back before the commit, for storage that lies. Default: False."""
    writer: Literal["collective", "direct"]
    """Parallel HDF5, or each rank's own `pwrite`. The files are the same. Default: "collective"."""
    log_level: Literal["debug", "info", "warning", "error", "off"]
    """`info` has a line for each version, and a summary at the end. Default: "info"."""
    log_all_ranks: bool
    """Whether every rank logs, and not only rank 0. Default: False."""


class ReaderOptions(Transfer, total=False):
    """The keywords of `Reader`."""

    s3: S3 | None
    """For an `s3://` address. Default: none."""


class Options(Transfer, total=False):
    """The keywords of `Checkpointer`. Unless one says otherwise, all ranks must give the same."""

    every_steps: int
    """`step` saves at each multiple of this; 0 is never. Default: 0."""
    every_seconds: float
    """`step` saves so long after the last save, by rank 0's clock. Default: 0."""
    every_minutes: float
    """The same; it is added to `every_seconds`. Default: 0."""
    snapshot_epochs: int
    """At each multiple of this epoch, save and make the snapshot `epoch_N`. Default: 0."""
    mtbf_seconds: float
    """The job's mean time between failures, from which the interval follows. Default: 0."""
    keep_last: int | None
    """Keep the last so many versions. With no `keep_` rule, all stay. Default: none."""
    keep_every_steps: int | None
    """Keep the first version at or after each multiple of this step. Default: none."""
    keep_best: tuple[int, str, Literal["min", "max"]] | None
    """Keep the best so many by a metric, as in `(2, "loss", "min")`. Default: none."""
    keep_younger_than_seconds: float | None
    """Keep the versions of the last so many seconds. Default: none."""
    stop_on_signal: bool
    """One of `stop_signals` on any rank makes `step` save and say stop. Default: False."""
    stop_signals: Sequence[int]
    """For `stop_on_signal`. Default: SIGUSR1 and SIGTERM."""
    stop_on_clock: bool
    """Stop in time for the end of the job, if that is known. Default: True."""
    end_time_seconds: float | None
    """When the job ends, since 1970, in place of `SLURM_JOB_END_TIME`. Default: none."""
    stop_margin_seconds: float
    """What should be left of the job after the last commit. Default: 30."""
    config: Any
    """Stored with each version, without its credentials. Only rank 0's is used. Default: none."""
    metadata: Sequence[Callable[[], Mapping[str, Any]]]
    """Called on rank 0 at each save. What they return becomes attributes. Default: none."""
    provenance: Provenance
    """For importers and adapters. Stored with each version. Default: none."""
    on_save_start: Callable[[int], object]
    """Called with the step, for a version or a local save. Default: none."""
    on_commit: Callable[[int, int], object]
    """Called with the version and the step; on the I/O thread for a background save. Default:
    none."""
    on_saved: Callable[[Saved], object]
    """Called with the cost of a version or a local save; on the I/O thread for a background save.
    Default: none."""
    on_failure: Callable[[Error], object]
    """Called with the error of a restore or a save; on the I/O thread for a background save.
    Default: none."""
    on_restore_start: Callable[[], object]
    """Called before a restore reads anything. Default: none."""
    on_restore_end: Callable[[Restored | None], object]
    """Called with the result of a restore that has succeeded. Default: none."""
    plots: bool
    """Draw `plots/METRIC.png` after each save, on a thread of rank 0. Default: False."""
    save_without_restore: bool
    """Allow a save into a run that has versions, with no restore first. Default: False."""
    carry_components: bool
    """Stored components that the state lacks go into the next version. Default: False."""
    background_in_step: bool
    """Whether `step` saves in the background. Default: True."""
    overlap: bool
    """The copy runs beside training, until an optimizer of the state steps or `fence` is called.
    Default: False."""
    staging_cap_bytes: int
    """The most staging memory that a rank takes for a background save. Default: no limit."""
    incremental: bool
    """Link the tensors that have not changed, and do not write them again. Default: False."""
    full_every: int
    """With `incremental`, write all afresh every so many saves. Default: 20."""
    always_check_replicas: bool
    """Refuse replicas that have drifted apart, and do not store each rank's. Default: False."""
    lock_wait_seconds: float
    """How long to wait for another writer that is alive. Default: 10."""
    lease_seconds: float
    """How long this job may be silent before another may take the run. Default: 30."""
    local_dir: str | os.PathLike[str] | None
    """The folder for local saves, such as `/dev/shm`. It may differ by rank. Default: none."""
    local_every_steps: int
    """A local save at each multiple of this; with 0 they are only restored. Default: 0."""
    local_copies: int
    """Copies of a local save on other hosts. Default: 1."""
    save_to: str | None
    """`s3://BUCKET/PREFIX`, to which the run is mirrored. Default: none."""
    save_to_s3: S3
    """How to reach `save_to`. Default: none."""
    save_to_wait_seconds: float
    """How long `finish` and `close` wait for a mirror that makes no progress. Default: 600."""
    save_to_part_bytes: int
    """The size of an upload's parts, within S3's limits. Default: 16 MiB."""
    load_from: str | None
    """A bucket that may have the run too. The later history wins. Default: none."""
    load_from_s3: S3
    """How to reach `load_from`. Default: none."""


class Load(TypedDict, total=False):
    """The keywords of `restore` and `WarmStart`."""

    strict: bool
    """If False, keys that only one side has are reported, and not refused. Default: True."""
    leave_out: Sequence[str]
    """Components that are not loaded. Default: none."""
    skip: Sequence[str]
    """Patterns such as `model/head.*` that are not loaded; not for a resume. Default: none."""
    cast: bool
    """Convert between float16, bfloat16, float32 and float64. Default: False."""
    rename: Mapping[str, Sequence[tuple[str, str]]]
    """By component: pairs of the program's name and the stored one. Default: none."""
    lowest_rank: bool
    """Where replicas differed at the save, and other ranks hold them now, all get the lowest
    rank's. Default: False."""


class WarmStart:
    """Where a run that has never saved starts from: a run, a version, a snapshot or safetensors.

    `scope` says how much is taken, `s3` is for an `s3://` address, and the other keywords are those
    of `Load`.
    """

    def __init__(
        self,
        address: str | os.PathLike[str],
        *,
        scope: Literal["model", "model_and_scheduler", "everything"] = "model",
        s3: S3 | None = None,
        **load: Unpack[Load],
    ) -> None:
        self._keywords = {"address": os.fspath(address), "scope": scope, "s3": s3, **load}
