from pathlib import Path

from support.programs import cli
from support.torchrun import torchrun

WORKER = Path(__file__).with_name("dcp_worker.py")


def test_saves_of_three_ranks_load_on_two_as_those_of_dcp_do(tmp_path):
    torchrun(3, WORKER, "save", tmp_path)
    cli("export", tmp_path / "run", tmp_path / "exported", "--format", "dcp")
    torchrun(2, WORKER, "load", tmp_path)


def test_an_error_on_one_rank_and_a_group_of_other_ranks_hang_nothing(tmp_path):
    torchrun(3, WORKER, "misuse", tmp_path)


def test_saves_in_flight_commit_whole_and_in_order_and_a_lost_rank_ends_the_job(tmp_path):
    said = torchrun(2, WORKER, "in_flight", tmp_path, code=1)
    assert "has waited 2 s to write a save" in said, said
