"""A run keeps the config and the tokenizer that it started from."""

import shutil

import h5py
import pytest
import torch
import transformers as hf
from huggingface_hub import constants
from safetensors.torch import save_file
from support.exports import export, files_in, save
from support.programs import ROOT, cli, flip_bit, manifest_of, version_folder

import shardkeep as sk

STATE = {"model": {"w": torch.ones(2)}}
OWN = {
    "config.json": '{"auto_map": {"AutoModel": "net.Net"}}',
    "net.py": "from .layers import Layer",
    "layers.py": "",
    "generation_config.json": "{}",
    "spiece.model": "\0\1\2",
    "additional_chat_templates/tools.jinja": "{{ tools }}",
}
UNRELATED = ("ds_config.json", "wandb_config.json", "train.py", "modeling_old.py", "best.model")


@pytest.fixture
def hub(tmp_path):
    (folder := tmp_path / "hub").joinpath("additional_chat_templates").mkdir(parents=True)
    for name, text in (OWN | dict.fromkeys(UNRELATED, "secret")).items():
        (folder / name).write_text(text)
    save_file(STATE["model"], folder / "model.safetensors")
    return folder


def exported_files(address, out):
    shutil.rmtree(out, ignore_errors=True)
    cli("export", address, f"{out}/", "--unchecked")
    return {name: (out / name).read_text() for name in files_in(out) - {"model.safetensors"}}


def holder_in(run, version):
    [file] = version_folder(run, version).glob("model-files.*.h5")
    return file


def test_they_outlive_their_folder_their_version_and_their_run(hub, tmp_path, run):
    with sk.Checkpointer(run, keep_last=1) as ckpt:
        ckpt.restore(STATE, init_from=hub)
        (hub / "spiece.model").write_text("another model's")
        ckpt.save(STATE, 1)
        ckpt.snapshot("first")
    with sk.Checkpointer(run, keep_last=1) as ckpt:
        ckpt.restore(STATE)
        ckpt.save_async(STATE, 2).wait()
    with sk.Checkpointer(child := tmp_path / "child") as ckpt:
        ckpt.restore(STATE, init_from=run)
        ckpt.save(STATE, 1)
    assert not version_folder(run, 1).exists()
    assert holder_in(run, 2).samefile(run / "snapshots/first" / holder_in(run, 2).name)
    assert h5py.File(holder_in(run, 2))["model/net.py"][...].tobytes() == OWN["net.py"].encode()
    cli("verify", run, "--all")
    for address in (run, f"{run}@first", child):
        assert exported_files(address, tmp_path / "out") == OWN


def test_a_folder_that_the_program_names_is_needed_only_at_the_start(hub, tmp_path, run):
    for step, words in enumerate(("\0\1\2", "\0\1\2", "more words")):
        folder = shutil.copytree(hub, tmp_path / f"job{step}")
        (folder / "spiece.model").write_text(words)
        with sk.Checkpointer(run, provenance={"model_folder": str(folder)}) as ckpt:
            shutil.rmtree(folder)
            ckpt.restore(STATE)
            ckpt.save(STATE, step)
        assert exported_files(run, tmp_path / "out") == OWN | {"spiece.model": words}
    assert holder_in(run, 1).samefile(holder_in(run, 2))


def test_damage_to_them_is_found_and_not_passed_on(hub, tmp_path, run):
    with sk.Checkpointer(run) as ckpt:
        ckpt.restore(STATE, init_from=hub)
        ckpt.save(STATE, 1)
        file = holder_in(run, 1)
        flip_bit(file, manifest_of(run, 1)["files"][file.name]["model_files"]["model"]["net.py"][0])
        ckpt.save(STATE, 2)
    assert exported_files(run, tmp_path / "out") == OWN
    assert file.name in cli("verify", f"{run}@1", code=1).stdout
    words = ("export", f"{run}@1", f"{tmp_path}/first/", "--unchecked")
    assert "checksum" in cli(*words, code=1).stderr
    cli(*words, "--config-from", hub)
    cli("switch", f"{run}@1")
    with sk.Checkpointer(run) as ckpt:
        assert ckpt.restore(STATE).step == 1


@pytest.mark.parametrize("resumes", [False, True])
def test_a_run_that_has_only_a_local_save_has_them(hub, tmp_path, run, resumes):
    local = {"local_dir": tmp_path / "slots", "local_every_steps": 1}
    with pytest.raises(KeyError), sk.Checkpointer(run, **local) as ckpt:  # noqa: PT012
        ckpt.restore(STATE, init_from=hub)
        ckpt.step(STATE, 1)
        ckpt.wait()
        raise KeyError
    (hub / "spiece.model").write_text("another model's")
    if resumes:
        with sk.Checkpointer(run, **local) as ckpt:
            assert ckpt.restore(STATE).local
            ckpt.save(STATE, 2)
    else:
        cli("local", "commit", tmp_path / "slots", run)
    assert exported_files(run, tmp_path / "out") == OWN


def test_a_version_that_only_names_a_folder_gets_nothing_from_it(tmp_path):
    older = ROOT / "tests/fixtures/before-provenance/safetensors"
    said = cli("export", older, f"{tmp_path}/out/").stderr
    assert "--config-from /tmp/pretrained/safetensors if that still has the same model" in said
    assert files_in(tmp_path / "out") == {"model.safetensors"}


def test_a_model_that_was_named_as_on_the_hub_has_them_from_the_cache(tmp_path, run, monkeypatch):
    cached, commit = tmp_path / "cache/models--us--small", "a" * 40
    config = hf.GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1)
    hf.GPT2LMHeadModel(config).save_pretrained(cached / "snapshots" / commit)
    (cached / "words").write_text("words")
    (cached / "snapshots" / commit / "merges.txt").symlink_to("../../words")
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cached.parent))
    save(run, hf.GPT2LMHeadModel.from_pretrained("us/small", local_files_only=True))
    shutil.rmtree(cached)
    assert (export(run, tmp_path / "out") / "merges.txt").read_text() == "words"
