import random
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._core import Entries
from ._tree.nearest_json import nearest_json


def torch_generators() -> dict[str, Any]:
    """What has `get_rng_state` and `set_rng_state`, under the names that C++ uses too."""
    torch = sys.modules.get("torch")
    if torch is None:
        return {}
    device = torch.accelerator.current_accelerator(check_available=True)
    return {"torch": torch} | ({"torch_device": torch.get_device_module(device)} if device else {})


def current_streams() -> dict[str, Any]:
    current = nearest_json(
        {"random": random.getstate(), "numpy": np.random.get_state(legacy=False)}, ""
    )
    for name, generator in torch_generators().items():
        current[name] = generator.get_rng_state().numpy().tobytes()
    return dict(current)


def load_streams(stored: dict[str, Any]) -> None:
    if "random" in stored:
        version, words, gauss = stored["random"]
        random.setstate((version, tuple(words), gauss))
    if "numpy" in stored:
        np.random.set_state(stored["numpy"])
    for name, generator in torch_generators().items():
        if name in stored:
            torch = sys.modules["torch"]
            generator.set_rng_state(torch.frombuffer(bytearray(stored[name]), dtype=torch.uint8))


def reseed(seed: int) -> None:
    random.seed(seed)
    np.random.seed([seed & 0xFFFFFFFF, seed >> 32, 1])  # With one seed, both would give one stream.
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


@dataclass(frozen=True)
class RNG:
    """The global streams of `random`, NumPy and PyTorch.

    Each rank has its own. When the rank count changes, survivors keep theirs, and new ranks get
    streams that follow from the checkpoint. Ranks with the same `id` share one.
    """

    id: str = ""

    def _declare(self, entries: Entries) -> None:
        entries.random_stream(self.id, current_streams(), load_streams, reseed)
