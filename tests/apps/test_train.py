import re

import h5py
import pytest
from support.programs import (
    MPICH,
    ROOT,
    TRAINER,
    Job,
    call,
    cli,
    cli_json,
    manifest_of,
    mpirun,
    version_folder,
)

SMALL = ("--width", 32, "--context", 16, "--batch", 6)


def train(ranks, run, steps, *flags, **options):
    return mpirun(ranks, TRAINER, "--dir", run, "--steps", steps, *SMALL, *flags, **options)


def losses(output):
    return {
        int(s): float(x) for s, x in re.findall(r"^step (\d+) loss (\S+)", output, re.MULTILINE)
    }


@pytest.mark.parametrize(
    ("shard", "mode"),
    [
        ("none", "--blocking"),
        ("rows", "--overlap"),
        ("flat", "--incremental"),
        ("rows", "--writer=direct"),
    ],
)
def test_a_killed_run_ends_bit_identical_to_an_unbroken_one(tmp_path, shard, mode):
    flags = (mode, "--dropout", 0.1, "--shard", shard, "--save-every", 7, "--keep-last", 2)
    with Job(3, TRAINER, "--dir", tmp_path / "killed", "--steps", 10**6, *SMALL, *flags) as job:
        job.read_until("as version 2")
    last = cli_json("show", tmp_path / "killed")["step"]
    assert min(losses(train(3, tmp_path / "killed", last + 20, *flags).stdout)) == last + 1
    train(3, tmp_path / "unbroken", last + 20, *flags)
    assert cli("diff", tmp_path / "killed", tmp_path / "unbroken").stdout == "identical\n"


def test_the_loss_carries_on_across_rank_counts_and_layouts(tmp_path):
    reference = losses(train(1, tmp_path / "one", 32).stdout)
    resumed = {}
    for ranks, shard, steps in [(4, "rows", 8), (3, "flat", 16), (2, "none", 24), (7, "rows", 32)]:
        resumed |= losses(train(ranks, tmp_path / "many", steps, "--shard", shard).stdout)
    assert resumed == pytest.approx(reference, abs=2e-3)
    assert reference[32] < reference[1] - 1


@pytest.mark.skipif(not MPICH, reason="it is part of ./run test mpich")
def test_a_run_goes_back_and_forth_between_the_two_mpis(tmp_path):
    open_mpi = (ROOT / "run", "exec", "mpirun", "-n", 2)
    assert "Open MPI" in call(*open_mpi, "shardkeep", "doctor", tmp_path).stdout
    flags = ("--dropout", 0.1, "--shard", "rows")
    both = tmp_path / "both"
    train(2, both, 5, *flags)
    call(*open_mpi, "shardkeep-train", "--dir", both, "--steps", 10, *SMALL, *flags)
    assert min(losses(train(2, both, 15, *flags).stdout)) == 11
    call(*open_mpi, "shardkeep", "verify", both, "--all")
    train(2, tmp_path / "one", 15, *flags)
    assert cli("diff", both, tmp_path / "one").stdout == "identical\n"


def test_a_live_writer_keeps_the_cli_from_changing_the_run(tmp_path):
    with Job(1, TRAINER, "--dir", tmp_path, "--steps", 10**6, *SMALL) as job:
        job.read_until("as version 1")
        for verb in (
            ["switch", f"{tmp_path}@1"],
            ["snapshot", tmp_path, "x"],
            ["prune", tmp_path, "--keep-last", 1],
        ):
            assert f"pid {job.rank_pids()[0]}" in cli(*verb, code=1).stderr
        assert cli_json("prune", tmp_path, "--keep-last", 1, "--dry-run")["dry_run"]


def test_bad_input_gets_a_clear_error(tmp_path):
    (tmp_path / "short.txt").write_text("too short")
    run = tmp_path / "run"
    assert "needs at least 17" in train(2, run, 1, "--text", tmp_path / "short.txt", code=1).stderr
    assert "--shard" in train(2, run, 1, "--shard", "columns", code=2).stderr
    assert not run.exists()


def test_weights_are_refused_under_another_model_shape(tmp_path):
    def alone(run, *flags, code=1):
        return call(TRAINER, "--dir", tmp_path / run, "--steps", 2, *flags, code=code).stderr

    call(TRAINER, "--dir", tmp_path / "run", "--steps", 1)
    for flag, was, now in [("heads", 4, 2), ("layers", 2, 3), ("width", 64, 32)]:
        said = alone("run", f"--{flag}", now)
        assert f"with --{flag} {was}, and this job has --{flag} {now};" in said
    assert "--heads 4" in alone("tuned", "--init-from", tmp_path / "run", "--heads", 2)
    assert [version["step"] for version in cli_json("ls", tmp_path / "run")] == [1]
    assert "config batch" in alone("run", "--batch", 4, code=0)


def test_warm_start_retention_snapshots_and_plots(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("the quick brown fox jumps over the lazy dog. " * 6)  # Three steps an epoch.
    base, tuned = tmp_path / "base", tmp_path / "tuned"
    flags = ("--save-every", 1, "--keep-last", 1, "--keep-best", 2, "--snapshot-every", 2)
    first = losses(train(2, base, 13, "--text", text, *flags).stdout)
    listed = cli_json("ls", base)
    assert {v["step"] for v in listed if not v["snapshot"]} == {
        13,
        *sorted(first, key=first.get)[:2],
    }
    assert [(v["snapshot"], v["step"]) for v in listed if v["snapshot"]] == [
        ("epoch_2", 6),
        ("epoch_4", 12),
    ]
    assert (base / "plots/loss.png").read_bytes().startswith(b"\x89PNG")

    start = ("--text", text, "--init-from", f"{base}@epoch_4", "--shard", "flat", "--no-plots")
    assert losses(train(3, tuned, 2, *start).stdout)[1] < first[1] - 1
    assert list(losses(train(1, tuned, 3, *start).stdout)) == [3]
    assert not (tuned / "plots").exists()
    assert (
        "no checkpoint"
        in train(1, tmp_path / "new", 1, "--init-from", tmp_path / "typo", code=1).stderr
    )


def test_h5py_finds_each_version_s_own_id_in_its_files(tmp_path):
    train(2, tmp_path, 3, "--save-every", 1)
    for version in (1, 2, 3):
        with h5py.File(version_folder(tmp_path, version) / "optimizer.h5") as file:
            assert file.attrs["shardkeep/version_id"] == manifest_of(tmp_path, version)["id"]
            assert file["exp_avg/embed.weight"][...].any()
