"""A version as the nested dicts that PyTorch programs save."""

import re
from collections.abc import Callable
from typing import Any

import torch

from .. import _core
from .._errors import UnsupportedError
from .._load import StoredTensor, flat_contents, stored_tensors, without_hints
from .._messages import say
from .._results import Provenance
from .._state.optimizer_format import EXTRA, OTHER_STATE, fields_by_parameter, join_state
from .._tree.unflatten import unflatten
from .._tree.values import decode, encode
from .dcp_names import LOOSE, dcp_path
from .import_guess import NOT_WEIGHTS
from .import_plan import is_of_module


def optimizer_dict(component: str, flat: dict[str, Any], by_name: bool) -> dict[str, object]:
    """What `optimizer.state_dict()` gives, or `by_name` what DCP's `get_state_dict` does."""
    if other := [name for name in flat if name.startswith(f"{OTHER_STATE}/")]:
        raise UnsupportedError(
            f"{component}/{other[0]}: optimizer state that is sparse, nested or per rank cannot be "
            "exported; see --component"
        )
    summaries = {
        name.removeprefix("parameters/"): value
        for name, value in flat.items()
        if name.startswith("parameters/")
    }
    fields = fields_by_parameter(
        name for name, value in flat.items() if isinstance(value, torch.Tensor)
    )
    order = flat.get("order", [])
    # A tied parameter has its state under further names, which are not in the order.
    listed = {id(flat[whole]) for name in order for whole in fields.get(name, {}).values()}
    ordered = bool(order) and all(
        id(flat[whole]) in listed for one in fields.values() for whole in one.values()
    )
    if not ordered and not by_name:
        say(f"{component} is keyed by name, since its order is not stored")
    members = "params" if ordered or by_name else "param_names"
    groups: list[dict[str, Any]] = []
    while (options := flat.get(f"groups/{len(groups)}")) is not None:
        groups.append(
            {
                key: tuple(value) if key in ("betas", "etas", "step_sizes") else value
                for key, value in options.items()
                if key != "optimizer"
            }
        )
        groups[-1][members] = []
    state = {}
    for number, name in enumerate(order if ordered else summaries):
        key, summary = number if ordered and not by_name else name, summaries[name]
        groups[summary["group"]][members].append(key)
        if summary["state"] is not None:
            tensors = {field: flat[whole] for field, whole in fields.get(name, {}).items()}
            state[key] = join_state(encode(summary, name), tensors)
    extra = unflatten({name: value for name, value in flat.items() if name.startswith(EXTRA)})
    rest = extra.get(EXTRA, {})
    for number, tensors in rest.get("param_groups", {}).items():
        groups[int(number)].update(tensors)
    return {**rest, "state": state | rest.get("state", {}), "param_groups": groups}


def nest_with_optimizers(component: str, flat: dict[str, Any], by_name: bool) -> object:
    flat, keys = without_hints(flat)
    if parts := [
        name for name in flat if re.search(r"(^|/)\.(?!(kind|value|state|extra)\b)\w+/", name)
    ]:
        raise UnsupportedError(
            f"{component}/{parts[0]}: an object that is stored in parts cannot be exported; see "
            "--component"
        )
    if "groups/0" in flat:
        return optimizer_dict(component, flat, by_name)
    for start in [name.removesuffix("groups/0") for name in flat if name.endswith("/groups/0")]:
        own = {
            name.removeprefix(start): flat.pop(name)
            for name in list(flat)
            if name.startswith(start)
        }
        flat[start[:-1]] = optimizer_dict(f"{component}/{start[:-1]}", own, by_name)
    return unflatten(flat, keys)


def loose_weights(contents: _core.Contents) -> dict[str, StoredTensor]:
    """Those at the top level of a DCP state, by their keys. An import takes the same ones."""
    weights = {}
    for one in stored_tensors(contents):
        if one.component == LOOSE and "/" not in one.name:
            key = str(dcp_path((one.name,))[0])
            if is_of_module(key) or not NOT_WEIGHTS.search(key):
                weights[key] = one
    return weights


class VersionTree:
    """A version's components, or one of them. `make` gives a stand-in for each tensor."""

    def __init__(
        self,
        contents: _core.Contents,
        component: str,
        make: Callable[[StoredTensor], torch.Tensor],
        by_name: bool,
    ) -> None:
        self.sources: dict[int, StoredTensor] = {}  # By the id of the stand-in.

        def stand_in(stored: StoredTensor) -> torch.Tensor:
            self.sources[id(tensor := make(stored))] = stored
            return tensor

        self.components: dict[str, object]
        has_model = any(one.component == "model" for one in stored_tensors(contents))
        if component == "model" and not has_model and (loose := loose_weights(contents)):
            self.components = {component: {key: stand_in(one) for key, one in loose.items()}}
        else:
            flat = flat_contents(contents, [component] if component else None, stand_in)
            self.components = {one: nest_with_optimizers(one, flat[one], by_name) for one in flat}
        self.info = contents.info()
        self.provenance: Provenance = self.info["provenance"]

    def with_notes(self) -> dict[str, object]:
        """The components, beside the step, the epoch and the other values of an imported file."""
        tree = {"step": self.info["step"]}
        if self.info["epoch"] is not None:
            tree["epoch"] = self.info["epoch"]
        # An import puts them there, and a program that saves its `extra` again passes them on.
        extra = self.info["extra"]
        if isinstance(extra, dict) and isinstance(values := extra.get("torch"), dict):
            tree = {key: decode(value) for key, value in values.items()} | tree
        components = dict(self.components)
        if self.provenance["adapter"] == "dcp" and isinstance(
            loose := components.pop(LOOSE, None), dict
        ):
            tree |= {str(dcp_path((key,))[0]): item for key, item in loose.items()}
        return tree | components
