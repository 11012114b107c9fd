"""An object may make some of its tensors only later. A restore needs room for them now."""

import copy
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._kinds import is_plain, is_stateful
from ._nesting import ITSELF, KIND, join, nest
from ._optimizer import Stored
from ._placement import is_dtensor
from ._tensors import empty, is_tensor, is_torch


@dataclass
class Room:
    stored: Stored  # Of the component, or of this rank's part of it.
    shared_values: dict[str, Any]
    will_load: Callable[[str], bool]
    per_rank: bool

    def fit(self, path: str, live: Any) -> Any:
        """What `state_dict` gave, with the same tensors, in the form of what is stored."""
        tensors, values = self.stored
        name = path or ITSELF
        if name in tensors and self.will_load(path) and self.needs_room(live, tensors[name][1]):
            return empty(
                *tensors[name], "torch" in sys.modules and not isinstance(live, np.ndarray)
            )[0]
        if is_stateful(live) or is_tensor(live):
            return live
        if name in values:
            return copy.deepcopy(live) if is_plain(live) else None
        start = join(path, "")
        below = [name.removeprefix(start) for name in (*tensors, *values) if name.startswith(start)]
        below = [name for name in below if name.rpartition("/")[2] != KIND]
        if not below or not self.will_load(start + below[0]):
            return live
        items = (
            live.items()
            if isinstance(live, Mapping)
            else enumerate(live)
            if isinstance(live, list | tuple)
            else ()
        )
        known = {str(key): item for key, item in items}
        for name in below:
            parts = name.split("/")  # A key of its own may have a slash in it.
            if not any("/".join(parts[: end + 1]) in known for end in range(len(parts))):
                known[parts[0]] = None
        fitted = {key: self.fit(join(path, key), item) for key, item in known.items()}
        kind = self.shared_values.get(join(path, KIND))
        return nest({**fitted, KIND: kind}) if kind else fitted

    def needs_room(self, live: Any, shape: list[int]) -> bool:
        """Another shape is a mismatch, unless it is a placeholder's or a rank's own affair."""
        if isinstance(live, np.ndarray) or (is_torch(live, "Tensor") and not is_dtensor(live)):
            return list(live.shape) != shape and (self.per_rank or 0 in live.shape)
        return is_plain(live)
