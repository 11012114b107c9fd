"""Calls an optimizer's `load_state_dict`, and makes up for two things that it loses."""

from typing import Any

from .._torch.types import Optimizer
from .._torch.wrappers import delegate_of, has_usual_methods


def load_into(optimizer: Optimizer, contents: dict[str, Any]) -> None:
    """PyTorch casts all state to the parameter's dtype, and replaces the groups' dicts.

    A resume must be exact, and the program may refer to a group or to a rate that is a tensor. So
    what no hook has replaced is put back before the first hook that runs after the load.
    """
    inner = delegate_of(optimizer)
    if not has_usual_methods(inner):
        optimizer.load_state_dict(contents)
        return
    ours = {
        id(item): item
        for state in contents["state"].values()
        if isinstance(state, dict)
        for item in state.values()
    }
    groups, states = inner.param_groups, inner.state
    given: dict[str, Any] = {}

    def put_back(_: Optimizer) -> None:
        for old, new, packed in zip(groups, inner.param_groups, given["param_groups"], strict=True):
            rates = {name: item for name, item in packed.items() if item is old.get(name)}
            old.clear()
            old.update(new | {name: item for name, item in rates.items() if name != "params"})
            for parameter, number in zip(old["params"], packed["params"], strict=True):
                for field, item in given["state"].get(number, {}).items():
                    if field != "step" and id(item) in ours:
                        inner.state[parameter][field] = item
        states.clear()
        states.update(inner.state)
        inner.param_groups, inner.state = groups, states

    with (
        inner.register_load_state_dict_pre_hook(lambda _, final: given.update(final)),
        inner.register_load_state_dict_post_hook(put_back, prepend=True),
    ):
        optimizer.load_state_dict(contents)
