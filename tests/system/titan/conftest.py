import json
import shutil
import socket
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from support.torchrun import torchrun

JOB = Path(__file__).with_name("job.py")


@pytest.fixture(scope="session")
def assets(tmp_path_factory):
    """A tokenizer and transformers' config of the Llama, and in `experts` of the Qwen."""
    folder = tmp_path_factory.mktemp("assets")
    words = ["<s>", "</s>", *(f"w{number}" for number in range(200))]
    vocabulary = tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "</s>")
    tokenizer = tokenizers.Tokenizer(vocabulary)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>"
    ).save_pretrained(folder)
    llama = transformers.LlamaConfig(
        architectures=["LlamaForCausalLM"],
        vocab_size=2048,
        hidden_size=256,
        intermediate_size=768,
        num_hidden_layers=6,
        num_attention_heads=16,
        rms_norm_eps=1e-5,
        max_position_embeddings=131072,
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 500000.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    )
    llama.save_pretrained(folder)
    shutil.copytree(folder, folder / "experts", ignore=shutil.ignore_patterns("experts"))
    transformers.Qwen3MoeConfig(
        architectures=["Qwen3MoeForCausalLM"],
        vocab_size=2048,
        hidden_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=128,
        moe_intermediate_size=32,
        num_experts=4,
        num_experts_per_tok=2,
        norm_topk_prob=True,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
    ).save_pretrained(folder / "experts")
    with torch.device("meta"):  # With an index, torchtitan writes several files.
        names = transformers.LlamaForCausalLM(llama).state_dict()
    files = {name: f"model-0000{n % 2 + 1}-of-00002.safetensors" for n, name in enumerate(names)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    (folder / "notes.txt").write_text("no part of the model")
    return folder


@pytest.fixture(scope="session")
def launch(assets, tmp_path_factory):
    """Runs jobs, by name, one after another under one torchrun. Returns their records."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "use ./run test titan"

    def launch(ranks, jobs, **options):
        plan = tmp_path_factory.mktemp("launch") / "plan"
        plan.write_text(json.dumps(jobs))
        variables = {"TITAN_ASSETS": str(assets), "HF_HUB_OFFLINE": "1"}
        printed = torchrun(ranks, JOB, plan, variables=variables, **options)
        plan.with_name("printed").write_text(printed)
        records = {one.stem: json.loads(one.read_text()) for one in plan.parent.glob("*.json")}
        return records | {"printed": printed}

    return launch
