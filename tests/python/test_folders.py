"""Nothing of the user's is overwritten, and nothing starts afresh by mistake."""

import numpy as np
import pytest

import shardkeep as sk

STATE = {"model": {"w": np.ones(4)}}


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def save(run, step=1, **options):
    with sk.Checkpointer(run, **options) as ckpt:
        ckpt.restore(STATE)
        ckpt.save(STATE, step)


@pytest.mark.parametrize(
    "name",
    [
        *("config.json", "latest", "history.json", "stats.jsonl", "local.json", "plots/loss.png"),
        *(
            "writer.json",
            "stop.request",
            "snapshots/notes",
            "versions/1.txt",
            "marks/a.json",
            "last.ckpt",
            "model.safetensors",
        ),
        *("step-20/.metadata", "checkpoint/step-20/__0_0.distcp", "checkpoint-5/optimizer.pt"),
        "lightning_logs/version_0/checkpoints/epoch=1.ckpt",
    ],
)
def test_a_folder_with_other_work_is_refused_untouched(run, name):
    put(run / name)
    before = sorted(run.rglob("*"))
    with pytest.raises(sk.MisuseError, match="a folder of its own") as refusal:
        save(run)
    assert name.split("/")[0] in str(refusal.value)
    assert sorted(run.rglob("*")) == before


def test_other_files_are_no_obstacle_and_a_new_run_is_logged(run, capfd, monkeypatch):
    for name in ("train.py", "slurm-7.out", "data/train.pt", "tensorboard/events.1"):
        put(run / name)
    (run / "plots").mkdir()
    monkeypatch.chdir(run.parent)
    save("run")
    assert f"{run} has no version: this job starts a new run" in capfd.readouterr().err
    put(run / "export.safetensors")
    save("run", 2)
    assert "new run" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        *((name, "shardkeep switch") for name in ("run@1", "run@best/", "new@step=9", "made@2")),
        *((name, "no shell has expanded") for name in ("~/run", "~me/run", "a/$SCRATCH/run")),
        *((name, "a part of the run") for name in ("run/versions/v00000009", "run/snapshots/x")),
        ("run\r", "CRLF"),
        ("s3:/bucket/run", "not an address"),
    ],
)
def test_a_name_that_meant_something_else_is_refused(run, monkeypatch, name, remedy):
    monkeypatch.chdir(run.parent)
    save(run)
    (run.parent / "made@2").mkdir()
    with pytest.raises(sk.MisuseError, match=remedy):
        save(name)
    assert sorted(path.name for path in run.parent.iterdir()) == ["made@2", "run"]


def test_an_at_sign_that_selects_nothing_is_a_part_of_the_name(run):
    save(run.with_name("lm@fast"))
    run.with_name("lm@fast").rename(run.with_name("lm@7"))
    save(run.with_name("lm@7"), 2)
    assert sk.Reader(run.with_name("lm@7")).info().version == 2


@pytest.mark.parametrize("name", ["config.json", "latest"])
def test_a_file_that_comes_under_our_name_later_is_kept(run, name):
    texts = ['{"hidden": 768}', "global_step5"]
    with sk.Checkpointer(run, config={"lr": 1}) as ckpt:
        for step, text in enumerate([*texts, texts[0]]):
            put(run / name, text)
            ckpt.save(STATE, step)
    save(run, 9, config={"lr": 2})
    assert sorted(path.read_text() for path in run.glob("*.kept-*")) == sorted(texts)
    assert (run / "latest").read_text() == "4\n"
    assert '"lr": 2' in (run / "config.json").read_text()
