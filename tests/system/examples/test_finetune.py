"""The example on a real pretrained model, which it downloads."""

import torch
from huggingface_hub import snapshot_download
from support.programs import ROOT, cli_json
from support.torchrun import LOOPBACK, Agent
from transformers import AutoModelForCausalLM, AutoTokenizer

import shardkeep as sk

TEXT = ROOT / "apps/train/default_text.txt"


def test_a_fine_tune_is_killed_resumes_at_another_size_and_has_learnt(tmp_path):
    files = ["*.json", "merges.txt", "model.safetensors"]
    model = snapshot_download(
        "distilbert/distilgpt2", cache_dir=ROOT / ".build/models", allow_patterns=files
    )
    tuned = tmp_path / "tuned"
    run, example = tmp_path / "run", ROOT / "apps/examples/03_finetune.py"
    words = (
        example,
        TEXT,
        run,
        tuned,
        "--model",
        model,
        "--steps",
        9,
        "--batch",
        6,
        "--save-every",
        3,
    )
    with Agent(2, *words, before=LOOPBACK) as job:
        job.read_until("saved step 3")
    with Agent(3, *words, before=LOOPBACK) as job:
        assert job.finish() == 0, job.output
    assert "the rank count was 2 and is 3" in job.output
    assert [line["step"] for line in cli_json("stats", run)] == list(range(1, 10))
    stored = sk.load(run, components=["optimizer", "sampler"], meta=True)
    assert {one["state"]["step"] for one in stored["optimizer"]["parameters"].values()} == {9}
    assert stored["sampler"]["state"]["position"] == 9 * 6

    tokens = AutoTokenizer.from_pretrained(tuned)(TEXT.read_text()[:2000], return_tensors="pt")
    with torch.no_grad():
        before, after = (
            AutoModelForCausalLM.from_pretrained(folder)(**tokens, labels=tokens["input_ids"]).loss
            for folder in (model, tuned)
        )
    assert after < before - 0.1
