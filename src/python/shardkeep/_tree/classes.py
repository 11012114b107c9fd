"""The classes in an object's contents that flat names and JSON do not keep.

An object may not have made a part yet, so the live contents cannot always tell them.
"""

import builtins
import collections
import copy
import sys
from collections.abc import Mapping
from typing import Any

from .._torch.imported import class_name, find_class, is_torch
from .kinds import has_string_keys, is_object, is_plain, items_of
from .tagged import fields_of, is_record, set_fields

Form = dict[str, Any]
FACTORIES = (list, dict, set, int, float, str)
SEQUENCES = (list, tuple, collections.deque)


def describe_classes(value: Any) -> Form:
    """Empty if there is nothing to say."""
    if isinstance(value, int | float | str) or is_object(value):
        return {}
    if is_torch(value, "Tensor"):
        if is_torch(value, "nn", "Parameter"):
            return {"parameter": value.requires_grad}
        return {"gradient": True} if value.requires_grad else {}
    if not isinstance(value, (Mapping, *SEQUENCES)):
        return describe_classes(fields_of(value)) if is_record(value) else {}
    form: Form = {}
    if isinstance(value, collections.OrderedDict):
        form["ordered"] = True
    elif isinstance(value, collections.defaultdict) and value.default_factory in FACTORIES:
        form["default"] = value.default_factory.__name__
    elif isinstance(value, tuple) and hasattr(value, "_make"):
        form["named"] = class_name(value)
    kinds = {type(key) for key in value} if isinstance(value, Mapping) else {str}
    if kinds not in ({str}, {int}, set()) and (has_string_keys(value) or not is_plain(value)):
        form["keys"] = list(value)
    inner = {str(key): describe_classes(item) for key, item in items_of(value)}
    first = next(iter(inner.values()), {})
    if all(one == first for one in inner.values()):
        return form | ({"all": first} if first else {})
    return form | {"each": {key: one for key, one in inner.items() if one}}


def with_classes(value: Any, form: Form) -> Any:
    if not form or is_object(value):
        return value
    if is_torch(value, "Tensor"):
        return as_trained(value, form)
    if not isinstance(value, (dict, *SEQUENCES)):
        return (
            set_fields(value, with_classes(fields_of(value), form)) if is_record(value) else value
        )
    items = {
        key: with_classes(item, form.get("all") or form.get("each", {}).get(str(key), {}))
        for key, item in items_of(value)
    }
    if isinstance(value, collections.deque):
        return collections.deque(items.values(), value.maxlen)
    if not isinstance(value, dict):
        kind = find_class(form.get("named", ""))
        fits = kind and issubclass(kind, tuple) and len(getattr(kind, "_fields", ())) == len(items)
        return (kind._make if fits else getattr(value, "_make", type(value)))(items.values())
    keys = {str(key): key for key in form.get("keys", ())}
    result = copy.copy(value)
    if form.get("ordered"):
        result = collections.OrderedDict()
    elif (factory := getattr(builtins, form.get("default", ""), None)) in FACTORIES:
        result = collections.defaultdict(factory)
    result.clear()
    for key, item in items.items():
        result[keys.get(key, key)] = item
    return result


def as_trained(tensor: Any, form: Form) -> Any:
    if is_torch(tensor, "nn", "Parameter") or tensor.requires_grad:
        return tensor
    if "parameter" in form:
        return sys.modules["torch"].nn.Parameter(tensor, form["parameter"])
    return tensor.detach().requires_grad_() if form.get("gradient") else tensor
