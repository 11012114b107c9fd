"""What each entry of another program's checkpoint becomes."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import torch

from .. import _core
from .._errors import MismatchError, MisuseError
from .._torch.private import EXTRA_STATE
from .._torch.tensors import Streamed
from .._torch.wrappers import unwrapped_names
from .._tree.flatten import is_value
from .._tree.kinds import SavedOptimizer, has_string_keys, leaves_of
from .._tree.nearest_json import nearest_json
from .._tree.values import decode, encode
from .import_components import as_component
from .torch_read import Unstorable

USUAL_NAMES = {
    "model": ("model", "state_dict", "model_state_dict", "model_state"),
    "optimizer": ("optimizer", "optimizer_state_dict", "optimizer_state", "optim"),
    "scheduler": ("scheduler", "scheduler_state_dict", "lr_scheduler"),
}


class Move(NamedTuple):
    source: str
    target: str
    note: str = ""  # For what a resume of a model, an optimizer and a scheduler will not load.


def as_integer(value: Any) -> int | None:
    number = value.item() if isinstance(value, torch.Tensor) and not value.shape else value
    is_whole = isinstance(number, Integral) or (isinstance(number, float) and number.is_integer())
    return int(number) if is_whole and not isinstance(number, bool) else None


def is_of_module(key: str) -> bool:
    return "." in key or key.endswith(EXTRA_STATE)


def nested_in(model: Any) -> str:
    """The first key under which it has a dict of weights, or empty."""
    for key, item in model.items() if has_string_keys(model) else ():
        if isinstance(item, Mapping) and not is_of_module(key) and has_weights(item):
            return str(key)
    return ""


def has_weights(component: object) -> bool:
    return any(
        isinstance(leaf, SavedOptimizer) or (isinstance(leaf, Streamed) and "float" in leaf.dtype)
        for _, leaf in leaves_of(component)
    )


class Plan:
    """`place` is called for each entry, and then `finish`."""

    def __init__(self, source_format: str) -> None:
        self.source_format = source_format
        self.state: dict[str, Any] = {}
        self.numbers: dict[str, int] = {}
        self.extra: dict[str, object] = {}
        self.bookkeeping: list[str] = []
        self.moves: list[Move] = []
        self.is_bare = False

    def finish(self, source: str, chosen: set[str]) -> None:
        """`chosen` has the targets that the user has named."""
        model = self.state.get("model", {})
        names = unwrapped_names(model) if has_string_keys(model) else {}
        self.state = {name: as_component(value, names) for name, value in self.state.items()}
        for name, value in self.state.items():
            if is_value(value):  # Such as the program's arguments.
                self.state[name] = decode(_core.without_secrets(encode(value, name)))
        if is_value(self.state):
            raise MismatchError(f"{source}: it is not a dict with tensors in it")
        self.annotate(chosen)

    def notes(self) -> dict[str, Any]:
        """What goes with the state into a save. `extra` is for the user, and for older readers."""
        others = _core.without_secrets(self.extra)  # They often have the program's arguments.
        extra: dict[str, object] = {"bare_weights": True} if self.is_bare else {"torch": others}
        if self.bookkeeping:
            extra["bookkeeping"] = self.bookkeeping
        return {
            "step": self.numbers.get("step", 0),
            "epoch": self.numbers.get("epoch"),
            "extra": extra,
        }

    def place(self, key: str, target: str, value: object) -> None:
        if not target:
            return self.moves.append(Move(key, "nowhere"))
        if isinstance(value, Unstorable):
            raise MismatchError(f"{value.cause}; --map KEY= leaves a key out")
        if target in ("step", "epoch"):
            if (number := as_integer(value)) is None or target in self.numbers:
                raise MisuseError(f"{key}: the {target} is one whole number, and this is not it")
            self.numbers[target] = number
        elif target == "extra":
            if any(isinstance(leaf, Streamed) for _, leaf in leaves_of(value)):
                raise MisuseError(f"{key}: extra holds no tensors; map it to a component")
            self.extra[key] = encode(value if is_value(value) else nearest_json(value, key), key)
        elif target in self.state:
            old = self.state[target]
            if not (isinstance(old, Mapping) and isinstance(value, Mapping)) or old.keys() & value:
                raise MisuseError(f"{key}: the component {target} has such contents already")
            self.state[target] = {**old, **value}
        else:
            self.state[target] = value
        return self.moves.append(Move(key, target))

    def annotate(self, chosen: set[str]) -> None:
        """Says of each entry that a usual resume will not load how else to get at it."""
        for number, (key, target, note) in enumerate(self.moves):
            if target == "optimizer" and isinstance(self.state[target], Mapping):
                note = f"it is no optimizer's state; if it has one, pass --map {key}/KEY=optimizer"
            elif target == "model" and not note and (inner := nested_in(self.state[target])):
                note = f"it has dicts; for one module, pass --map {key}/{inner}=model or the like"
            elif target in chosen or target in USUAL_NAMES or note:
                continue
            elif target == "extra":
                note = "it is in extra['torch'] of what a restore returns"
            elif target in self.state and not has_weights(self.state[target]):
                self.bookkeeping.append(target)
                note = "a restore loads it only into a component of that name"
            elif target in self.state:
                note = "a resume needs a component of that name; --map gives it another"
            self.moves[number] = Move(key, target, note)
        if "step" not in self.numbers and "optimizer" in self.state:
            self.moves.append(
                Move("0", "step", "no key has a usual name for it; --map KEY=step names one")
            )
