"""Published models go in, train a step, come out, and load in transformers. They are downloaded."""

import pytest
import torch
import transformers as hf
from huggingface_hub import snapshot_download
from support.programs import ROOT, cli

import shardkeep as sk

SENTENCE = "The checkpoint survived the night."
PIXELS = torch.linspace(-1, 1, 3 * 224 * 224).reshape(1, 3, 224, 224)


def inputs_for(model, folder):
    if model.main_input_name == "pixel_values":
        return {"pixel_values": PIXELS}
    given = dict(hf.AutoTokenizer.from_pretrained(folder)(SENTENCE, return_tensors="pt"))
    return given | (
        {"decoder_input_ids": given["input_ids"]} if model.config.is_encoder_decoder else {}
    )


def logits(model, folder):
    return model.eval()(**inputs_for(model, folder)).logits


@pytest.mark.parametrize(
    ("name", "kind", "changes"),
    [
        ("distilbert/distilgpt2", hf.AutoModelForCausalLM, {}),
        ("google-bert/bert-base-cased", hf.AutoModelForMaskedLM, {}),
        ("google-t5/t5-small", hf.AutoModelForSeq2SeqLM, {}),
        ("facebook/dinov2-small", hf.AutoModelForImageClassification, {"num_labels": 3}),
    ],
)
def test_a_model_goes_in_trains_a_step_and_comes_out(tmp_path, name, kind, changes):
    patterns = ["model.safetensors", "*.json", "*.txt", "*.model"]
    hub = snapshot_download(name, allow_patterns=patterns, cache_dir=ROOT / ".build/models")
    cli("import", hub, tmp_path / "imported")
    reference = kind.from_pretrained(hub, **changes)
    for number, start in enumerate((hub, tmp_path / "imported")):
        run, out = tmp_path / f"run{number}", tmp_path / f"out{number}"
        model = kind.from_config(hf.AutoConfig.from_pretrained(hub, **changes))
        state = {"model": model, "optimizer": torch.optim.SGD(model.parameters(), 1e-4)}
        with sk.Checkpointer(run) as ckpt:
            new = {
                key.removeprefix("model/") for key in ckpt.restore(state, init_from=start).missing
            }
            assert new == ({"classifier.weight", "classifier.bias"} if changes else set())
            reference.load_state_dict({key: model.state_dict()[key] for key in new}, strict=False)
            before = logits(model, hub)
            assert torch.equal(before, logits(reference, hub))
            before.square().mean().backward()
            state["optimizer"].step()
            ckpt.save(state, 1)
        assert cli("export", run, f"{out}/").stderr == ""
        back, report = kind.from_pretrained(out, output_loading_info=True)
        assert not any(report.values()), report
        assert torch.equal(logits(back, out), logits(model, hub))
        assert not torch.equal(logits(back, out), before)
