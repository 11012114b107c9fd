"""The files beside the weights, as `save_model` would write them, for the run to keep."""

import copy
from typing import Any

from .._state.adapters import active_adapters


def write_model_files(trainer: Any, folder: str) -> None:
    model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
    if adapters := getattr(model, "peft_config", None):
        adapters[active_adapters(model)[0]].save_pretrained(folder)
        model = getattr(model, "get_base_model", lambda: model)()
    if hasattr(getattr(model, "config", None), "save_pretrained"):
        config = copy.deepcopy(model.config)
        config.architectures = [type(model).__name__.removeprefix("FSDP")]
        config.dtype = next(model.parameters()).dtype
        config.save_pretrained(folder)
    if (generation := getattr(model, "generation_config", None)) is not None:
        generation.save_pretrained(folder)
    tokenizer = trainer.processing_class
    if tokenizer is None:
        tokenizer = getattr(trainer.data_collator, "tokenizer", None)
    if tokenizer is not None:
        tokenizer.save_pretrained(folder)
