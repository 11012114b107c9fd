"""Checkpoints as other people's scripts write them."""

import argparse
import io
import json
import pickle
import sys
import types
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from support.models import same
from support.programs import cli, cli_json
from support.saving import Holder, restore, save
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_optimizer_state_dict

import shardkeep as sk
from shardkeep._convert import command


@pytest.fixture
def imported(tmp_path, run, capsys):
    """Runs the command's Python half in this process, and returns what it said."""

    def call(source, *mapping, trust=False, code=0):
        if not isinstance(source, Path):
            torch.save(source, source := tmp_path / "in.pt")
        order = {"verb": "import", "source": str(source), "target": str(run), "mapping": mapping}
        order["format"] = "dcp" if (source / ".metadata").exists() else "torch"
        order["progress"] = 0x7FFF  # It is closed, as a wrapper around Python may leave it.
        existed = run.exists()
        status = command.main(json.dumps(order | {"trust": trust, "dry_run": False, "json": False}))
        said = capsys.readouterr().err
        assert (status, run.exists()) == (code, existed or code == 0), said
        return said

    return call


def decay(rate, step):
    return 1 / (1 + rate * step)


def job(rates=(0.1, 0.1)):
    model = nn.Sequential(nn.Linear(3, 4), nn.Sequential(nn.Linear(4, 2)))
    groups = [
        {"params": part.parameters(), "lr": lr} for part, lr in zip(model, rates, strict=True)
    ]
    optimizer = torch.optim.AdamW(groups)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, partial(decay, 0.5))
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler}


def trained(state):
    for _ in range(2):
        state["optimizer"].zero_grad()
        state["model"](torch.ones(3)).square().sum().backward()
        state["optimizer"].step()
        state["scheduler"].step()
    return [part.state_dict() for part in state.values()]


def require_resume(run, saved, state):
    with sk.Checkpointer(run) as ckpt:
        resumed = ckpt.restore(state)
    assert resumed.step == 2
    assert same(trained(state)[0], trained(saved)[0])
    return resumed


def prefixed(weights, start):
    return {start + name: tensor for name, tensor in weights.items()}


LAYOUTS = {
    "weights at the top": lambda m, o, s: {
        **prefixed(m, "module._orig_mod."),
        "optimizer_state_dict": o,
        "lr_scheduler": s,
        "iteration": np.int64(2),
        "best_loss": torch.tensor(0.5),
        "rng_state": torch.get_rng_state(),
    },
    "lightning": lambda m, o, s: {
        "global_step": 2,
        "state_dict": m,
        "optimizer_states": [o],
        "lr_schedulers": [s],
        "loops": {"fit_loop": {"state_dict": {}}},
        "callbacks": {"Best{'monitor': 'val/loss'}": {"best": {"logs/1.ckpt": torch.tensor(0.4)}}},
        "hyper_parameters": {"width": 4},
    },
    "a model's name beside it": lambda m, o, s: {
        "model": "resnet",
        "state_dict": m,
        "optimizer": {"name": "adam", "param_groups": None},
        "optimizer_state_dict": o,
        "classes": np.array(["cat", "dog"]),
        "scheduler": {"name": "lambda"},
        "lr_scheduler": s,
        "meta": {"iter": torch.tensor(2.0)},
        "numpy_rng": np.random.RandomState(0).get_state(),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_usual_layout_resumes_with_model_optimizer_scheduler_and_step(imported, run, layout):
    saved = job()
    imported(LAYOUTS[layout](*trained(saved)))
    require_resume(run, saved, job())


@pytest.mark.parametrize("rates", [(0.1, 0.1), (0.1, 0.02)])
def test_torchtitans_layout_resumes_whatever_its_groups_were(imported, tmp_path, run, rates):
    saved = job(rates)
    weights, _, schedule = trained(saved)
    flat = StateDictOptions(flatten_optimizer_state_dict=True)
    optimizer = get_optimizer_state_dict(saved["model"], saved["optimizer"], options=flat)
    contents = {
        **weights,
        "optimizer": dict(reversed(optimizer.items())),
        "lr_scheduler": schedule,
        "train_state": {"step": torch.tensor(2), "log": io.BytesIO(b"x")},
        "dataloader": {"dp_rank_0": pickle.dumps({}), "world_size": 1},
    }
    dcp.save(contents, checkpoint_id=tmp_path / "dcp", no_dist=True)
    assert "dataloader -> dataloader: a restore loads it only" in imported(tmp_path / "dcp")
    resumed = require_resume(run, saved, job(rates))
    assert "dataloader/world_size" in resumed.unexpected


def test_weights_beside_only_an_epoch_are_the_model(imported, run):
    model = nn.Linear(2, 2)
    imported({**model.state_dict(), "epoch": 4})
    assert sk.Reader(run).restore({"model": model}).epoch == 4


def test_other_weights_are_named_and_a_resume_does_not_drop_them(imported, run):
    model = nn.Linear(2, 2)
    said = imported({"model": model.state_dict(), "ema": model.state_dict(), "note": "x"})
    assert "ema -> ema: a resume needs a component of that name" in said
    assert "note -> extra" in said
    with sk.Checkpointer(run) as ckpt, pytest.raises(sk.MismatchError, match="unexpected: ema"):
        ckpt.restore({"model": model})


def test_what_may_be_misplaced_is_named(imported):
    weights, optimizer, _ = trained(job())
    said = imported({**weights, "optimizer": {"inner": optimizer}, "psnr": torch.tensor(3.0)})
    assert "--map optimizer/KEY=optimizer" in said
    assert "psnr -> model: it is taken for a weight" in said
    assert "--map KEY=step" in said


def test_a_model_that_is_a_dict_around_its_weights_is_named(imported):
    said = imported({"model": {"net": nn.Linear(2, 2).state_dict(), "width": 2}})
    assert "--map model/net=model" in said


def test_arguments_need_no_trust_and_come_back_as_a_dict(imported, tmp_path, run):
    args = argparse.Namespace(data=Path("/corpus"), lr=np.float32(0.5), layers=[3, 2])
    imported({"model": nn.Linear(2, 2).state_dict(), "args": args})
    expected = {"data": "/corpus", "layers": [3, 2], "lr": 0.5}
    cli("export", run, tmp_path / "out.pt")
    assert torch.load(tmp_path / "out.pt")["args"] == expected


def test_a_scripts_own_classes_need_trust_and_not_the_script(imported, tmp_path, run, monkeypatch):
    script = types.ModuleType("script")
    script.Config = type("Config", (), {"__module__": "script"})
    script.Net = type("Net", (nn.Linear,), {"__module__": "script"})
    config = script.Config()
    config.act, config.width = torch.relu, 4
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "script", script)
        contents = {"model": nn.Linear(2, 2), "config": config, "hook": print}
        torch.save(contents, tmp_path / "a.pt")
        torch.save({"model": script.Net(2, 2)}, tmp_path / "b.pt")
    assert "--trust" in imported(tmp_path / "a.pt", code=1)
    assert "script.Net cannot be imported" in imported(tmp_path / "b.pt", trust=True, code=1)
    assert "hook -> nowhere: hook: a value of type" in imported(tmp_path / "a.pt", trust=True)
    assert same(sk.load(run)["model"], contents["model"].state_dict())
    assert sk.Reader(run).info().extra["torch"]["config"]["width"] == 4


def test_wrappers_leave_the_names_wherever_they_are(imported, run):
    saved = job()
    model = saved["model"]
    model[1] = nn.DataParallel(torch.compile(model[1], backend="eager"))
    wrapped = torch.compile(nn.DataParallel(model), backend="eager")
    optimizer = torch.optim.Adam(wrapped.named_parameters())
    sum(parameter.sum() for parameter in wrapped.parameters()).backward()
    optimizer.step()
    imported({"model": wrapped.state_dict(), "optimizer": optimizer.state_dict()})
    assert sorted(sk.load(run)["model"]) == ["0.bias", "0.weight", "1.0.bias", "1.0.weight"]
    for wrap in (lambda part: part, nn.DataParallel):
        other = job()["model"]
        other[1] = wrap(other[1])
        state = {"model": other, "optimizer": torch.optim.Adam(other.parameters())}
        sk.Reader(run).restore(state)
        assert same(list(other.parameters()), list(model.parameters()))
        assert same(state["optimizer"].state_dict()["state"], optimizer.state_dict()["state"])


def test_a_part_that_is_only_called_module_keeps_its_name(imported, run):
    weights = torch.optim.swa_utils.AveragedModel(nn.Linear(2, 2)).state_dict()
    imported(weights | {"submodule.weight": torch.ones(1)})
    assert sk.load(run)["model"].keys() == {*weights, "submodule.weight"}


def test_safetensors_of_a_wrapped_model_warm_start_the_plain_one(tmp_path, run):
    saved, model = nn.Linear(2, 2), nn.Linear(2, 2)
    save_file(prefixed(saved.state_dict(), "_orig_mod.module."), tmp_path / "w.safetensors")
    with sk.Checkpointer(run) as ckpt:
        ckpt.restore({"model": model}, init_from=tmp_path / "w.safetensors")
    assert same(model.state_dict(), saved.state_dict())


def test_keys_are_mapped_and_a_dry_run_only_says_so(imported, tmp_path, run):
    saved = job()
    weights, optimizer, schedule = trained(saved)
    contents = {
        **prefixed(weights, "gen."),
        "t": {"parts": [optimizer, schedule], "n": 2},
        "junk": 1,
    }
    torch.save(contents, tmp_path / "odd.pt")
    rules = ["gen.*=model", "t/parts/0=optimizer", "t/parts/1=scheduler", "t/n=step", "junk="]
    flags = [word for rule in rules for word in ("--map", rule)]
    printed = cli("import", *flags, tmp_path / "odd.pt", run, "--dry-run").stdout
    assert printed.splitlines() == [rule.replace("=", " -> ") for rule in rules[:-1]] + [
        "junk -> nowhere"
    ]
    assert "only: gen.0.weight" in imported(tmp_path / "odd.pt", "net=model", code=2)
    assert "whole number" in imported(tmp_path / "odd.pt", "t=step", code=2)
    imported(tmp_path / "odd.pt", *rules)
    require_resume(run, saved, job())


def test_a_dry_run_of_safetensors_reads_them(tmp_path):
    save_file({"a": torch.ones(1), "b": torch.ones(1)}, tmp_path / "w.safetensors")
    rows = cli_json("import", tmp_path / "w.safetensors", "--dry-run")["mapping"]
    assert rows == [{"from": "2 tensors", "to": "model", "note": ""}]
    assert "RUN is required" in cli("import", tmp_path / "w.safetensors", code=2).stderr


def test_shards_of_torch_files_are_one_model_with_its_config(imported, tmp_path, run):
    hub, weights = tmp_path / "hub", job()["model"].state_dict()
    files = {name: f"pytorch_model-0000{int(name[0]) + 1}-of-00002.bin" for name in weights}
    hub.mkdir()
    (hub / "config.json").write_text("{}")
    (hub / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    for file in sorted(set(files.values())):
        assert f"{file}' is missing" in imported(hub, code=1)
        torch.save({name: weights[name] for name in weights if files[name] == file}, hub / file)
    with sk.Checkpointer(tmp_path / "warm") as ckpt, pytest.raises(sk.Error, match="import"):
        ckpt.restore(job(), init_from=hub)
    cli("import", hub, run)
    assert same(sk.load(run)["model"], weights)
    cli("export", run, f"{tmp_path}/out/")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "config.json",
        "model.safetensors",
    }


def test_an_import_cannot_take_the_place_of_trained_versions(imported, tmp_path, run):
    weights = {"w": torch.ones(2)}
    save_file(weights, tmp_path / "w.safetensors")
    imported(weights)
    imported(weights)  # Nothing is trained yet.
    with sk.Checkpointer(run) as ckpt:
        ckpt.restore({"model": weights})
        ckpt.save({"model": weights}, 5)
    before = sk.Run(run).list()
    for said in (
        imported({"model": weights, "step": 9}, code=2),
        cli("import", tmp_path / "w.safetensors", run, code=2).stderr,
    ):
        assert "has trained versions" in said
    assert sk.Run(run).list() == before


ODD = "a\x1b[2J\r\n\t\x7f\x9b\u202e\\é"
SHOWN = r"a\x1b[2J\r\n\t\x7f\x9b\u202e\é"


def test_names_are_escaped_in_errors_notes_and_warnings_as_the_core_does(imported, tmp_path, run):
    assert SHOWN in cli("import", tmp_path / ODD, run, code=3).stderr
    weights = {"model": {"w": torch.ones(1)}, ODD: 1}
    assert SHOWN in imported(weights, "net=model", code=2)
    assert SHOWN in imported(weights)
    assert str(pickle.loads(pickle.dumps(sk.MisuseError(ODD)))) == SHOWN

    class Choosy(Holder):
        def load_state_dict(self, contents):
            self.contents["w"].copy_(contents["w"])

    save(tmp_path / "odd", {"it": Holder({"w": torch.ones(1), "\u202e": torch.ones(1)})})
    with pytest.warns(UserWarning, match=r"did not take \\u202e"):
        restore(tmp_path / "odd", {"it": Choosy({"w": torch.zeros(1), "\u202e": torch.zeros(1)})})


def test_a_wrapper_around_python_may_close_the_commands_descriptors(tmp_path, run, monkeypatch):
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(
        f"#!{sys.executable}\nimport subprocess, sys\n"
        "sys.exit(subprocess.call([sys.executable, *sys.argv[1:]], close_fds=True))"
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("SHARDKEEP_PYTHON", str(wrapper))
    torch.save({"w": torch.ones(3)}, tmp_path / "in.pt")
    assert cli("import", tmp_path / "in.pt", run).stdout == "imported as version 1\n"


def test_the_tree_of_per_rank_tensors_has_their_own_numbers(run):
    with sk.Checkpointer(run) as ckpt:
        ckpt.save({"cache": sk.PerRank([torch.full([2], one) for one in range(21)])}, 1)
    assert "{0..20}" in cli("show", run, "--tree").stdout


class Flat:
    """Gives an optimizer's state under flat keys, which have the model's names after `start`."""

    def __init__(self, state, start=""):
        self.inner = state["optimizer"]
        self.names = {one: start + name for name, one in state["model"].named_parameters()}

    def state_dict(self):
        flat = {}
        for group in self.inner.param_groups:
            for one in group["params"]:
                flat |= prefixed(self.inner.state.get(one, {}), f"state.{self.names[one]}.")
                flat |= prefixed({"lr": group["lr"]}, f"param_groups.{self.names[one]}.")
                flat |= prefixed({"betas": group["betas"]}, f"param_groups.{self.names[one]}.")
        return flat

    def load_state_dict(self, flat):
        for group in self.inner.param_groups:
            for one in group["params"]:
                name = self.names[one]
                fields = ("step", "exp_avg", "exp_avg_sq")
                self.inner.state[one] = {key: flat[f"state.{name}.{key}"] for key in fields}
                group.update({key: flat[f"param_groups.{name}.{key}"] for key in ("lr", "betas")})


class FlatOptimizer(Flat, torch.optim.Optimizer):
    def __init__(self, state, start=""):
        Flat.__init__(self, state, start)
        torch.optim.Optimizer.__init__(self, list(self.names), {})


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("kind", [Flat, FlatOptimizer])
@pytest.mark.parametrize(("has_stepped", "start"), [(True, ""), (False, ""), (True, "module.")])
def test_a_flat_optimizer_resumes_into_its_own_class(
    imported, tmp_path, run, kind, has_stepped, start
):
    saved, live = job((0.1, 0.02)), job((1, 1))
    contents = trained(saved)[0] | {"optimizer": kind(saved, start)}
    dcp.save(contents, checkpoint_id=tmp_path / "dcp", no_dist=True)
    imported(tmp_path / "dcp")
    if has_stepped:
        trained(live)
    restore(run, {"model": live["model"], "optimizer": kind(live, start)})
    assert same(kind(live).state_dict(), kind(saved).state_dict())


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_flat_optimizer_with_other_parameters_or_fields_is_refused(imported, tmp_path, run):
    saved, live = job(), job()
    dcp.save(
        trained(saved)[0] | {"optimizer": Flat(saved)}, checkpoint_id=tmp_path / "dcp", no_dist=True
    )
    imported(tmp_path / "dcp")
    with pytest.raises(sk.MismatchError, match=r"parameters/other\.0\.bias"):
        restore(run, {"optimizer": Flat(live, "other.")})
    live["optimizer"].param_groups[0]["amsgrad"] = True
    trained(live)
    with pytest.raises(sk.MismatchError, match=r"max_exp_avg_sq/0\.bias"):
        restore(run, {"optimizer": Flat(live)})
