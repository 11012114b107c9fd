"""PEFT's models export as adapters that PEFT loads, and start from such adapters."""

import json
import shutil
import sys
from pathlib import Path

import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file
from support.exports import export, files_in, save
from support.models import same
from support.programs import cli, mpirun

import shardkeep as sk

TOKENS = torch.arange(1, 9)[None]
LM = {"task_type": "CAUSAL_LM"}
QUERIES = {"target_modules": ["q_proj", "v_proj"], "r": 2}
CONFIGS = {
    "lora": lambda: peft.LoraConfig(**QUERIES, **LM),
    "no task": lambda: peft.LoraConfig(target_modules="all-linear"),
    "dora": lambda: peft.LoraConfig(**QUERIES, use_dora=True, **LM),
    "head": lambda: peft.LoraConfig(**QUERIES, modules_to_save=["lm_head"], **LM),
    "embedding": lambda: peft.LoraConfig(target_modules=["embed_tokens"], **LM),
    "tokens": lambda: peft.LoraConfig(**QUERIES, trainable_token_indices=[1, 2], **LM),
    "adalora": lambda: peft.AdaLoraConfig(target_modules=["q_proj"], total_step=9, **LM),
    "pissa": lambda: peft.LoraConfig(**QUERIES, init_lora_weights="pissa", **LM),
    "ia3": lambda: peft.IA3Config(**LM),
    "vera": lambda: peft.VeraConfig(**QUERIES, **LM),
}
PROMPTS = {
    "prompt": lambda: peft.PromptTuningConfig(num_virtual_tokens=2, **LM),
    "prefix": lambda: peft.PrefixTuningConfig(num_virtual_tokens=2, prefix_projection=True, **LM),
}


@pytest.fixture
def hub(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = hf.LlamaConfig(**sizes, vocab_size=16, num_hidden_layers=1)
    hf.LlamaForCausalLM(config).save_pretrained(tmp_path / "hub")
    (tmp_path / "hub/merges.txt").write_text("words")
    return tmp_path / "hub"


def base(hub):
    return hf.AutoModelForCausalLM.from_pretrained(hub)


@torch.no_grad()
def trained(model):
    for one in model.parameters():
        if one.requires_grad:
            one.add_(torch.randn_like(one))
    return model


@torch.no_grad()
def logits(model):
    return model.eval()(input_ids=TOKENS).logits


def weights_in(folder):
    return load_file(folder / "adapter_model.safetensors")


@pytest.mark.parametrize("kind", CONFIGS | PROMPTS)
def test_an_export_is_the_adapter_that_peft_saves(hub, tmp_path, kind):
    model = trained(peft.get_peft_model(base(hub), (CONFIGS | PROMPTS)[kind]()))
    out = export(save(tmp_path / "run", model), tmp_path / "out")
    assert files_in(out) == {"adapter_config.json", "adapter_model.safetensors", "merges.txt"}
    model.save_pretrained(tmp_path / "theirs")
    assert same(weights_in(out), weights_in(tmp_path / "theirs"))
    assert torch.equal(logits(peft.PeftModel.from_pretrained(base(hub), out)), logits(model))


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_warm_start_takes_an_adapter(hub, tmp_path, kind):
    first = trained(peft.get_peft_model(base(hub), CONFIGS[kind]()))
    first.save_pretrained(tmp_path / "adapter")
    model = peft.get_peft_model(base(hub), CONFIGS[kind](), "mine")
    with sk.Checkpointer(tmp_path / "run") as ckpt:
        restored = ckpt.restore({"model": model}, init_from=tmp_path / "adapter")
        ckpt.save({"model": model}, 1)
    assert (restored.missing, restored.unexpected) == ([], [])
    assert torch.equal(logits(model), logits(first))
    out = export(tmp_path / "run", tmp_path / "out")
    assert same(weights_in(out), weights_in(tmp_path / "adapter"))
    assert "merges.txt" in files_in(out)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"lora_alpha": 99}, "lora_alpha = 8, and the model has 99"),
        ({"r": 4}, "lora_A"),
        ({"init_lora_weights": "olora"}, "init_lora_weights = True, and the model has 'olora'"),
        ({"target_modules": ["q_proj"]}, "unexpected.*v_proj"),
        ({"target_modules": ["q_proj", "k_proj", "v_proj"]}, "missing.*k_proj"),
    ],
)
def test_a_warm_start_refuses_another_kind_of_adapter(hub, tmp_path, changes, cause):
    peft.get_peft_model(base(hub), CONFIGS["lora"]()).save_pretrained(tmp_path / "adapter")
    cli("import", tmp_path / "adapter", tmp_path / "imported")
    model = peft.get_peft_model(base(hub), peft.LoraConfig(**QUERIES | changes, **LM))
    for start in ("adapter", "imported"):
        with sk.Checkpointer(tmp_path / "run") as ckpt, pytest.raises(sk.Error, match=cause):
            ckpt.restore({"model": model}, init_from=tmp_path / start)


@pytest.mark.parametrize(
    ("key", "theirs", "ours"),
    [("trainable_token_indices", [1, 2], [3, 4]), ("init_lora_weights", "pissa", True)],
)
def test_a_warm_start_refuses_settings_that_no_shape_shows(hub, tmp_path, key, theirs, ours):
    first, model = (
        peft.get_peft_model(base(hub), peft.LoraConfig(**QUERIES, **{key: one}))
        for one in (theirs, ours)
    )
    first.save_pretrained(tmp_path / "adapter")
    with sk.Checkpointer(tmp_path / "run") as ckpt, pytest.raises(sk.MismatchError, match=key):
        ckpt.restore({"model": model}, init_from=tmp_path / "adapter")


@pytest.mark.parametrize("change", [{"lora_alpha": 64}, {"use_rslora": True}])
def test_a_resume_refuses_another_scale_and_takes_another_dropout(hub, tmp_path, change):
    def make(**settings):
        return peft.get_peft_model(base(hub), peft.LoraConfig(**QUERIES, **settings))

    run = save(tmp_path / "run", first := trained(make()))
    with pytest.raises(sk.MismatchError, match=min(change)):
        sk.Reader(run).restore({"model": make(**change)})
    sk.Reader(run).restore({"model": (model := make(lora_dropout=0.5))})
    assert torch.equal(logits(model), logits(first))


def test_a_warm_start_takes_an_older_adapter_that_was_trained_in_another_way(hub, tmp_path):
    config = peft.LoraConfig(**QUERIES, lora_dropout=0.5, init_lora_weights="gaussian")
    (first := trained(peft.get_peft_model(base(hub), config))).save_pretrained(tmp_path / "adapter")
    fields = json.loads((file := tmp_path / "adapter/adapter_config.json").read_text())
    file.write_text(json.dumps({key: one for key, one in fields.items() if "qalora" not in key}))
    model = peft.get_peft_model(base(hub), CONFIGS["lora"]())
    with sk.Checkpointer(tmp_path / "run") as ckpt:
        ckpt.restore({"model": model}, init_from=tmp_path / "adapter")
    assert torch.equal(logits(model), logits(first))


def test_a_sharded_model_takes_an_adapter_and_gives_it_back(hub, tmp_path):
    trained(peft.get_peft_model(base(hub), CONFIGS["head"]())).save_pretrained(tmp_path / "adapter")
    mpirun(2, sys.executable, Path(__file__).with_name("sharded_adapter.py"), tmp_path)
    out = export(tmp_path / "run", tmp_path / "out")
    assert same(weights_in(out), weights_in(tmp_path / "adapter"))
    assert "merges.txt" in files_in(out)


def test_base_weights_that_were_trained_or_resized_come_along(hub, tmp_path):
    def resized():
        (model := base(hub)).resize_token_embeddings(20, mean_resizing=False)
        return model

    model = peft.get_peft_model(resized(), CONFIGS["lora"]())
    model.get_base_model().model.norm.requires_grad_()
    out = export(save(tmp_path / "run", trained(model)), tmp_path / "out")
    assert torch.equal(logits(peft.PeftModel.from_pretrained(resized(), out)), logits(model))


def test_the_active_one_of_several_adapters_is_exported(hub, tmp_path, capsys):
    model = trained(peft.get_peft_model(base(hub), CONFIGS["lora"]()))
    model.add_adapter("second", CONFIGS["head"]())
    model.set_adapter("second")
    out = export(save(tmp_path / "run", trained(model)), tmp_path / "out")
    assert "and not default" in capsys.readouterr().err
    assert torch.equal(logits(peft.PeftModel.from_pretrained(base(hub), out)), logits(model))


@pytest.mark.parametrize("name", ["b", "chat", "second"])
def test_an_export_has_nothing_of_an_inactive_adapter(hub, tmp_path, name):
    config = peft.LoraConfig(target_modules=["q_proj", "k_proj"], modules_to_save=["lm_head"], **LM)
    model = trained(peft.get_peft_model(base(hub), config))
    model.add_adapter(name, CONFIGS["lora"]())
    model.set_adapter(name)
    model.get_base_model().model.layers[0].self_attn.k_proj.base_layer.requires_grad_()
    out = export(save(tmp_path / "run", trained(model)), tmp_path / "out")
    assert len(weights_in(out)) == 5
    assert torch.equal(logits(peft.PeftModel.from_pretrained(base(hub), out)), logits(model))


@pytest.mark.parametrize("kind", ["lora", "head", "prompt"])
def test_base_weights_that_differ_from_their_folder_come_along(hub, tmp_path, kind):
    model = trained(peft.get_peft_model(base(hub), (CONFIGS | PROMPTS)[kind]()))
    model.get_base_model().model.norm.weight.mul_(2)
    out = export(save(tmp_path / "run", model), tmp_path / "out")
    assert torch.equal(logits(peft.PeftModel.from_pretrained(base(hub), out)), logits(model))


def test_only_the_changed_experts_of_a_tied_and_cast_base_come_along(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 16}
    config = hf.MixtralConfig(
        **sizes, num_key_value_heads=2, num_hidden_layers=2, tie_word_embeddings=True
    )
    hf.MixtralForCausalLM(config).save_pretrained(tmp_path / "hub", max_shard_size=5000)
    model = peft.get_peft_model(base(tmp_path / "hub").bfloat16(), CONFIGS["lora"]())
    model.get_base_model().model.layers[1].mlp.experts.down_proj.mul_(2)
    out = export(save(tmp_path / "run", model), tmp_path / "out")
    more = [name for name in weights_in(out) if "lora" not in name]
    assert more == ["base_model.model.model.layers.1.mlp.experts.down_proj"]


def test_base_weights_that_were_once_trained_stay_listed_without_their_folder(hub, tmp_path):
    models = [peft.get_peft_model(base(hub), CONFIGS["lora"]()) for _ in range(3)]
    moved = hub.rename(tmp_path / "moved")
    norm = models[0].get_base_model().model.norm.requires_grad_()
    save(tmp_path / "run", trained(models[0]))
    norm.requires_grad_(False)
    save(tmp_path / "run", models[0])
    for run, model, start in (("run", models[1], None), ("next", models[2], tmp_path / "run-out")):
        with sk.Checkpointer(tmp_path / run) as ckpt:
            ckpt.restore({"model": model}, init_from=start)
            ckpt.save({"model": model}, 2)
        out = export(tmp_path / run, tmp_path / f"{run}-out")
        back = peft.PeftModel.from_pretrained(base(moved), out)
        assert torch.equal(logits(back), logits(models[0]))


def test_a_merged_adapter_is_never_added_twice(hub, tmp_path):
    model = trained(peft.get_peft_model(base(hub), CONFIGS["lora"]()))
    expected = logits(model)
    model.merge_adapter()
    out = export(save(tmp_path / "run", model), tmp_path / "out")
    assert torch.equal(logits(peft.PeftModel.from_pretrained(base(hub), out)), expected)
    model.get_base_model().model.layers[0].self_attn.q_proj.base_layer.requires_grad_()
    with pytest.raises(sk.UnsupportedError, match="added twice"):
        export(save(tmp_path / "run", model), tmp_path / "twice")


def test_an_adapter_within_a_wrapper_is_exported(hub, tmp_path):
    model = trained(peft.get_peft_model(base(hub), CONFIGS["lora"]()))
    out = export(save(tmp_path / "run", torch.nn.ModuleDict({"net": model})), tmp_path / "out")
    assert torch.equal(logits(peft.PeftModel.from_pretrained(base(hub), out)), logits(model))


def test_an_adapter_that_transformers_has_added_is_exported(hub, tmp_path):
    (model := base(hub)).add_adapter(CONFIGS["lora"]())
    out = export(save(tmp_path / "run", trained(model)), tmp_path / "out")
    assert torch.equal(logits(peft.PeftModel.from_pretrained(base(hub), out)), logits(model))


def test_an_adapter_on_a_model_of_the_programs_own_is_exported(tmp_path):
    nn = torch.nn
    layers = (
        nn.Embedding(5, 2),
        nn.Linear(2, 3),
        nn.Conv2d(1, 2, 3),
        nn.LayerNorm(3),
        nn.Linear(3, 4),
    )
    config = peft.LoraConfig(target_modules=["0", "1", "2"], modules_to_save=["3", "4"])
    model = trained(peft.get_peft_model(nn.Sequential(*layers), config))
    model.save_pretrained(tmp_path / "theirs")
    out = export(save(tmp_path / "run", model), tmp_path / "out")
    assert same(weights_in(out), weights_in(tmp_path / "theirs"))


def test_the_command_exports_an_adapter_and_then_its_merged_model(hub, tmp_path):
    model = trained(peft.get_peft_model(base(hub), CONFIGS["lora"]()))
    folder = shutil.copytree(hub, tmp_path / "job", ignore=shutil.ignore_patterns("*.safetensors"))
    model.peft_config["default"].save_pretrained(folder)
    options = {"provenance": {"model_folder": str(folder)}}
    cli("export", save(tmp_path / "run", model, **options), f"{tmp_path}/adapter/")
    assert torch.equal(logits(base(tmp_path / "adapter")), logits(model))

    save(tmp_path / "run", merged := model.merge_and_unload(), **options)
    assert torch.equal(logits(base(export(tmp_path / "run", tmp_path / "merged"))), logits(merged))
    with pytest.raises(sk.MisuseError, match="holds an adapter"):
        export(tmp_path / "run", tmp_path / "adapter", force=True)
