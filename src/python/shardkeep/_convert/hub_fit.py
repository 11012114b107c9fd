"""Gives weights the names that the model of a config needs, or refuses them."""

import contextlib
import re
from collections import Counter

from .._errors import MismatchError, UnsupportedError
from .._messages import Escaped, printable, say
from .._state.pretrained import PublishedNames
from .._torch.types import Module
from .._torch.wrappers import unwrapped_names
from .hub_model import Described, SavedForm, UncheckableError
from .weights import Weights, renamed, some


def misfit_error(what: str, lists: dict[str, list[str]]) -> MismatchError:
    lines = [f"the weights do not fit {what}"]
    lines += [f"  {title}: {some(names)}" for title, names in lists.items() if names]
    lines.append("--rename STORED=NEW changes names, and --config-from DIR takes another config")
    return MismatchError(Escaped("\n".join(map(printable, lines))))


class Reading:
    """The weights under a prefix, taken to have a model's names: the saved ones, or the live."""

    def __init__(self, form: SavedForm, is_saved: bool, weights: Weights, prefix: str) -> None:
        self.form, self.is_saved, self.weights, self.prefix = form, is_saved, weights, prefix
        self.needed = form.saved if is_saved else form.live
        inside = [name.removeprefix(prefix) for name in weights if name.startswith(prefix)]
        self.found = {name: prefix + name for name in inside if name in self.needed}
        self.spare, self.respelt = [], len(weights) if prefix else 0
        for name in inside:
            if name in self.needed:
                continue
            if (own := self.other_spelling(name)) and own not in self.found:
                self.found[own] = prefix + name
                self.respelt += 1
            else:
                self.spare.append(name)
        self.outside = [name for name in weights if not name.startswith(prefix)]
        self.ties = [list(map(self.spelt, names)) for names in form.ties]
        excused = {self.spelt(name) for name in form.live if form.is_optional(name)}
        excused.update(name for names in self.ties if self.found.keys() & names for name in names)
        self.missing = [one for one in self.needed if one not in self.found and one not in excused]
        self.misshapen = [
            f"{stored} is {list(weights[stored].like.shape)} for {list(self.needed[own].shape)}"
            for own, stored in self.found.items()
            if weights[stored].like.shape != self.needed[own].shape
        ]
        # Another head may be left over, but no layer of the body.
        harmless = PublishedNames(form.model, form.live, form.live).may_be_left(
            {name: self.live_spelling(name) for name in self.spare}
        )
        self.surplus = sorted(
            name for name in self.spare if name not in harmless or self.is_added_to_layer(name)
        )
        self.misfits = len(self.missing) + len(self.misshapen) + len(self.surplus)

    def is_added_to_layer(self, name: str) -> bool:
        """Such as a bias or a scale in a layer that the model has, which would compute without."""
        model, name = self.form.model, self.live_spelling(name)
        ignored = getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ()
        layer, (*owners, last) = model, name.split(".")
        for part in owners:
            if (inner := dict(layer.named_children()).get(part)) is None:
                break
            layer = inner
        if any(re.search(pattern, name) for pattern in ignored):
            return False
        if last in dict(layer.named_buffers(recurse=False)):  # An older release has saved it.
            return False
        return not list(layer.children()) and bool(list(layer.parameters()))

    def spelt(self, live: str) -> str:
        return self.form.names.get(live, live) if self.is_saved else live

    def live_spelling(self, name: str) -> str:
        with contextlib.suppress(UnsupportedError):  # It is converted too.
            return self.form.rename(name)
        return name

    def other_spelling(self, name: str) -> str | None:
        """As in an older release, or without the base model's prefix."""
        start = f"{self.form.model.base_model_prefix}."
        choices = [start + name]
        for given in (name, start + name) if self.is_saved else ():
            live = self.live_spelling(given)
            choices += [self.form.names.get(one, "") for one in (live, start + live)]
        return next((one for one in choices if one in self.needed), None)

    def error(self) -> MismatchError:
        return misfit_error(
            f"the config's {type(self.form.model).__name__}"
            + (f", also without their prefix {self.prefix}" if self.prefix else ""),
            {
                "missing": self.missing,
                "of another shape": self.misshapen,
                "not in the model": [self.prefix + name for name in self.spare] + self.outside,
            },
        )

    def result(self) -> Weights:
        taken = {own: self.weights[stored] for own, stored in self.found.items()}
        for names in self.ties:
            if there := [name for name in names if name in taken]:
                first = taken.setdefault(names[0], taken[there[0]])
                if all(taken[name].equals(first) for name in there):
                    taken = {own: one for own, one in taken.items() if own not in names[1:]}
                else:
                    say(f"warning: the config ties {some(there)}, which differ; all are written")
        result = taken if self.is_saved else self.form.converted(taken)
        if self.prefix:
            say(f"the prefix {self.prefix} is removed")
        if left_out := self.outside + [name for name in self.spare if name in result]:
            say(f"warning: these are not the model's, and are left out: {some(left_out)}")
        if spare := [name for name in self.spare if name not in result]:
            say(f"warning: {type(self.form.model).__name__} does not use {some(spare)}")
        return result | {name: self.weights[self.prefix + name] for name in spare}


def likely_prefixes(form: SavedForm, weights: Weights) -> list[str]:
    start = f"{form.model.base_model_prefix}."
    known = {one for name in (*form.live, *form.saved) for one in (name, name.removeprefix(start))}
    counts = Counter(
        name[: at + 1]
        for name in weights
        for at, letter in enumerate(name)
        if letter in "./" and name[at + 1 :] in known
    )
    most = max(counts.values(), default=0)
    return ["", *(prefix for prefix, count in counts.items() if 2 * count >= most)]


def fit_to_model(weights: Weights, config: bytes, is_import: bool) -> tuple[Weights, Module]:
    """The weights as `save_pretrained` would write them, and the model that they fit."""
    described = Described(config)
    if described.is_quantised:
        raise UncheckableError("the model is quantised")
    weights = renamed(weights, unwrapped_names(weights).values())
    with described.as_uncheckable():
        forms = [SavedForm(model) for model in described.models()]
    readings = [
        Reading(form, is_saved, weights, prefix)
        for form in forms
        for prefix in likely_prefixes(form, weights)
        # Where a name is the same in both forms, the first counts.
        for is_saved in (is_import, not is_import)
    ]
    best = min(
        readings,
        key=lambda one: (bool(one.misfits), -len(one.found), one.misfits, one.respelt),
    )
    if described.has_own_class and (best.misfits or best.respelt):
        raise UncheckableError("the model's class is not one of transformers, and is never run")
    if best.misfits:
        raise best.error()
    used = set(best.found.values())
    for other in readings if best.prefix else ():
        if not other.misfits and used.isdisjoint(other.found.values()):
            raise MismatchError(
                f"the weights under both {best.prefix} and {other.prefix} fit the config; choose "
                f"with --rename '{best.prefix}*=*'"
            )
    return best.result(), best.form.model
