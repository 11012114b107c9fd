"""Models of transformers or PEFT that are a component, or lie within one."""

import contextlib
import sys
import zlib

from .._torch.types import Module
from .._torch.wrappers import without_wrappers
from .._tree.names import join
from .adapter_settings import require_same_scale
from .adapters import adapter_text, is_adapted, note_adapted, recall_changed
from .pretrained import config_text, generation_notes, is_pretrained, note_pretrained
from .scope import Scope


def models_in(module: Module, prefix: str = "") -> dict[str, Module]:
    """The outermost ones, by the prefix of their weights' names."""
    if "transformers.modeling_utils" not in sys.modules:  # PEFT imports it too.
        return {}
    if is_adapted(module) or is_pretrained(module):
        return {without_wrappers(prefix): module}
    return {
        start: model
        for name, child in module.named_children()
        for start, model in models_in(child, f"{prefix}{name}.").items()
    }


def is_all_of(scope: Scope, module: Module, prefix: str) -> bool:
    """Whether the module has no weights but those under the prefix."""
    names = scope.index.contents_of(module) if prefix else ()
    return all(
        name.startswith(prefix) or without_wrappers(name).startswith(prefix) for name in names
    )


def note_models(scope: Scope, path: str, module: Module) -> None:
    """For an export."""
    models = models_in(module)
    if not path and len(models) == 1 and is_all_of(scope, module, min(models)):
        [(prefix, model)] = models.items()
        (note_adapted if is_adapted(model) else note_pretrained)(scope, model)
        if prefix:
            scope.give_hint("pretrained", "prefix", prefix)
        return
    for prefix, model in models.items():
        with contextlib.suppress(Exception):  # A config that cannot be written fails no save.
            if not is_adapted(model):
                start = join(path, prefix)
                note = {"prefix": start, "config": config_text(model), **generation_notes(model)}
                scope.give_hint("pretrained", f"part/{zlib.crc32(start.encode())}", note)


def recall_models(scope: Scope, path: str, module: Module) -> None:
    """Takes over what the notes of the next saves must still say, and checks an adapter's scale."""
    if not path and not scope.entries.is_foreign and (text := scope.hint("pretrained", "adapter")):
        adapter = scope.hint("pretrained", "active")[0]
        for model in filter(is_adapted, models_in(module).values()):
            if adapter in model.peft_config:
                require_same_scale(adapter_text(model, adapter), text)
    if not path and (names := scope.hint("pretrained", "trained")):
        for model in filter(is_adapted, models_in(module).values()):
            recall_changed(model, names)
