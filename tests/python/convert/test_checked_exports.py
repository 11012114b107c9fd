"""Weights that are exported beside a config are those that its model needs, or are refused."""

import json
import os

import pytest
import torch
import torch.distributed.checkpoint as dcp
import transformers as hf
from safetensors.torch import load_file, save_file
from support.exports import export, files_in, save
from support.models import same
from support.programs import cli

import shardkeep as sk
from shardkeep.dcp import Writer

SMALL = {
    "vocab_size": 16,
    "hidden_size": 16,
    "intermediate_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 4}
VISION = SMALL | {"model_type": "clip_vision_model", "image_size": 4, "patch_size": 2}
MODELS = {
    "tied": lambda: llama(tie_word_embeddings=True),
    "mixtral": lambda: hf.MixtralForCausalLM(hf.MixtralConfig(**SMALL, num_local_experts=12)),
    "qwen": lambda: hf.Qwen3MoeForCausalLM(hf.Qwen3MoeConfig(**SMALL, **EXPERTS)),
    "llava": lambda: hf.LlavaForConditionalGeneration(
        hf.LlavaConfig(text_config=SMALL | {"model_type": "llama"}, vision_config=VISION)
    ),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(vocab_size=16, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    ),
}


def llama(**changes):
    return hf.LlamaForCausalLM(hf.LlamaConfig(**SMALL | changes))


def weights_in(folder):
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def prefixed(prefix, model):
    return {prefix + name: one for name, one in model.state_dict().items()}


@pytest.fixture
def hub(tmp_path):
    llama().save_pretrained(tmp_path / "hub")
    return tmp_path / "hub"


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("names", ["live", "wrapped", "saved"])
def test_an_export_has_what_save_pretrained_writes(tmp_path, run, kind, names):
    (model := MODELS[kind]()).save_pretrained(theirs := tmp_path / "theirs")
    state = {"live": model, "wrapped": prefixed("module.net.", model), "saved": weights_in(theirs)}
    options = {} if names == "live" else {"config_from": theirs, "max_shard_bytes": 2000}
    out = export(save(run, state[names]), tmp_path / "out", **options)
    assert same(weights_in(out), weights_in(theirs))
    back, report = type(model).from_pretrained(out, output_loading_info=True)
    assert not any(report.values())
    assert same(back.state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_hidden_layers": 1}, "missing: model.layers.1.self_attn.q_proj.weight, .* 1 more"),
        ({"num_hidden_layers": 3}, "not in the model: model.layers.2."),
        ({"vocab_size": 17}, r"of another shape: lm_head.weight is \[17, 16\] for \[16, 16\]"),
    ],
)
def test_weights_of_another_model_are_refused_by_name(hub, tmp_path, run, changes, cause):
    save(run, llama(**changes).state_dict())
    with pytest.raises(sk.MismatchError, match=cause):
        export(run, tmp_path / "out", config_from=hub)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["lm_head.bias", "model.layers.0.mlp.up_proj.scale"])
def test_a_weight_that_was_added_to_a_layer_is_refused(tmp_path, run, name):
    owner, _, last = name.rpartition(".")
    (model := llama()).get_submodule(owner).register_parameter(
        last, torch.nn.Parameter(torch.ones(16))
    )
    with pytest.raises(sk.MismatchError, match=f"not in the model: {name}"):
        export(save(run, model), tmp_path / "out")


def test_the_config_that_the_destination_has_is_checked_too(hub, run):
    before = weights_in(hub)
    save(run, llama(num_hidden_layers=1).state_dict())
    assert "missing: model.layers.1." in cli("export", run, hub, "--force", code=1).stderr
    assert same(weights_in(hub), before)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_that_transformers_could_not_read_is_refused(hub, tmp_path, run, encoding):
    (hub / "config.json").write_text((hub / "config.json").read_text(), encoding)
    with pytest.raises(sk.MismatchError, match="plain UTF-8"):
        export(save(run, llama().state_dict()), tmp_path / "out", config_from=hub)


def test_the_command_renames_and_casts(hub, tmp_path, run):
    model = llama()
    save(run, {k.replace("model.layers", "blocks"): v for k, v in model.state_dict().items()})
    with pytest.raises(sk.MismatchError, match=r"not in the model: blocks\.0"):
        export(run, tmp_path / "out", config_from=hub)
    with pytest.raises(sk.MisuseError, match="changes no name"):
        export(run, tmp_path / "out", config_from=hub, renames=["block.*=model.layers.*"])
    rule = ("--rename", "blocks.*=model.layers.*")
    cli("export", *rule, run, out := tmp_path / "out", "--config-from", hub, "--dtype", "bfloat16")
    assert same(weights_in(out), model.bfloat16().state_dict())
    assert json.loads((out / "config.json").read_text())["dtype"] == "bfloat16"


def test_a_config_without_a_dtype_gets_that_of_a_cast(tmp_path, run):
    out = export(save(run, llama()), tmp_path / "out", dtype="float16")
    assert json.loads((out / "config.json").read_text())["dtype"] == "float16"


def test_a_cast_streams_floats_only_and_refuses_an_overflow(tmp_path, run):
    weights = {"long": torch.randn(5_000_001), "ids": torch.arange(3), "big": torch.tensor(1e6)}
    out = export(save(run, weights), tmp_path / "out", dtype="bfloat16")
    cast = {name: one.bfloat16() for name, one in weights.items()} | {"ids": weights["ids"]}
    assert same(weights_in(out), cast)
    with pytest.raises(sk.MismatchError, match="big has values that are too large"):
        export(run, tmp_path / "half", dtype="float16")
    assert not (tmp_path / "half").exists()


def test_of_two_models_that_fit_one_must_be_chosen(hub, tmp_path, run, capsys):
    student = llama()
    save(run, prefixed("student.", student) | prefixed("teacher.", llama()))
    with pytest.raises(sk.MismatchError, match=r"both student\. and teacher\."):
        export(run, tmp_path / "out", config_from=hub)
    out = export(run, tmp_path / "out", config_from=hub, renames=["student.*=*"])
    assert "teacher.lm_head.weight" in capsys.readouterr().err
    assert same(hf.LlamaForCausalLM.from_pretrained(out).state_dict(), student.state_dict())


def test_a_head_that_differs_from_its_tied_embedding_is_not_dropped(tmp_path, run, capsys):
    llama(tie_word_embeddings=True).save_pretrained(tmp_path / "tied")
    weights = llama().state_dict()
    out = export(save(run, weights), tmp_path / "out", config_from=tmp_path / "tied")
    assert same(weights_in(out), weights)
    assert "which differ" in capsys.readouterr().err


def test_a_config_that_cannot_be_checked_goes_only_with_its_own_weights(tmp_path, run, capsys):
    (hub := tmp_path / "hub").mkdir()
    fields = {"model_type": "novel", "auto_map": {"AutoConfig": "novel.Config"}}
    (hub / "config.json").write_text(json.dumps(fields))
    (hub / "novel.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    save_file(weights := {"w": torch.ones(2)}, hub / "model.safetensors")
    cli("import", hub, tmp_path / "imported")
    assert same(weights_in(export(tmp_path / "imported", tmp_path / "back")), weights)
    assert "unchecked" in capsys.readouterr().err
    save(run, weights)
    with pytest.raises(sk.MismatchError, match=r"no model 'novel'; --unchecked"):
        export(run, tmp_path / "out", config_from=hub)
    assert not (tmp_path / "ran").exists()

    words = ("export", run, tmp_path / "out", "--config-from", hub)
    without_python = os.environ | {"SHARDKEEP_PYTHON": str(tmp_path / "none")}
    assert "--unchecked" in cli(*words, env=without_python, code=1).stderr
    cli(*words, "--unchecked", env=without_python)
    assert files_in(tmp_path / "out") == files_in(hub)


def test_weights_at_the_top_level_of_a_dcp_state_are_the_model(tmp_path, run):
    weights = {"0.weight": torch.ones(2), "a/b%": torch.zeros(1)}
    others = {"train_state": {"step": 5}, "best_loss": torch.tensor(2.0), "note": "text"}
    dcp.save(weights | others, storage_writer=Writer(run), no_dist=True)
    cli("export", run, tmp_path / "model.safetensors")
    assert same(load_file(tmp_path / "model.safetensors"), weights)
    cli("export", run, tmp_path / "model.pt", "--component", "model")
    assert same(torch.load(tmp_path / "model.pt"), weights)
    cli("export", run, tmp_path / "all.pt")
    assert torch.load(tmp_path / "all.pt").keys() >= (weights | others).keys()
