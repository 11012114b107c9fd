"""The models that a config describes, as transformers makes and saves them. They have no values."""

import contextlib
import functools
import importlib
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._errors import UnsupportedError
from .._state.pretrained import renamer_of
from .._torch.types import Module
from .weights import Weight, Weights, bytes_of

Tensors = dict[str, torch.Tensor]


class UncheckableError(Exception):
    """Says why weights cannot be compared with a config."""


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UnsupportedError(
            f"this export needs {name} to check the weights against their config: {error}"
        ) from None


def without_code(fields: dict[str, Any]) -> dict[str, Any]:
    """These members can name code, or kernels to download."""
    return {
        key: value
        for key, value in fields.items()
        if key != "auto_map" and not re.search("(attn|experts)_implementation", key)
    }


class Described:
    """What a `config.json` describes."""

    def __init__(self, text: bytes) -> None:
        try:
            fields = json.loads(text.decode(), object_hook=without_code)
        except (ValueError, RecursionError) as error:
            raise UncheckableError(f"the config is not JSON in plain UTF-8: {error}") from None
        if not isinstance(fields, dict) or not isinstance(kind := fields.get("model_type"), str):
            raise UncheckableError("the config names no model_type")
        self.is_quantised = bool(fields.pop("quantization_config", None))
        self.hf = library("transformers")
        if kind not in self.hf.CONFIG_MAPPING:
            raise UncheckableError(f"transformers {self.hf.__version__} has no model {kind!r}")
        with tempfile.TemporaryDirectory() as folder, self.as_uncheckable():
            Path(folder, "config.json").write_text(json.dumps(fields))
            self.config = self.hf.AutoConfig.from_pretrained(
                folder, trust_remote_code=False, attn_implementation="eager"
            )
            self.classes = self.classes_named((self.config.architectures or [])[:1])
        # Its class may be another than any that transformers has.
        self.has_own_class = b'"auto_map"' in text or (
            bool(self.config.architectures) and not self.classes
        )
        self.classes = self.classes or self.classes_named(self.usual_classes())

    @contextlib.contextmanager
    def as_uncheckable(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise UncheckableError(f"transformers cannot make the model: {error}") from None

    def classes_named(self, names: list[str]) -> list[type]:
        found = (getattr(self.hf, name, None) for name in dict.fromkeys(names))
        return [
            one
            for one in found
            if isinstance(one, type) and issubclass(one, self.hf.PreTrainedModel)
        ]

    def usual_classes(self) -> list[str]:
        """Those that the Auto classes give for this config."""
        names: list[str] = []
        for title, table in vars(library("transformers.models.auto.modeling_auto")).items():
            if re.fullmatch("MODEL_.*MAPPING_NAMES", title):
                found = table.get(self.config.model_type, ())
                names += [found] if isinstance(found, str) else found
        return names

    def models(self) -> list[Module]:
        """One, unless the config names no class."""
        models, failure = [], UncheckableError("the config names no class in `architectures`")
        for kind in self.classes:
            try:
                with self.as_uncheckable(), torch.device("meta"):
                    models.append(kind(self.config))
            except UncheckableError as error:
                failure = error
        if not models:
            raise failure
        return models


class Conversion(NamedTuple):
    """Weights that transformers joins, splits or rearranges when it saves them."""

    inputs: list[str]
    outputs: list[str]


class SavedForm:
    """How `save_pretrained` writes a model's `state_dict`."""

    def __init__(self, model: Module) -> None:
        self.model = model
        state = model.state_dict(keep_vars=True)
        self.live: Tensors = {
            name: torch.empty(one.shape, device="meta")
            for name, one in state.items()
            if isinstance(one, torch.Tensor)
        }
        self.saved = self.convert(self.live)
        by_id = {id(one): name for name, one in self.saved.items()}
        # The saved name of each weight that keeps its bytes.
        self.names = {name: by_id[id(one)] for name, one in self.live.items() if id(one) in by_id}
        tied = defaultdict(list)
        followers = getattr(model, "all_tied_weights_keys", {})
        for name in sorted(self.live, key=followers.__contains__):
            tied[id(state[name])].append(name)
        self.ties = [names for names in tied.values() if len(names) > 1]  # The first is saved.
        self.rename = renamer_of(model)

    def convert(self, tensors: Tensors) -> Tensors:
        revert = getattr(library("transformers.modeling_utils"), "revert_weight_conversion", None)
        return dict(tensors if revert is None else revert(self.model, dict(tensors)))

    def is_optional(self, name: str) -> bool:
        unsaved, unneeded = (
            getattr(self.model, f"_keys_to_ignore_on_{when}", None) or ()
            for when in ("save", "load_missing")
        )
        return name in unsaved or any(re.search(pattern, name) for pattern in unneeded)

    def as_conversion(self, inputs: list[str]) -> Conversion | None:
        """Unless their results need other weights too."""
        try:
            made = self.convert({name: self.live[name] for name in inputs})
        except Exception:
            return None
        is_whole = all(
            name in self.saved and self.saved[name].shape == one.shape for name, one in made.items()
        )
        return Conversion(inputs, list(made)) if made and is_whole else None

    def conversions(self) -> list[Conversion]:
        """Each of one weight if it can be, or else of one layer's, which bounds the memory."""
        changed = [name for name in self.live if name not in self.names]
        found, layers = [], defaultdict(list)
        for name in changed:
            if alone := self.as_conversion([name]):
                found.append(alone)
            else:
                layers[re.sub(r"(\.\d+\.).*", r"\1", name)].append(name)
        found += filter(None, map(self.as_conversion, layers.values()))
        wanted = sorted(self.saved.keys() - set(self.names.values()))
        is_complete = sorted(name for one in found for name in one.outputs) == wanted
        return found if is_complete else [Conversion(changed, wanted)]

    def converted(self, weights: Weights) -> Weights:
        """From the names of the `state_dict`."""
        conversions = self.conversions()
        made: dict[int, Tensors] = {}

        @functools.lru_cache(maxsize=1)
        def compute(number: int, name: str) -> memoryview:
            if number not in made:
                made.clear()
                inputs = conversions[number].inputs
                made[number] = self.convert({one: weights[one].whole() for one in inputs})
            return bytes_of(made[number][name])

        result = {self.names[name]: one for name, one in weights.items() if name in self.names}
        for number, (inputs, _) in enumerate(conversions):
            if all(name in weights for name in inputs):
                for name, like in self.convert({one: weights[one].like for one in inputs}).items():
                    result[name] = Weight.computed(like, functools.partial(compute, number, name))
        return result
