"""Folders and models as Hugging Face's libraries have them. tests/system/formats has real ones."""

import json
import shutil
import struct

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from support.exports import export
from support.models import same
from support.programs import cli

import shardkeep as sk

TOKENS = torch.arange(1, 9)[None]
SMALL = {"vocab_size": 16, "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}


def bert(kind=hf.BertForMaskedLM, **changes):
    return kind(hf.BertConfig(**SMALL | {"intermediate_size": 8} | changes)).eval()


@pytest.fixture
def hub(tmp_path):
    """A masked language model, with the names and the buffer of older releases."""
    folder = tmp_path / "hub"
    bert().save_pretrained(folder)
    weights = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma"): tensor
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    weights["bert.embeddings.position_ids"] = torch.arange(512)[None]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "vocab.txt").write_text("words")
    (folder / "notes.md").write_text("not the model's")
    return folder


def warm_start(run, model, source):
    with sk.Checkpointer(run) as ckpt:
        restored = ckpt.restore({"model": model}, init_from=source)
        ckpt.save({"model": model}, 1)
    return restored


def logits(model):
    with torch.no_grad():
        return model(TOKENS)[0]


@pytest.mark.parametrize("kind", [hf.BertForMaskedLM, hf.BertModel])
@pytest.mark.parametrize("through_import", [False, True])
def test_a_model_warm_starts_as_from_pretrained_loads_it(hub, tmp_path, run, kind, through_import):
    if through_import:
        cli("import", hub, tmp_path / "imported")
    warm_start(run, model := bert(kind), tmp_path / "imported" if through_import else hub)
    assert torch.equal(logits(model), logits(kind.from_pretrained(hub)))


def test_a_body_gets_its_prefix_its_dtype_and_its_tied_head(tmp_path, run):
    config = hf.GPT2Config(**SMALL)
    body = hf.GPT2Model(config).to(torch.bfloat16)
    mask = {"h.0.attn.bias": torch.ones(1, 1, 4, 4), "h.0.attn.masked_bias": torch.tensor(-1e4)}
    save_file(body.state_dict() | mask, tmp_path / "model.safetensors")
    warm_start(run, model := hf.GPT2LMHeadModel(config), tmp_path)
    assert same(model.transformer.state_dict(), body.float().state_dict())
    assert torch.equal(model.lm_head.weight, body.wte.weight)


@pytest.mark.parametrize(
    ("layers", "cause"), [(3, "missing: .*layer.2"), (1, "unexpected: .*layer.1")]
)
def test_a_body_of_another_depth_is_refused(hub, run, layers, cause):
    with pytest.raises(sk.MismatchError, match=cause):
        warm_start(run, bert(num_hidden_layers=layers), hub)


def test_a_tied_head_is_filled_by_a_weight_that_is_cast(tmp_path, run):
    config = hf.LlamaConfig(**SMALL, intermediate_size=8, tie_word_embeddings=True)
    (saved := hf.LlamaForCausalLM(config).to(torch.bfloat16)).save_pretrained(tmp_path / "hub")
    model = hf.LlamaForCausalLM(config).float()
    assert not warm_start(run, model, tmp_path / "hub").missing
    assert same(model.state_dict(), saved.float().state_dict())


def test_the_weights_of_another_architecture_are_refused(hub, run):
    with pytest.raises(sk.MismatchError, match="missing: model/transformer"):
        warm_start(run, hf.GPT2LMHeadModel(hf.GPT2Config(**SMALL)), hub)


def test_weights_that_transformers_would_join_are_refused_by_name(tmp_path, run):
    config = hf.MixtralConfig(
        **SMALL, intermediate_size=8, num_key_value_heads=2, num_local_experts=2
    )
    hf.MixtralForCausalLM(config).save_pretrained(tmp_path / "hub")
    with pytest.raises(sk.UnsupportedError, match=r"experts\.0\..* start from `from_pretrained`"):
        warm_start(run, hf.MixtralForCausalLM(config), tmp_path / "hub")


def test_a_head_may_gain_or_lose_a_part(hub, tmp_path):
    both = bert(hf.BertForPreTraining)
    assert "model/cls.seq_relationship.weight" in warm_start(tmp_path / "a", both, hub).missing
    both.save_pretrained(tmp_path / "both")
    left = warm_start(tmp_path / "b", bert(), tmp_path / "both").unexpected
    assert "model/cls.seq_relationship.weight" in left


def test_the_head_that_the_config_names_must_be_there(hub, run):
    model = bert(hf.BertForTokenClassification, architectures=["BertForTokenClassification"])
    with pytest.raises(sk.MismatchError, match="missing: model/classifier"):
        warm_start(run, model, hub)


def test_a_new_head_is_reported_and_exported_with_its_own_config(hub, tmp_path, run):
    model = bert(hf.BertForSequenceClassification, num_labels=5)
    assert "model/classifier.weight" in warm_start(run, model, hub).missing
    with sk.Checkpointer(run, keep_last=1) as ckpt:
        ckpt.restore({"model": model})
        ckpt.save({"model": model}, 2)
    assert cli("export", run, f"{tmp_path}/out/").stderr == ""
    out = tmp_path / "out"
    assert {path.name for path in out.iterdir()} == {
        "config.json",
        "model.safetensors",
        "vocab.txt",
    }
    assert torch.equal(
        logits(hf.AutoModelForSequenceClassification.from_pretrained(out)), logits(model)
    )


@pytest.mark.parametrize("named", [False, True])
def test_the_config_of_another_class_does_not_go_with_the_weights(hub, tmp_path, run, named):
    warm_start(run, bert(hf.BertForTokenClassification), hub)
    out = shutil.copytree(hub, tmp_path / "out")
    cli("export", run, out, "--force", *["--config-from", hub] * named)
    assert hf.AutoConfig.from_pretrained(out).architectures == ["BertForTokenClassification"]


def test_a_model_from_from_pretrained_brings_its_folder(hub, tmp_path, run):
    with sk.Checkpointer(run) as ckpt:
        ckpt.save({"model": hf.AutoModelForMaskedLM.from_pretrained(hub)}, 1)
    cli("export", run, f"{tmp_path}/out/")
    assert (tmp_path / "out/vocab.txt").read_text() == "words"


def test_the_files_come_from_the_start_or_an_option_and_name_the_trained_dtype(hub, tmp_path, run):
    weights = {name: one.half() for name, one in load_file(hub / "model.safetensors").items()}
    with sk.Checkpointer(run) as ckpt:
        ckpt.restore({"model": weights}, init_from=sk.WarmStart(hub, cast=True, skip=["*_ids"]))
        ckpt.save({"model": weights}, 1)
    out = tmp_path / "out"
    cli("export", run, f"{out}/", "--max-shard-size", "4KB")
    assert json.loads((out / "config.json").read_text())["dtype"] == "float16"
    (out / "vocab.txt").write_text("mine")
    assert "vocab.txt is not the run's own" in cli("export", run, out, "--force").stderr
    assert (out / "vocab.txt").read_text() == "mine"

    moved = shutil.move(hub, tmp_path / "moved")
    assert (export(run, tmp_path / "kept") / "vocab.txt").read_text() == "words"
    assert (
        "config.json" in cli("export", run, f"{tmp_path}/no/", "--config-from", hub, code=2).stderr
    )
    cli("export", run, out, "--force", "--config-from", moved, "--max-shard-size", "4KB")
    assert (out / "vocab.txt").read_text() == "words"
    assert not (out / "model.safetensors").exists()
    (out / "adapter_model.safetensors").write_text("mine")
    cli("export", run, out, "--force")
    left = {path.name for path in out.glob("*.safetensors*")}
    assert left == {"model.safetensors", "adapter_model.safetensors"}


def test_a_later_import_does_not_get_the_config_of_an_earlier_one(hub, tmp_path, run):
    save_file({"other": torch.ones(1)}, tmp_path / "other.safetensors")
    cli("import", hub, run)
    cli("import", tmp_path / "other.safetensors", run)
    for version, has_config in ((1, True), (2, False)):
        cli("export", f"{run}@{version}", f"{tmp_path}/{version}/")
        assert (tmp_path / f"{version}/config.json").exists() == has_config
    assert "one file" in cli("export", run, f"{tmp_path}/t/", "--format", "torch", code=2).stderr
    assert "--format" in cli("export", run, tmp_path / "unknown", code=2).stderr


def test_one_file_wins_over_a_stale_index_and_half_a_download_is_refused(tmp_path, run):
    shard = "model-00001-of-00002.safetensors"
    save_file({"w": torch.zeros(1)}, tmp_path / shard)
    assert "lacks the others" in cli("import", tmp_path, run, code=1).stderr
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": shard}}))
    save_file({"w": torch.ones(1)}, tmp_path / "model.safetensors")
    cli("import", tmp_path, run)
    assert sk.load(run)["model"]["w"] == 1


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_a_run_with_other_weights_in_its_folder_is_still_a_run(run, name):
    with sk.Checkpointer(run) as ckpt:
        ckpt.save({"model": {"w": torch.ones(1)}}, 7)
    (run / name).write_text("anything")
    assert sk.Reader(run).restore({"model": {"w": torch.zeros(1)}}).step == 7


BITS = {
    4: "F4",
    6: "F6_E2M3 F6_E3M2",
    8: "BOOL U8 I8 F8_E5M2 F8_E4M3 F8_E8M0 F8_E4M3FNUZ F8_E5M2FNUZ",
    16: "I16 U16 F16 BF16",
    32: "I32 U32 F32",
    64: "I64 U64 F64 C64",
}


@pytest.mark.parametrize("bits", BITS)
def test_every_dtype_of_the_spec_is_kept_or_refused_by_name(tmp_path, run, bits):
    def write(dtypes):
        header = {
            dtype: {"dtype": dtype, "shape": [8], "data_offsets": [i * bits, (i + 1) * bits]}
            for i, dtype in enumerate(dtypes)
        }
        text = json.dumps(header).encode()
        (tmp_path / "in").write_bytes(
            struct.pack("<Q", len(text)) + text + b"\1" * bits * len(dtypes)
        )

    dtypes = BITS[bits].split()
    if bits < 8:
        for dtype in dtypes:
            write([dtype])
            assert (
                f'"{dtype}" has elements of less'
                in cli("import", tmp_path / "in", run, code=1).stderr
            )
        return
    write(dtypes)
    cli("import", tmp_path / "in", run)
    cli("export", run, tmp_path / "out.safetensors")
    data = (tmp_path / "out.safetensors").read_bytes()
    end = 8 + struct.unpack("<Q", data[:8])[0]
    assert [json.loads(data[8:end])[dtype]["dtype"] for dtype in dtypes] == dtypes
    assert data[end:] == b"\1" * bits * len(dtypes)
