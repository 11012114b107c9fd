"""The examples in Python that need no download. tests/system/torchrun has the first one."""

import re
import sys

from support.programs import ROOT, Job, call, cli_json
from support.torchrun import LOOPBACK

import shardkeep as sk

EXAMPLES = ROOT / "apps/examples"
PYTHON = (sys.executable, "-B", "-m", "mpi4py")


def test_the_evaluator_scores_versions_while_the_trainer_runs(tmp_path):
    run = tmp_path / "run"
    with (
        Job(2, *PYTHON, EXAMPLES / "02_fsdp2.py", run, 10**8, before=LOOPBACK),
        Job(1, *PYTHON, EXAMPLES / "04_evaluator.py", run, 120, before=LOOPBACK) as evaluator,
    ):
        for _ in range(3):
            evaluator.read_until("val_loss")
    scored = {
        int(number): float(loss)
        for number, loss in re.findall(r"version (\d+): val_loss (\S+)", evaluator.output)
    }
    attached = {one.version: one.metrics.get("val_loss") for one in sk.Run(run).list()}
    assert len(scored) == 3
    assert abs(attached[max(scored)] - scored[max(scored)]) < 1e-3
    assert scored[max(scored)] < 5  # The untrained model has about 6.5.


def test_a_killed_job_goes_on_from_its_local_save(tmp_path):
    run, memory = tmp_path / "run", tmp_path / "memory"
    program = (*PYTHON, EXAMPLES / "05_local_saves.py", run, memory)
    with Job(2, *program, 10**8, before=LOOPBACK) as job:
        job.read_until("is a local save")
    step = cli_json("local", "ls", memory)[0]["saves"][0]["step"]
    assert sk.Run(run).list() == []
    said = call(*LOOPBACK, *program, step + 20).stderr
    assert "resumed from a local save" in said
    assert re.search(r"for 1 version \(.*\), \S+ s for \d+ local saves?, \S+ s to restore", said)
    assert [line["step"] for line in cli_json("stats", run)] == list(range(1, step + 21))
    assert cli_json("local", "ls", memory) == []
