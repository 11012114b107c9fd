"""Fits a module's names to those of weights that another program has saved."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from .._torch.types import Module
from .._torch.wrappers import barest_name, stored_name, unwrapped_names
from .._tree.names import join
from .pretrained import PublishedNames, is_pretrained
from .scope import Scope


def through_wrappers(live: Collection[str], stored: Collection[str]) -> dict[str, str]:
    """The stored name for each live one, where only wrappers differ and there is no doubt."""
    ours = [name for name in live if name not in stored]
    theirs = [name for name in stored if name not in live]
    uses = Counter(map(barest_name, [*ours, *theirs]))
    by_bare = {barest_name(name): name for name in theirs}
    return {
        name: by_bare[bare]
        for name in ours
        if (bare := barest_name(name)) in by_bare and uses[bare] == 2
    }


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
