"""Models of transformers, whose published weights have other names than their `state_dict`."""

import contextlib
import functools
import importlib
import importlib.util
import json
import os
import re
import weakref
from collections.abc import Callable, Collection
from pathlib import Path

from .._errors import UnsupportedError
from .._torch.imported import is_of
from .._torch.types import Module
from .scope import Scope

# Each model's vocabulary in its folder, so that a save reads no file.
_first_rows: "weakref.WeakKeyDictionary[Module, int]" = weakref.WeakKeyDictionary()


def is_pretrained(module: Module) -> bool:
    return is_of(module, "transformers.modeling_utils", "PreTrainedModel")


def config_text(model: Module) -> str:
    classes = (kind for kind in type(model).__mro__ if not kind.__name__.startswith("FSDP"))
    contents = json.loads(model.config.to_json_string())
    return json.dumps(contents | {"architectures": [next(classes).__name__]}, indent=2) + "\n"


def folder_of(model: Module) -> str:
    """The one that it was loaded from, which for a name on the hub is in the cache. Or empty."""
    name, config = str(model.name_or_path or ""), model.config
    return find_folder(name, getattr(config, "_commit_hash", None), config.model_type, os.getcwd())


@functools.lru_cache(maxsize=16)
def find_folder(name: str, revision: str | None, model_type: str, working_folder: str) -> str:
    with contextlib.suppress(OSError, ValueError, TypeError):
        config = Path(working_folder, name, "config.json")
        if name and not config.parent.is_dir():
            find = importlib.import_module("huggingface_hub").try_to_load_from_cache
            config = Path(find(name, "config.json", revision=revision))
        # Another model may have been put there since.
        if name and (not model_type or f'"{model_type}"'.encode() in config.read_bytes()):
            return os.path.abspath(config.parent)
    return ""


def resized_rows(model: Module) -> int:
    """The size of its vocabulary if its folder has another, or else 0."""
    with contextlib.suppress(OSError, ValueError, AttributeError, KeyError):
        if folder := folder_of(model):
            if model not in _first_rows:
                first = json.loads(Path(folder, "config.json").read_bytes())
                _first_rows[model] = first.get("text_config", first)["vocab_size"]
            rows = int(model.config.get_text_config().vocab_size)
            return rows if rows != _first_rows[model] else 0
    return 0


def generation_notes(model: Module) -> dict[str, str]:
    """One that only follows from the model's config yields to a file, as after `init_from`."""
    if (settings := getattr(model, "generation_config", None)) is None:
        return {}
    fields = settings.to_diff_dict()
    is_default = fields == type(settings).from_model_config(model.config).to_diff_dict()
    fields.pop("compile_config", None)  # As `save_pretrained` does.
    text = json.dumps(fields, indent=2, sort_keys=True) + "\n"
    return {"default_generation" if is_default else "generation": text}


def note_pretrained(scope: Scope, model: Module) -> None:
    """For an export. The core keeps the tokenizer from the folder."""
    with contextlib.suppress(Exception):  # A config that cannot be written must not fail a save.
        scope.give_hint("pretrained", "config", config_text(model))
        if folder := folder_of(model):
            scope.give_hint("pretrained", "folder", folder)
        if rows := resized_rows(model):
            scope.give_hint("pretrained", "resized", rows)
        for topic, text in generation_notes(model).items():
            scope.give_hint("pretrained", topic, text)


def renamer_of(model: Module) -> Callable[[str], str]:
    """From a published name to today's, by the rules that `from_pretrained` has for this model."""
    if importlib.util.find_spec("transformers.conversion_mapping") is None:  # Before its version 5.
        return lambda name: name.replace("Norm.gamma", "Norm.weight").replace(
            "Norm.beta", "Norm.bias"
        )
    loading = importlib.import_module("transformers.core_model_loading")
    mapping = importlib.import_module("transformers.conversion_mapping")
    rules = mapping.get_model_conversion_mapping(model)
    renamings = [rule for rule in rules if isinstance(rule, loading.WeightRenaming)]
    conversions = [rule for rule in rules if isinstance(rule, loading.WeightConverter)]

    def rename(name: str) -> str:
        renamed, converted = loading.rename_source_key(name, renamings, conversions)
        if converted is not None:
            raise UnsupportedError(
                f"{name}: transformers joins or splits this weight when it loads it; start from "
                "`from_pretrained`, and not from init_from"
            )
        return str(renamed)

    return rename


class PublishedNames:
    """Which stored weight fills which of a model's, and which of them need no partner.

    As in `from_pretrained`, a head may be new or be left behind. Unlike there, a layer of the body
    that only one side has is an error.
    """

    def __init__(self, model: Module, live: Collection[str], stored: Collection[str]) -> None:
        self.model, self.prefix = model, f"{model.base_model_prefix}."
        rename = renamer_of(model)
        self.stored: dict[str, str] = {}  # By the model's name.
        unused = {}  # What each would be called in the model.
        for name in stored:
            choices = [name] if name in live else self.spellings(rename(name), name)
            own = next((one for one in choices if one in live), None)
            if own is None or (own != name and (own in self.stored or own in stored)):
                unused[name] = rename(name)
            else:
                self.stored[own] = name
        # If nothing fits, it is another model altogether.
        self.optional = self.may_be_new(live) + self.may_be_left(unused) if self.stored else []

    def body(self) -> set[str]:
        """Its parts. Where a class does not set its head apart, they are those with weights."""
        model = self.model
        if model.base_model is not model or type(model).__name__.endswith("Model"):
            return {name for name, _ in model.base_model.named_children()}
        return set(map(self.part_of, self.stored))

    def may_be_new(self, live: Collection[str]) -> list[str]:
        model, lacking = self.model, [name for name in live if name not in self.stored]
        needed = self.body()
        if any(kind.__name__ in (model.config.architectures or ()) for kind in type(model).__mro__):
            needed.update(map(self.part_of, lacking))
        return [
            name
            for name in lacking
            if self.part_of(name) not in needed or not self.is_layer(name, "missing")
        ]

    def may_be_left(self, unused: dict[str, str]) -> list[str]:
        body = self.body()
        return [
            name
            for name, own in unused.items()
            if self.part_of(own) not in body or not self.is_layer(own, "unexpected")
        ]

    def part_of(self, name: str) -> str:
        return name.removeprefix(self.prefix).partition(".")[0]

    def spellings(self, *names: str) -> list[str]:
        start = self.prefix
        return [one for name in names for one in (name, name.removeprefix(start), start + name)]

    def is_layer(self, name: str, how: str) -> bool:
        """And not a loose parameter, a pooler, an old buffer, or what the model says to ignore."""
        ignored = [
            pattern
            for part in (self.model, self.model.base_model)
            for pattern in getattr(part, f"_keys_to_ignore_on_load_{how}", None) or ()
        ]
        *owners, last = name.split(".")
        if "pooler" in owners or any(re.search(pattern, name) for pattern in ignored):
            return False
        if last == "bias":
            with contextlib.suppress(AttributeError):
                owner = self.model.base_model.get_submodule(
                    ".".join(owners).removeprefix(self.prefix)
                )
                return hasattr(owner, "weight")  # Or it is a mask, as GPT-2's.
        return last in ("weight", "bias")
