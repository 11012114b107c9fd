"""What a save does on each kind of shared file system, which a local folder plays."""

import errno
import json
import os
import struct
from collections import defaultdict

import pytest
from support.faults import JOB, MAIN_STACKS, calls_in, calls_of, injected, launch, perform
from support.programs import CLI, cli, manifest_of, mpirun, version_folder

MAGIC = {"nfs": 0x6969, "lustre": 0x0BD00BD0, "gpfs": 0x47504653}


def on(kind, block_bytes=4096, stripes=""):
    return ["env", f"FAULT_SYSTEM={MAGIC[kind]} {block_bytes}", f"FAULT_STRIPES={stripes}"]


def data_writes(calls):
    return [one for one in calls if one.name in ("write", "direct") and one.path.endswith(".h5")]


def require_one_writer(writes, unit_bytes):
    writers = defaultdict(set)
    for one in writes:
        start = int(one.second)
        for unit in range(start // unit_bytes, -(-(start + len(one.data) // 2) // unit_bytes)):
            writers[one.path, unit].add(one.rank)
    assert len(set.union(*writers.values())) > 1
    assert {place: ranks for place, ranks in writers.items() if len(ranks) > 1} == {}


@pytest.mark.parametrize("stack", MAIN_STACKS)
@pytest.mark.parametrize(
    "words",
    [
        "files=3 save:1 async:2",
        "rows=25000 incremental=1 save:1 save:2",
        "rows=100 incremental=1 save:1 save:2",
        "store=memory save:1 save:2",
        "rows=100 local={}/host step:1 async:2",
    ],
)
def test_on_nfs_each_page_has_one_writer_and_nothing_is_locked_or_read(tmp_path, words, stack):
    run, words = tmp_path / "run", words.format(tmp_path)
    calls = calls_of(run, words, ranks=3, stack=stack, before=on("nfs"))
    require_one_writer(data_writes(calls), 4096)
    # ROMIO locks a file to get its size, in the one open that tells a job that it has ROMIO.
    locks = [one for one in calls if one.name == "range lock"]
    assert len(locks) == (0 if stack in ("ompio", "direct") else 1)
    if "incremental" not in words and "store" not in words:  # Those verify a file to link it.
        assert not [one for one in calls if one.name == "read" and one.path.endswith(".h5")]
    cli("verify", run, "--all")
    options = " ".join(word for word in words.split() if "=" in word)
    assert perform(run, f"{options} restore", ranks=1) == [2]


def test_other_threads_that_open_files_do_not_cost_a_save_its_counts(tmp_path):
    calls = calls_of(tmp_path / "run", "save:1", faults="1 open model.h5 2 crowd", before=on("nfs"))
    assert data_writes(calls)
    assert not [one for one in calls if one.name == "read" and one.path.endswith(".h5")]


def test_on_nfs_a_dead_jobs_local_save_is_committed_with_one_writer_a_page(tmp_path):
    run, trace = tmp_path / "run", tmp_path / "trace"
    perform(run, f"rows=100 local={tmp_path}/host save:1 step:2")
    commit = [*on("nfs"), *injected(run, trace=trace), CLI, "local", "commit"]
    mpirun(1, *commit, tmp_path / "host0", run, ":", "-n", 1, *commit, tmp_path / "host1", run)
    require_one_writer(data_writes(calls_in(trace)), 4096)
    assert perform(run, "rows=100 restore") == [2]


@pytest.mark.parametrize("stack", MAIN_STACKS)
def test_on_gpfs_each_block_has_one_writer(tmp_path, stack):
    run, block_bytes = tmp_path / "run", 32 << 10
    calls = calls_of(run, "rows=1000 save:1", ranks=3, stack=stack, before=on("gpfs", block_bytes))
    tensors = manifest_of(run, 1)["tensors"]
    table = min(tensor["checksums_offset"] for tensor in tensors)
    require_one_writer([w for w in data_writes(calls) if 0 < int(w.second) < table], block_bytes)
    cli("verify", run)


@pytest.mark.parametrize(
    ("rows", "stripes", "faults", "count"),
    [
        (520_000, 1, "", 3),
        (520_000, 4, "", None),
        (50_000, 1, "", None),
        (520_000, 1, f"0 stripe model.h5 1 {errno.EINVAL}", None),
    ],
)
def test_on_lustre_a_large_file_is_striped_if_it_would_land_on_one_server(
    tmp_path, rows, stripes, faults, count
):
    run = tmp_path / "run"
    launch(run, f"rows={rows} save:1", faults=faults, before=on("lustre", stripes=stripes))
    cli("verify", run)
    file = version_folder(run, 1) / "model.h5"
    asked = [struct.unpack("<II16xIHH", os.getxattr(file, name)) for name in os.listxattr(file)]
    assert asked == ([(0x0BD10BD0, 1, 1 << 20, count, 0xFFFF)] if count else [])


@pytest.mark.parametrize(
    ("kind", "profile"),
    [
        ("nfs", "NFS: one rank writes each page of 4.0 KiB"),
        ("gpfs", "GPFS: one rank writes each unit of 4.0 MiB"),
        ("lustre", "Lustre: one rank writes each unit of 1.0 MiB; large files are striped"),
    ],
)
def test_doctor_prints_the_profile_and_asks_for_no_setting(tmp_path, kind, profile):
    command = [*on(kind, 4 << 20, 1), *injected(tmp_path), CLI, "doctor", tmp_path, "--json"]
    found = {one["topic"]: one for one in json.loads(mpirun(1, *command).stdout)}
    assert found["profile"]["detail"].startswith(profile)
    assert {one["level"] for one in found.values()} == {"fine"}
    assert found["settings"]["detail"] in ("the defaults", 'writer = "direct"')


def test_a_job_says_when_the_file_server_keeps_it_waiting(run):
    command = [*injected(run, "0 look history.json 1 sleep4500"), JOB, run, "restore"]
    assert mpirun(1, *command).stderr.count("waiting for the file server") == 1
