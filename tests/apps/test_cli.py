import csv
import json

import pytest
from support.programs import (
    CLI,
    add_stats,
    cli,
    cli_json,
    damage,
    mpirun,
    version_folder,
    write_sample,
)


def test_ls_lists_the_versions(sample_run):
    listed = cli_json("ls", sample_run)
    assert [(v["version"], v["step"], v["current"]) for v in listed] == [
        (1, 10, False),
        (2, 20, True),
    ]
    assert cli("ls", sample_run).stdout.splitlines()[2].endswith("current  loss=0.5")


@pytest.mark.parametrize("ranks", [0, 3])
def test_verify_names_each_damaged_tensor(run, ranks):
    def verify(code):
        words = (CLI, "verify", run, "--json")
        result = mpirun(ranks, *words, code=code) if ranks else cli(*words[1:], code=code)
        return json.loads(result.stdout)

    assert verify(0)["ok"]
    damage(run, 2, "bfloat16", "uint8")
    assert [one["tensor"] for one in verify(1)["damage"]] == ["model/bfloat16", "model/uint8"]


def test_verify_all_reaches_older_versions(run):
    damage(run, 1, "int8")
    cli("verify", run)
    assert [one["ok"] for one in cli_json("verify", run, "--all", code=1)] == [False, True]


def test_diff_compares_tensor_by_tensor(run, tmp_path):
    write_sample(tmp_path / "again", 2, ranks=2)
    assert cli("diff", run, f"{run}@2").stdout == "identical\n"
    assert cli_json("diff", run, tmp_path / "again", code=1)["differences"] == [
        {"key": "other:part/own[2]", "kind": "only_in_first", "detail": ""}
    ]
    found = {one["key"]: one for one in cli_json("diff", f"{run}@1", run, code=1)["differences"]}
    assert found["model/int64"]["detail"] == "350 of 350 elements"
    assert found["other:part/shared"]["detail"] == "1 and 2"
    assert "other:part/half" not in found
    damage(run, 2, "int8")
    assert "model/int8" in cli("diff", run, run, code=1).stderr


def test_switch_rolls_back_and_forward(run):
    cli("switch", f"{run}@1")
    assert (run / "latest").read_text() == "1\n"
    assert [v["abandoned"] for v in cli_json("ls", run)] == [False, True]
    assert cli_json("switch", f"{run}@2") == {"current": 2}
    assert [v["abandoned"] for v in cli_json("ls", run)] == [False, False]


def test_exit_codes(run, tmp_path):
    nowhere = tmp_path / "nowhere"
    for verb in ("ls", "show", "verify"):
        assert "no checkpoint" in cli(verb, nowhere, code=3).stderr
        cli(verb, code=2)
    cli("switch", f"{nowhere}@1", code=3)
    assert not nowhere.exists()
    cli("show", f"{run}@7", code=3)
    cli("diff", run, nowhere, code=3)
    cli("switch", run, code=2)
    cli("frobnicate", run, code=2)
    cli("--help")
    (version_folder(run, 2) / "manifest.json").write_text("{}")
    for verb in ("ls", "show", "verify"):
        cli(verb, run, code=1)


def test_snapshot_keeps_a_version_through_pruning(run):
    assert cli_json("snapshot", f"{run}@1", "first") == {"snapshot": "first", "version": 1}
    assert "already" in cli("snapshot", run, "first", code=2).stderr
    cli("snapshot", run, "7", code=2)
    assert cli_json("prune", run, "--keep-last", 1, "--dry-run") == {"pruned": [1], "dry_run": True}
    assert version_folder(run, 1).exists()
    assert cli_json("prune", run, "--keep-best", 1, "--goal", "max")["pruned"] == []
    assert "no version has" in cli("prune", run, "--keep-best", 1, "--metric", "los", code=2).stderr
    cli("prune", run, "--keep-last", 1)
    assert not version_folder(run, 1).exists()
    assert cli_json("verify", f"{run}@first")["version"] == 1
    assert [line["step"] for line in cli_json("stats", f"{run}@first")] == [10]
    cli("prune", run, code=2)
    cli("prune", run, "--keep-last", 0, code=2)


def test_stats_as_csv_keep_names_as_text(run):
    add_stats(run, {"val": {"loss": -0.25}, "=cmd()": 'a,"b"', "step": {"$float": "nan"}})
    assert list(csv.reader(cli("stats", run, "--csv").stdout.splitlines())) == [
        ["version", "step", "epoch", "'=cmd()", "loss", "metrics/step", "val/loss"],
        ["1", "10", "", "", "1", "", ""],
        ["2", "20", "", "", "0.5", "", ""],
        ["2", "20", "", 'a,"b"', "", "nan", "-0.25"],
    ]
