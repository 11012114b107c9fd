"""An export has the configs of the model that was saved, wherever in the component that was."""

import pytest
import tokenizers
import torch
import transformers as hf
from safetensors.torch import load_file
from support.exports import export, files_in, save
from support.models import same
from torch.nn import Linear, ModuleDict

import shardkeep as sk

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 4}
WRAPPERS = {
    "alone": lambda model: ModuleDict({"net": model}),
    "with a head": lambda model: ModuleDict({"net": model, "value": Linear(8, 1)}),
    "in a dict": lambda model: {"net": model},
}


@pytest.fixture
def hub(tmp_path):
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, num_hidden_layers=1))
    model.generation_config.max_new_tokens = 7
    model.save_pretrained(tmp_path / "hub")
    words = tokenizers.models.WordLevel({word: n for n, word in enumerate("abcd")}, "a")
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words))
    tokenizer.save_pretrained(tmp_path / "hub")
    return tmp_path / "hub"


def load(folder, **changes):
    return hf.AutoModelForCausalLM.from_pretrained(folder, **changes)


@torch.no_grad()
def logits(model):
    return model(torch.arange(4)[None]).logits


@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_wrapped_models_config_replaces_an_older_one(hub, run, kind):
    model = load(hub, hidden_act="relu")
    export(save(run, WRAPPERS[kind](model)), hub, force=True)
    assert torch.equal(logits(load(hub)), logits(model))


def test_a_wrapped_model_keeps_its_folder(hub, tmp_path, run):
    model = load(hub, hidden_act="relu")
    out = export(save(run, WRAPPERS["alone"](model)), tmp_path / "out")
    assert files_in(out) == files_in(hub)
    assert torch.equal(logits(load(out)), logits(model))


def test_a_wrapper_with_weights_of_its_own_loses_none(hub, tmp_path, run):
    wrapper = WRAPPERS["with a head"](load(hub))
    out = export(save(run, wrapper), tmp_path / "out")
    assert same(load_file(out / "model.safetensors"), wrapper.state_dict())


def test_a_wrapper_may_add_the_head_of_the_configs_class(hub, run):
    model = load(hub, hidden_act="relu")
    export(save(run, ModuleDict({"model": model.model, "lm_head": model.lm_head})), hub, force=True)
    assert torch.equal(logits(load(hub)), logits(model))


def test_the_model_that_is_chosen_has_its_own_config(hub, run):
    student = load(hub, hidden_act="relu")
    save(run, ModuleDict({"teacher": load(hub), "student": student}))
    with pytest.raises(sk.MismatchError, match="choose with --rename"):
        export(run, hub, force=True)
    export(run, hub, force=True, renames=["student.*=*"])
    assert torch.equal(logits(load(hub)), logits(student))


def test_changed_settings_for_generation_replace_older_ones(hub, tmp_path, run):
    (model := load(hub)).generation_config.eos_token_id = [2, 3]
    save(run, model)
    for out in (export(run, tmp_path / "out"), export(run, hub, force=True)):
        settings = load(out).generation_config
        assert (settings.eos_token_id, settings.max_new_tokens) == ([2, 3], 7)


@pytest.mark.parametrize(("eos", "length"), [(2, 7), (3, None)])
def test_default_settings_yield_to_the_folders_unless_the_config_has_changed(
    hub, tmp_path, run, eos, length
):
    model = hf.LlamaForCausalLM(hf.AutoConfig.from_pretrained(hub, eos_token_id=eos))
    with sk.Checkpointer(run) as ckpt:
        ckpt.restore({"model": model}, init_from=hub)
        ckpt.save({"model": model}, 1)
    settings = load(export(run, tmp_path / "out")).generation_config
    assert (settings.eos_token_id, settings.max_new_tokens) == (eos, length)


def test_a_tokenizer_with_fewer_tokens_than_resized_embeddings_is_told(hub, tmp_path, run, capsys):
    (model := load(hub)).resize_token_embeddings(5, mean_resizing=False)
    export(save(run, model), tmp_path / "out")
    assert "resized to 5 tokens, and the tokenizer has 4" in capsys.readouterr().err
