"""What the keys of other programs' checkpoints usually mean. See docs/formats.md."""

import re
from collections.abc import Mapping
from typing import Any

from .._torch.tensors import is_tensor
from .._tree.flatten import is_value
from .._tree.kinds import leaves_of
from .import_components import is_saved_optimizer
from .import_plan import USUAL_NAMES, Move, Plan, as_integer, is_of_module
from .torch_read import Settings, Unstorable

LIGHTNING_LISTS = {"optimizer": "optimizer_states", "scheduler": "lr_schedulers"}
STEP_NAMES = ("step", "global_step", "iteration", "iter_num")
RARER_STEP_NAMES = ("global_steps", "iter")  # These stay in `extra` too.
PROGRESS_DICTS = ("train_state", "trainer_state", "meta")
NOT_WEIGHTS = re.compile(
    r"(^|_)(loss|losses|best|acc|accuracy|score|metric|lr|val|rng|random)(_|$)"
)


def is_state_of(component: str, value: object) -> bool:
    """And not only its settings, which scripts keep under the same names."""
    if component == "scheduler":
        return isinstance(value, Mapping) and "last_epoch" in value
    return isinstance(value, Unstorable) or is_saved_optimizer(value) or not is_value(value)


def place_usual(plan: Plan, rest: dict[str, Any]) -> None:
    if (
        len(rest) == 1
        and isinstance(inner := next(iter(rest.values())), Mapping)
        and "model" in inner
    ):
        rest = dict(inner)  # One object around everything, as in DCP's tutorials.
    if is_saved_optimizer(rest):
        return plan.place("everything", "optimizer", rest)
    if not plan.moves and rest and is_only_weights(rest):
        plan.is_bare = True
        return plan.place("everything", "model", rest)
    place_components(plan, rest)
    place_progress(plan, rest)
    if "model" not in plan.state:
        place_loose_weights(plan, rest)
    for key, value in rest.items():
        if isinstance(value, Unstorable):
            plan.moves.append(Move(key, "nowhere", value.cause))
        elif key in plan.state or key in ("", "step", "epoch", "extra"):
            plan.place(key, "extra" if is_value(value) else f"{key}_of_source", value)
        elif isinstance(value, Settings) or not isinstance(value, Mapping):
            small = not any(is_tensor(one) and one.shape for _, one in leaves_of(value))
            plan.place(key, "extra" if small else key, value)
        else:
            plan.place(key, key, value)
    return None


def is_only_weights(entries: dict[str, object]) -> bool:
    others = {
        key: one for key, one in entries.items() if not is_tensor(one) and not is_of_module(key)
    }
    if any(isinstance(one, Unstorable) for one in entries.values()) or (
        others and any(map(is_of_module, entries))
    ):
        return False
    return not others.keys() & {*STEP_NAMES, "epoch"} and all(
        is_value(one) and not isinstance(one, Mapping) for one in others.values()
    )


def place_components(plan: Plan, rest: dict[str, Any]) -> None:
    for name, keys in USUAL_NAMES.items():
        found = [key for key in keys if isinstance(rest.get(key), Mapping | list | Unstorable)]
        states = [key for key in found if is_state_of(name, rest[key])]
        found = states if states or name == "model" else found
        listed = rest.get(LIGHTNING_LISTS.get(name, ""))
        if name in plan.state:
            continue
        if found:
            plan.place(found[0], name, rest.pop(found[0]))
        elif isinstance(listed, list) and len(listed) == 1:
            plan.place(f"{LIGHTNING_LISTS[name]}/0", name, rest.pop(LIGHTNING_LISTS[name])[0])


def place_progress(plan: Plan, rest: dict[str, Any]) -> None:
    homes = {"": rest} | {
        f"{key}/": rest[key] for key in PROGRESS_DICTS if isinstance(rest.get(key), Mapping)
    }
    for target, keys in (("step", STEP_NAMES + RARER_STEP_NAMES), ("epoch", ("epoch",))):
        for start, home in homes.items():
            for key in keys:
                if target not in plan.numbers and as_integer(home.get(key)) is not None:
                    plan.place(
                        start + key,
                        target,
                        home[key] if start or key in RARER_STEP_NAMES else rest.pop(key),
                    )


def place_loose_weights(plan: Plan, rest: dict[str, Any]) -> None:
    keys = [
        key
        for key, value in rest.items()
        if not isinstance(value, Unstorable)
        and (is_of_module(key) or (is_tensor(value) and not NOT_WEIGHTS.search(key)))
    ]
    if any(is_tensor(rest[key]) for key in keys):
        source = keys[0] + (f" and {len(keys) - 1} more" if len(keys) > 1 else "")
        scalars = [key for key in keys if not is_of_module(key) and not rest[key].shape]
        plan.place(source, "model", {key: rest.pop(key) for key in keys})
        note = "it is taken for a weight; if it is none, pass --map KEY=extra"
        plan.moves += [Move(key, "model", note) for key in scalars]
