"""Runs that format 1 wrote. Every later build must open them, so never make them again."""

import shutil

import pytest
from support.faults import perform
from support.programs import BUILD, ROOT, TRAINER, cli, cli_json, mpirun, write_sample


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "stored")


def test_every_dtype_and_name_reads_as_it_was_written(stored, tmp_path):
    write_sample(tmp_path / "fresh", 1)
    assert cli("diff", stored / "sample", tmp_path / "fresh").stdout == "identical\n"


def test_a_run_with_increments_a_snapshot_and_a_switch_goes_on(stored):
    run = stored / "scripted"
    cli("verify", run, "--all")
    assert [(v["version"], v["abandoned"], v["snapshot"]) for v in cli_json("ls", run)] == [
        (1, False, None),
        (2, False, None),
        (3, True, None),
        (2, False, "epoch_2"),
    ]
    assert perform(run, "any_bits=1 incremental=1 restore save:3 restore", ranks=3) == [2, 4, 3]


@pytest.mark.skipif(not TRAINER.exists(), reason="this build has no LibTorch")
def test_a_trainer_s_whole_state_resumes(stored):
    model = ("--layers", 1, "--width", 4, "--heads", 1, "--context", 8)
    result = mpirun(3, TRAINER, "--dir", stored / "trainer", "--steps", 4, *model)
    assert result.stdout.startswith("step 4 loss")


def test_entity_partitions_resume_with_another_partition_count(stored):
    flags = ("--edges", stored / "embed.tsv", "--dim", 2, "--partitions", 3, "--epochs", 2)
    result = mpirun(2, BUILD / "bin/shardkeep-embed", "--dir", stored / "embed", *flags)
    assert "epoch 2 " in result.stdout
    assert "epoch 1 " not in result.stdout
