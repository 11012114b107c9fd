"""Fits a module's names to those of weights that another program has saved."""

from dataclasses import replace
from typing import Any

from .._torch.types import Module
from .._torch.wrappers import stored_name, through_wrappers, unwrapped_names
from .._tree.names import join
from .adapters import adapter_file_names
from .pretrained import PublishedNames, is_pretrained
from .scope import Scope


def adopt_adapter(scope: Scope, path: str, module: Module) -> dict[str, Any]:
    """If what is stored is an adapter's file, returns what it fills of the `state_dict`."""
    start = join(path, "")
    stored = {name.removeprefix(start) for name in scope.shared.under(path)}
    names = adapter_file_names(scope, path, module, stored) if stored else {}
    if names:
        slots = (scope.entries.slot(join(path, stored_name(key))).name for key in names)
        scope.entries.adopt(
            {own: start + name for own, name in zip(slots, names.values(), strict=True)}, [], True
        )
    return {key: one for key, one in scope.index.contents_of(module).items() if key in names}


def adopt_names(scope: Scope, path: str, module: Module) -> Scope:
    """Returns the scope in which to declare the module."""
    start = join(path, "")
    live = {
        scope.entries.slot(join(path, stored_name(key))).name.removeprefix(start)
        for key in scope.index.contents_of(module)
    }
    stored = {name.removeprefix(start) for name in scope.shared.under(path)}
    optional = []
    if pretrained := is_pretrained(module) and bool(stored):
        wrapped = {new: old for old, new in unwrapped_names(sorted(stored)).items()}
        published = PublishedNames(module, live, wrapped)
        names = {own: wrapped[name] for own, name in published.stored.items()}
        optional = [wrapped.get(name, name) for name in published.optional]
    else:
        names = through_wrappers(live, stored)
    scope.entries.adopt(
        {start + own: start + name for own, name in names.items()},
        [start + name for name in optional],
        pretrained,
    )
    return replace(scope, cast=True) if pretrained else scope
