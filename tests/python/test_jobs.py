"""Python under mpirun, and beside C++."""

import os
import sys

import pytest
import torch
from support.models import Net, same, train
from support.programs import BUILD, call, cli, python_job

import shardkeep as sk


def test_fsdp_resumes_on_three_ranks_with_equal_state_and_on_two_bit_identically(tmp_path):
    python_job(2, "fsdp", tmp_path, "resumed:3", "resized:3", "unbroken:6")
    python_job(2, "fsdp", tmp_path, "resumed:6")
    python_job(3, "fsdp", tmp_path, "resized:3", "resized:4")
    seen = {path.stem: torch.load(path) for path in tmp_path.glob("*.pt")}
    assert same(seen["resized-3-on-3"], seen["resized-3-on-2"])
    assert same(seen["resumed-6-on-2"], seen["unbroken-6-on-2"])
    assert not same(seen["resumed-6-on-2"], seen["resumed-3-on-2"])
    cli("diff", tmp_path / "resumed", tmp_path / "unbroken")


def test_fsdp_resumes_from_the_local_saves_of_two_of_its_three_hosts(tmp_path):
    python_job(3, "fsdp_locally", tmp_path, "a", "b", "c")
    python_job(2, "fsdp_locally", tmp_path, "c", "b")
    assert same(torch.load(tmp_path / "on-2.pt"), torch.load(tmp_path / "on-3.pt"))


def test_dtensors_on_a_2d_mesh_and_errors_on_all_ranks(tmp_path):
    said = python_job(4, "mesh", tmp_path).stdout
    assert said.count("key: a value of type object") == 4


def test_what_one_rank_cannot_convert_is_the_same_error_on_all(tmp_path):
    python_job(2, "refusals", tmp_path)
    assert not (tmp_path / "never").exists()


def test_processes_that_cannot_find_each_other_are_refused_before_anything_is_written(tmp_path):
    (tmp_path / "job.py").write_text(f"import shardkeep; shardkeep.Checkpointer('{tmp_path}/run')")
    env = os.environ | {"RANK": "1", "WORLD_SIZE": "2"}
    assert "mpirun -n 2" in call(sys.executable, tmp_path / "job.py", env=env, code=1).stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "Adagrad", "RMSprop"])
def test_a_model_and_its_optimizer_go_from_cpp_to_python_and_back(tmp_path, name):
    def in_cpp(run):
        call(BUILD / "tests/torch-tests", "[twin]", env=os.environ | {"TWIN_RUN": str(run)})

    mixed, plain = tmp_path / "mixed" / name, tmp_path / "plain" / name
    in_cpp(mixed)
    net = Net(7)
    state = {"model": net, "optimizer": getattr(torch.optim, name)(net.parameters(), lr=5.0)}
    with sk.Checkpointer(mixed) as ckpt:
        ckpt.restore(state)
        assert same(dict(net.state_dict()), sk.load(mixed)["model"])
        train(net, state["optimizer"], 3)
        ckpt.save(state, 6)
    in_cpp(mixed)
    for _ in range(3):
        in_cpp(plain)
    torch.testing.assert_close(
        sk.load(mixed)["model"], sk.load(plain)["model"], atol=1e-5, rtol=1e-4
    )


def test_a_zero_optimizer_or_its_subclass_goes_on_at_another_rank_count(tmp_path):
    for ranks, kind in ((2, "subclass"), (1, "itself")):
        python_job(ranks, "zero", tmp_path, kind)
    stored = sk.load(tmp_path / "run")["optimizer"]
    assert [one["state"]["step"] for one in stored["parameters"].values()] == [4] * 4


def test_sharded_state_of_any_form_resumes_and_is_resized_or_refused_by_name(tmp_path):
    python_job(2, "same_size", tmp_path, script="sharded_jobs.py")
    python_job(3, "other_size", tmp_path, script="sharded_jobs.py")


def test_stages_subclasses_owners_replicas_and_streams_resume_at_any_size(tmp_path):
    python_job(2, "same_size", tmp_path, script="model_jobs.py")
    python_job(3, "other_size", tmp_path, script="model_jobs.py")
    export = ("export", tmp_path / "dcp", tmp_path / "model.pt")
    assert "model/experts.0" in cli(*export, code=1).stderr
    cli(*export, "--lowest-rank")
    assert torch.load(tmp_path / "model.pt")["model"]["experts.0"].tolist() == [1] * 3
