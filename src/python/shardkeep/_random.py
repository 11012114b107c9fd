import random
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


def torch_generators() -> dict[str, Any]:
    """What has `get_rng_state` and `set_rng_state`, under the names that C++ uses too."""
    torch = sys.modules.get("torch")
    if torch is None:
        return {}
    device = torch.accelerator.current_accelerator(check_available=True)
    return {"torch": torch} | ({"torch_device": torch.get_device_module(device)} if device else {})


def numpy_state(state: Mapping[str, object]) -> dict[str, object]:
    """A generator's state with lists in place of its arrays."""
    return {
        key: numpy_state(item) if isinstance(item, dict) else np.asarray(item).tolist()
        for key, item in state.items()
    }


def current_streams() -> dict[str, Any]:
    version, words, gauss = random.getstate()
    numpy = numpy_state(np.random.get_state(legacy=False))
    current = {"random": [version, list(words), gauss], "numpy": numpy}
    for name, generator in torch_generators().items():
        current[name] = generator.get_rng_state().numpy().tobytes()
    return current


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


def reseed(order: tuple[str, int]) -> None:
    name, seed = order
    if name == "random":
        random.seed(seed)
    elif name == "numpy":
        np.random.seed(
            [seed & 0xFFFFFFFF, seed >> 32, 1]
        )  # With one seed, both would give one stream.
    elif name == "torch":
        sys.modules["torch"].default_generator.manual_seed(seed)
    else:
        torch_generators()[name].manual_seed(seed)


@dataclass(frozen=True)
class RNG:
    """The global streams of `random`, NumPy and PyTorch.

    Each rank has its own. When the rank count changes, survivors keep theirs. A new rank that is
    seeded like others goes on like them, and any other gets a stream that follows from the
    checkpoint. Ranks with the same `id` share one.
    """

    id: str = ""
