"""PyTorch-BigGraph's own evaluator and trainer, on an export of shardkeep-embed."""

import json
import os
import re
import sys

import pytest
from support.programs import BUILD, call, cli, cli_json, mpirun

EMBED = BUILD / "bin/shardkeep-embed"
CHANCE = sum(1 / rank for rank in range(1, 2001)) / 2000
CONFIG = """
import json

def get_torchbiggraph_config():
    with open({path!r}) as file:
        config = json.load(file)
    for relation in config["relations"]:
        relation["all_negs"] = {all_negs}
    return config | {changes!r}
"""


def biggraph(program, folder, all_negs=False, **changes):
    config = folder.with_suffix(".py")
    changes |= {"workers": 1, "hogwild_delay": 0.0}
    config.write_text(
        CONFIG.format(path=str(folder / "config.json"), all_negs=all_negs, changes=changes)
    )
    # It stores its optimizers in a way that PyTorch no longer loads by default.
    env = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
    done = call(sys.executable, "-m", f"torchbiggraph.{program}", config, env=env, timeout=300)
    return done.stdout + done.stderr


def their_mrr(folder):
    held_out = [str(folder / "edges/held_out")]
    said = biggraph("eval", folder, all_negs=True, edge_paths=held_out, num_uniform_negs=0)
    return float(re.search(r"Stats: .* mrr: +([\d.]+)", said)[1])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run = tmp_path_factory.mktemp("embed") / "run"
    mpirun(2, EMBED, "--dir", run, "--epochs", 3)
    mpirun(2, EMBED, "--dir", run, "--epochs", 5, "--partitions", 2)
    return run


def export(run, folder, *flags):
    cli("export", run, folder, "--format", "pbg", *flags)
    call(EMBED, "--dir", run, "--pbg-edges", folder)
    return folder


def test_its_evaluator_agrees_with_ours(trained, tmp_path):
    ours = cli_json("show", trained)["metrics"]["mrr"]
    theirs = their_mrr(export(trained, tmp_path / "pbg", "--partitions", 1))
    print(f"MRR: ours {ours:.4f}, BigGraph's {theirs:.4f}")
    assert ours > 10 * CHANCE
    assert theirs == pytest.approx(ours, rel=0.01)


def test_its_trainer_goes_on_from_our_epoch_and_its_result_comes_back(trained, tmp_path):
    folder = export(trained, tmp_path / "pbg")
    before = their_mrr(folder)
    said = biggraph("train", folder, num_epochs=6)
    assert re.findall(r"Starting epoch (\d+)", said) == ["6"]
    after = their_mrr(folder)
    print(f"MRR within partitions: {before:.4f} before BigGraph's epoch, {after:.4f} after")
    assert after > 0.9 * before
    lines = (folder / "training_stats.json").read_text().splitlines()
    assert [json.loads(line).get("epoch_idx") for line in lines] == [None] * 5 + [5] * 4
    cli("import", folder, tmp_path / "back")
    assert cli_json("show", tmp_path / "back")["step"] == 6
