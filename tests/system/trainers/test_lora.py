"""The example on a pretrained model: killed, resumed at two sizes, and exported."""

import shutil
import sys

import peft
import torch
import transformers
from support.models import same
from support.programs import ROOT, call, cli, manifest_of
from support.torchrun import ENVIRONMENT, Agent, torchrun

import shardkeep as sk

MODEL = "distilbert/distilgpt2"


def adapter_in(run):
    return {
        name: one
        for name, one in sk.load(run, components=["model"])["model"].items()
        if "lora" in name
    }


def test_lora_is_killed_resumed_and_exported(tmp_path):
    text = tmp_path / "text"
    text.write_text("".join(f"The number after {n} is {n + 1}.\n" for n in range(100, 164)))

    def command(name):
        options = ("--cpu", "--steps", 8, "--save-steps", 2)
        return ROOT / "apps/examples/08_trainer.py", text, tmp_path / name, *options

    torchrun(2, *command("unbroken"))
    with Agent(2, *command("same")) as job:
        job.read_until("as version 1")
    shutil.copytree(tmp_path / "same", tmp_path / "smaller")
    unbroken, resumed, smaller = (
        tmp_path / name / "shardkeep" for name in ("unbroken", "same", "smaller")
    )
    assert sk.Run(resumed).list()[-1].step < 8
    assert "resumed from" in torchrun(2, *command("same"))
    assert same(adapter_in(resumed), adapter_in(unbroken))
    printed = call(sys.executable, *command("smaller"), env=ENVIRONMENT, timeout=300).stderr
    assert "a step keeps its 4 samples, as 2 batches of 2" in printed
    assert sk.Run(smaller).list()[-1].step == 8

    adapter_bytes = sum(one.nbytes for one in adapter_in(unbroken).values())
    assert manifest_of(unbroken, 4)["cost"]["bytes"] < 4 * adapter_bytes  # Adam has two moments.

    cli("export", resumed, f"{tmp_path}/adapter/", timeout=300)
    exported = peft.AutoPeftModelForCausalLM.from_pretrained(f"{tmp_path}/adapter").eval()
    base = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(f"{tmp_path}/adapter")
    tokens = tokenizer("The number after 120 is", return_tensors="pt")
    before = base(**tokens).logits
    trained = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM")).eval()
    sk.Reader(unbroken).restore({"model": trained})
    assert torch.equal(exported(**tokens).logits, trained(**tokens).logits)
    assert not torch.equal(trained(**tokens).logits, before)
