"""Holds an export's config and tokenizer against what a save has noted of the live models."""

import contextlib
import json
import tempfile
from pathlib import Path
from typing import Any

from .._errors import MismatchError
from .._messages import say
from .._torch.wrappers import without_wrappers
from .hub_model import library
from .weights import Weights

Files = dict[str, bytes]


def fields_of(config: bytes | str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        return dict(json.loads(config))
    return {}


def exported_part(
    notes: dict[str, Any], stored: Weights, weights: Weights, config: bytes
) -> dict[str, str] | None:
    """The note of the model, among other things in the component, that `config` stands for.

    `weights` are the `stored` ones after `--rename`, which chooses among several models.
    """
    parts = [note for name, note in notes.items() if name.startswith("part/")]
    moved = [without_wrappers(old) for old, new in zip(stored, weights, strict=True) if old != new]
    kind = fields_of(config).get("model_type")
    chosen = [one for one in parts if any(name.startswith(one["prefix"]) for name in moved)]
    alike = [one for one in parts if fields_of(one["config"]).get("model_type") == kind]
    if len(chosen) > 1 or not chosen:
        chosen = alike
    if len({one["config"] for one in chosen}) > 1:
        first, second = (one["prefix"] for one in chosen[:2])
        raise MismatchError(
            f"the weights under both {first} and {second} are of such a model; choose with "
            f"--rename '{first}*=*'"
        )
    return chosen[0] if chosen else None


def files_of_part(part: dict[str, str], config: bytes, weights: Weights) -> Files:
    """A wrapper may have added the head of the class that `config` names."""
    own, given = fields_of(part["config"]), fields_of(config)
    has_more = not all(without_wrappers(name).startswith(part["prefix"]) for name in weights)
    is_bare = own["architectures"][0].endswith("Model")
    if has_more and is_bare and given.get("model_type") == own.get("model_type"):
        own["architectures"] = given.get("architectures")
    files = {"config.json": (json.dumps(own, indent=2) + "\n").encode()}
    if "generation" in part:
        files["generation_config.json"] = part["generation"].encode()
    return files


def warn_of_few_tokens(files: Files, target: str, rows: int) -> None:
    """For embeddings that were resized to `rows`. The run has the tokenizer of before that."""
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(Exception):
        for name, contents in files.items():
            if "/" not in name:
                Path(folder, name).write_bytes(contents)
        source = folder if "tokenizer_config.json" in files else target
        if not Path(source, "tokenizer_config.json").is_file():
            return
        load = library("transformers").AutoTokenizer.from_pretrained
        if (tokens := len(load(source, trust_remote_code=False, local_files_only=True))) < rows:
            say(
                f"warning: the embeddings were resized to {rows} tokens, and the tokenizer has "
                f"{tokens}; if tokens were added, save that tokenizer into {target}"
            )
