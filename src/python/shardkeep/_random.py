import functools
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

# A device of the state goes by its place among those, since a resumed rank may have others.
CURRENT_DEVICE, FIRST_OF_STATE = "torch_device", "torch_device_0"


class Generator(NamedTuple):
    device: int | None
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]


def torch_generators(devices: Sequence[int]) -> dict[str, Generator]:
    """Under the names that C++ uses too. `devices` are the indices of the state's."""
    if (torch := sys.modules.get("torch")) is None:
        return {}
    found = {"torch": Generator(None, torch.get_rng_state, torch.set_rng_state)}
    if kind := torch.accelerator.current_accelerator(check_available=True):
        module, current = torch.get_device_module(kind), torch.accelerator.current_device_index()
        named = {f"{CURRENT_DEVICE}_{place}": index for place, index in enumerate(devices)}
        for name, index in {CURRENT_DEVICE: current, **named}.items():
            get = functools.partial(module.get_rng_state, index)
            found[name] = Generator(
                index, get, functools.partial(module.set_rng_state, device=index)
            )
    return found


def numpy_state(state: Mapping[str, object]) -> dict[str, object]:
    """A generator's state with lists in place of its arrays."""
    return {
        key: numpy_state(item) if isinstance(item, dict) else np.asarray(item).tolist()
        for key, item in state.items()
    }


def current_streams(devices: Sequence[int] = ()) -> dict[str, Any]:
    version, words, gauss = random.getstate()
    numpy = numpy_state(np.random.get_state(legacy=False))
    current = {"random": [version, list(words), gauss], "numpy": numpy}
    generators = torch_generators(devices)
    for name, generator in generators.items():
        if name != FIRST_OF_STATE or generator.device != generators[CURRENT_DEVICE].device:
            current[name] = generator.get_state().numpy().tobytes()
    return current


def load_streams(stored: dict[str, Any], devices: Sequence[int] = ()) -> None:
    if "random" in stored:
        version, words, gauss = stored["random"]
        random.setstate((version, tuple(words), gauss))
    if "numpy" in stored:
        np.random.set_state(stored["numpy"])
    if CURRENT_DEVICE in stored:
        stored = {FIRST_OF_STATE: stored[CURRENT_DEVICE], **stored}
    for name, generator in torch_generators(devices).items():
        if name in stored:
            torch = sys.modules["torch"]
            generator.set_state(torch.frombuffer(bytearray(stored[name]), dtype=torch.uint8))


def reseed(order: tuple[str, int], devices: Sequence[int] = ()) -> None:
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
        torch, generator = sys.modules["torch"], torch_generators(devices)[name]
        device = torch.device(torch.accelerator.current_accelerator().type, generator.device)
        generator.set_state(torch.Generator(device).manual_seed(seed).get_state())


@dataclass(frozen=True)
class RNG:
    """The global streams of `random`, NumPy and PyTorch, with those of the state's devices.

    Each rank has its own. When the rank count changes, survivors keep theirs. A new rank that is
    seeded like others goes on like them, and any other gets a stream that follows from the
    checkpoint. Ranks with the same `id` share one.
    """

    id: str = ""
