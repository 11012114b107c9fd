"""The stats are covered by `verify`, and old lines cost nothing."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.programs import cli

import shardkeep as sk

STATE = {"model": {"w": np.ones(4)}}


@pytest.fixture
def logged(run):
    with sk.Checkpointer(run, every_steps=2) as ckpt:
        for step in range(1, 5):
            ckpt.step(STATE, step, {"loss": step + 0.5})
        ckpt.snapshot("x")
        ckpt.log(4, {"final": 7})
    return run


def damage_in(run, version=""):
    return [Path(one.path).name for one in sk.Run(run).verify(version).damage]


def test_every_changed_byte_and_every_lost_line_is_found(logged):
    stats = logged / "stats.jsonl"
    whole = stats.read_bytes()
    lines = whole.splitlines(keepends=True)
    assert b"final" in lines[-1]
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(len(whole))]
    for text in [*flipped, *(whole.replace(line, b"") for line in lines)]:
        stats.write_bytes(text)
        assert damage_in(logged) == ["stats.jsonl"], text
    stats.unlink()
    assert "missing" in cli("verify", logged, code=1).stdout
    assert damage_in(logged, "x") == []
    stats.write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n"))
    assert damage_in(logged) == []


def test_the_stats_of_a_snapshot_and_of_an_abandoned_version_are_covered(logged):
    cli("switch", f"{logged}@1")
    cli("verify", logged, "--all")
    for name, version in (("stats.abandoned.jsonl", 2), ("snapshots/x/stats.jsonl", "x")):
        (logged / name).write_text((logged / name).read_text().replace("3.5", "3.4"))
        assert damage_in(logged, version) == ["stats.jsonl"]
    assert damage_in(logged) == []


def test_a_version_that_was_copied_alone_needs_no_stats(logged, tmp_path):
    assert damage_in(shutil.copytree(logged / "versions/v00000002", tmp_path / "copy")) == []


def test_a_job_says_that_lines_were_lost_and_goes_on(logged, capfd):
    (logged / "stats.jsonl").unlink()
    with sk.Checkpointer(logged) as ckpt:
        assert ckpt.restore(STATE).step == 4
        ckpt.save(STATE, 5, {"loss": 1})
    assert "changed or lost" in capfd.readouterr().err
    assert (damage_in(logged), damage_in(logged, 2)) == ([], ["stats.jsonl"])


def test_a_resume_and_a_snapshot_touch_no_old_line(tmp_path):
    def bytes_moved():
        counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
        return int(counts["rchar"]) + int(counts["wchar"])

    def cost_after(rows):
        run = tmp_path / str(rows)
        with sk.Checkpointer(run) as ckpt:
            for step in range(rows):
                ckpt.log(step, {"loss": 1 / (step + 1)})
            ckpt.save(STATE, rows)
        before = bytes_moved()
        with sk.Checkpointer(run) as ckpt:
            ckpt.restore(STATE)
            ckpt.save(STATE, rows + 1, {"loss": 0})
            ckpt.snapshot("x")
            cost = bytes_moved() - before
            ckpt.save(STATE, rows + 2, {"loss": 0})
        assert len((run / "snapshots/x/stats.jsonl").read_text().splitlines()) == rows + 1
        cli("verify", run, "--all")
        return cost

    assert cost_after(30_000) < cost_after(10) + 10_000
