"""The C++ examples, as projects outside the checkout that use an installed shardkeep."""

import os
import signal

import pytest
from support.cmake import build_example
from support.programs import BUILD, ROOT, Job, call, cli, cli_json, mpirun
from support.tutorial import commands_under


def test_the_simulation_needs_no_libtorch_and_ends_the_same_at_any_size(installed, tmp_path):
    heat = build_example("07_simulation", installed, tmp_path) / "heat"
    assert "torch" not in call("ldd", heat).stdout
    mpirun(1, heat, tmp_path / "unbroken", 300)
    mpirun(3, heat, tmp_path / "resumed", 150)
    assert "at step 150; the rank count was 3" in mpirun(2, heat, tmp_path / "resumed", 300).stderr
    call(installed / "bin/shardkeep", "diff", tmp_path / "unbroken", tmp_path / "resumed")
    assert 50 < cli_json("show", tmp_path / "resumed")["metrics"]["near the edge"] < 100


@pytest.fixture(scope="module")
def trainer(installed, tmp_path_factory):
    if not (BUILD / "lib/libshardkeep-torch.so").exists():
        pytest.skip("it needs LibTorch")
    return build_example("06_libtorch", installed, tmp_path_factory.mktemp("trainer")) / "trainer"


def test_the_tutorial_works_as_it_is_written_once_its_program_is_built(trainer, tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "build/tutorial").symlink_to(trainer.parent)
    page = (ROOT / "docs/tutorial-cpp.md").read_text()
    steps = "".join(block for step in (2, 3, 4) for block in commands_under(f"{step}. ", page))
    done = call("bash", "-e", "-c", steps, cwd=tmp_path, timeout=400)
    assert "the rank count was 3 and is 2" in done.stderr
    assert "is whole" in done.stdout + done.stderr
    stats = cli_json("stats", tmp_path / "runs/cpp")
    assert [line["step"] for line in stats] == list(range(1, 5001))


def test_the_trainer_stops_at_a_signal_and_goes_on_at_another_size(trainer, tmp_path):
    run = tmp_path / "runs/cpp"
    with Job(3, trainer, 10**8, cwd=tmp_path) as job:
        job.read_until("saved step 200")
        os.kill(job.rank_pids()[0], signal.SIGUSR1)
        assert job.finish() == 75
    steps = cli_json("show", run)["step"] + 250
    mpirun(2, trainer, steps, cwd=tmp_path)
    stats = cli_json("stats", run)
    assert [line["step"] for line in stats] == list(range(1, steps + 1))
    assert stats[-1]["metrics"]["loss"] < 0.01
    cli("verify", run)
