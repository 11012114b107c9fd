"""A credential is neither stored nor printed."""

import argparse

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from support.programs import cli

import shardkeep as sk

STATE = {"model": {"w": np.ones(4)}}
SECRET = "made4up0value0for0this0test"


@pytest.mark.parametrize(
    "config",
    [
        *({name: SECRET} for name in ("hub_token", "token", "HF_TOKEN", "apiKey", "api-key")),
        *({name: SECRET} for name in ("db_password", "aws_secret_access_key", "telegram_token")),
        {"wandb": {"key": SECRET}},
        {"credentials": {"user": "me", "value": SECRET}},
        {"api_keys": [SECRET]},
        {"headers": ["Accept: */*", f"Authorization: Bearer {SECRET}"]},
        {"argv": ["train.py", "--hub_token", SECRET, "--lr", "1"]},
        {"command": f"HF_TOKEN={SECRET} train.py --api-key={SECRET}"},
        {"data": f"postgresql://me:{SECRET}@db.example.org/a"},
        {"data": f"s3://id:a/{SECRET}@bucket/a"},
        {"data": f"https://{SECRET}@example.org/a.git"},
        {"data": f"https://example.org/a?part=1&X-Amz-Signature={SECRET}"},
        {"login": f"hf_{SECRET}"},
        *({name: "SEC" + SECRET} for name in ("hf_token_write", "db_pass", "bot_token")),
        {"pairs": [["lr", 1], ["api_key", SECRET]]},
        {"env": [{"name": "HF_TOKEN", "value": SECRET}]},
        {"report_kwargs": f'{{"api_key":"{SECRET}"}}'},
        {"odbc": f"Server=a;Pwd={SECRET};"},
        {"mix": {f"https://me:{SECRET}@example.org/a": 0.5}},
        {"data": f"s3:/id:{SECRET}@bucket/a"},
        {"slack_webhook_url": f"https://example.org/services/{SECRET}"},
    ],
    ids=str,
)
def test_a_credential_in_a_config_is_neither_stored_nor_printed(run, capfd, config):
    for step, given in enumerate([{"lr": 1}, config]):
        with sk.Checkpointer(run, config=given, metadata=[lambda: {"args": config}]) as ckpt:
            ckpt.restore(STATE)
            ckpt.save(STATE, step)
    printed = capfd.readouterr().err + cli("show", run, "--json").stdout
    assert "<redacted>" in printed
    assert SECRET not in printed
    files = [path for path in run.rglob("*") if path.is_file()]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]


def test_what_only_sounds_like_a_credential_is_stored(run):
    config = {
        "eos_token": "end_of_the_text",
        "image_token": "<|image_placeholder|>",
        "instance_token": "sks",
        "tokenizer": {"pad_token": {"content": "[PAD]"}, "additional_special_tokens": ["a", "b"]},
        "max_tokens": 4096,
        "use_auth_token": True,
        "hub_token": None,
        "metric_key": "val/loss",
        "key": "input_ids",
        "password_file": "/etc/password",
        "data": ["s3://bucket/run@3", "ssh://git@example.org:22/a@b", "http://[::1]:80/a?b=c@d"],
        "argv": ["--use_auth_token", "--lr", "1", "--eos_token=</s>"],
        "label2id": {"O": 0, "B-PASSWORD": 1},
        "columns": ["token", "label"],
        "image": "docker://trainer:1.0@sha256:abc",
        "kwargs": '{"a":  [1]}',
        "model": "hf_internal_testing_tiny_random_2",
    }
    with sk.Checkpointer(run, config=config) as ckpt:
        ckpt.save(STATE, 1)
        assert ckpt.info().config == config


def test_the_arguments_in_an_imported_file_lose_their_credentials(run, tmp_path):
    args = argparse.Namespace(lr=0.5, hub_token=SECRET)
    others = {"args": args, "hparams": {"api_key": SECRET}}
    torch.save({"model": {"w": torch.ones(2)}, **others}, tmp_path / "old.pt")
    save_file({"w": np.ones(2)}, tmp_path / "old.safetensors", {"hub_token": SECRET})
    for name in ("old.pt", "old.safetensors"):
        cli("import", tmp_path / name, run)
        assert "<redacted>" in str(sk.Reader(run).info().extra)
    assert sk.load(f"{run}@1")["hparams"] == {"api_key": "<redacted>"}
    assert not [path for path in run.rglob("*.json") if SECRET in path.read_text()]


def test_an_error_does_not_repeat_the_credential_in_an_address(run):
    with sk.Checkpointer(run) as ckpt, pytest.raises(sk.Error) as refusal:
        ckpt.restore(STATE, init_from=f"ftp://me:{SECRET}@127.0.0.1/weights")
    assert SECRET not in str(refusal.value) + repr(vars(refusal.value))
    assert SECRET not in cli("ls", run, f"s3://me:{SECRET}@bucket", code=2).stderr
