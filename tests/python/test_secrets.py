"""A credential is neither stored nor printed."""

import argparse

import numpy as np
import pytest
import torch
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
        "model": "hf_internal_testing_tiny_random_2",
    }
    with sk.Checkpointer(run, config=config) as ckpt:
        ckpt.save(STATE, 1)
        assert ckpt.info().config == config


def test_the_arguments_in_an_imported_file_lose_their_credentials(run, tmp_path):
    args = argparse.Namespace(lr=0.5, hub_token=SECRET)
    torch.save({"model": {"w": torch.ones(2)}, "args": args}, tmp_path / "old.pt")
    cli("import", tmp_path / "old.pt", run)
    assert sk.Reader(run).info().extra["torch"]["args"] == {"lr": 0.5, "hub_token": "<redacted>"}


def test_an_error_does_not_repeat_the_credential_in_an_address(run):
    with sk.Checkpointer(run) as ckpt, pytest.raises(sk.Error) as refusal:
        ckpt.restore(STATE, init_from=f"ftp://me:{SECRET}@127.0.0.1/weights")
    assert SECRET not in str(refusal.value) + repr(vars(refusal.value))
