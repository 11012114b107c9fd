"""For adapters whose trainer gives its state as a dict, and takes it back in its own time."""

from collections.abc import Callable
from typing import Any

from ._placement import Broadcast


class DeferredContents(Broadcast):
    """Contents that are made for each save, and after a restore wait in `contents`."""

    def __init__(self, make: Callable[[], object]) -> None:
        self.make, self.is_restoring = make, True
        self.contents: dict[str, Any] = {}

    def state_dict(self) -> object:
        return {} if self.is_restoring else self.make()

    def load_state_dict(self, contents: dict[str, Any]) -> None:
        self.contents = contents

    def take(self) -> dict[str, Any]:
        contents, self.contents, self.is_restoring = self.contents, {}, False
        return contents
