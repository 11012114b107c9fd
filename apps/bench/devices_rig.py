"""What the device benchmark measures with: the accelerator, a state on it, and the two peers."""

import math
import time
from collections.abc import Callable
from typing import Any, Self

import torch
from support import devices  # type: ignore[import-not-found]
from torch.cuda import _pin_memory_utils
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

DEVICE: str = devices.DEVICE
IS_SIMULATED: bool = devices.IS_SIMULATED
keep_busy: Callable[[float], None] = devices.keep_busy
LAYERS = 33  # With nine parameters each and three others, that makes 300.

State = dict[str, Any]


def start_device(link_bytes_per_second: float) -> str:
    """Returns the label of the figures."""
    if IS_SIMULATED:
        devices.simgpu.time_only(link_bytes_per_second)
        return f"modelled, on a link of {link_bytes_per_second / 1e9:g} GB/s"
    keep_busy(0.01)  # The first call measures the GPU's clock.
    return str(torch.cuda.get_device_name())


def wait_for_stream() -> None:
    """Returns when the device could start what is queued next."""
    torch.accelerator.current_stream().synchronize()


def host_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def device_seconds(call: Callable[[], object], queued_seconds: float = 0) -> float:
    """From a call behind that much queued work, until the device could start more."""
    torch.accelerator.synchronize()
    start = time.perf_counter()
    if queued_seconds:
        keep_busy(queued_seconds)
    call()
    wait_for_stream()
    return time.perf_counter() - start


class MemoryWatch:
    """The most device memory that was taken beyond what was in use when this was made."""

    def __init__(self) -> None:
        devices.reset_peak_device_bytes()
        self._before_bytes: int = devices.peak_device_bytes()

    def mebibytes(self) -> float:
        return float(devices.peak_device_bytes() - self._before_bytes) / 2**20


def profiled_waits(call: Callable[[], object]) -> int:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
    return sum(event.name.endswith("Synchronize") for event in profile.events())


def count_waits(call: Callable[[], object]) -> int:
    """How often any thread waits for the device during the call."""
    if IS_SIMULATED:
        before = devices.counts()["host_waits"]
        call()
        return int(devices.counts()["host_waits"] - before)
    probe = torch.zeros(1, device=DEVICE)
    of_profiler = profiled_waits(probe.zero_)
    if profiled_waits(probe.item) != of_profiler + 1:
        raise RuntimeError("PyTorch's profiler does not see waits for this device")
    return profiled_waits(call) - of_profiler


def transformer(width: int) -> Any:
    """The parameters of a decoder with gated MLPs, which has about 428 times `width` squared."""
    nn, hidden, words = torch.nn, width * 8 // 3, width * 16

    def layer() -> Any:
        shapes = dict.fromkeys(("query", "key", "value", "out"), (width, width))
        shapes |= {"gate": (width, hidden), "up": (width, hidden), "down": (hidden, width)}
        parts = {name: nn.Linear(*shape, bias=False) for name, shape in shapes.items()}
        return nn.ModuleDict(parts | {name: nn.RMSNorm(width) for name in ("norm1", "norm2")})

    return nn.ModuleDict(
        {
            "embedding": nn.Embedding(words, width),
            "layers": nn.ModuleList(layer() for _ in range(LAYERS)),
            "norm": nn.RMSNorm(width),
            "head": nn.Linear(width, words, bias=False),
        }
    )


def meta_model(state_bytes: float) -> Any:
    """A model that takes about that much with AdamW's two moments, in float32."""
    with torch.device("meta"):
        return transformer(max(8, int(math.sqrt(state_bytes / 12 / 428)) // 2 * 2))


def exact_bytes(state_bytes: float) -> int:
    return 3 * sum(int(one.nbytes) for one in meta_model(state_bytes).parameters())


def make_state(state_bytes: float, device: str = DEVICE, *, fused: bool = False) -> State:
    def fill(tensor: Any) -> Any:
        # The simulator's time model moves no bytes, so only zeros arrive as they were sent.
        return tensor.zero_() if IS_SIMULATED or device == "cpu" else tensor.uniform_()

    model = meta_model(state_bytes).to_empty(device=device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused or None)
    for parameter in model.parameters():
        fill(parameter.detach())
        optimizer.state[parameter] = {
            "step": torch.zeros((), device=device if fused else "cpu"),
            "exp_avg": fill(torch.empty_like(parameter)),
            "exp_avg_sq": fill(torch.empty_like(parameter)),
        }
    return {"model": model, "optimizer": optimizer}


class BareCopy:
    """One copy between a pinned buffer and the device. PyTorch keeps pinned memory, so make one."""

    def __init__(self, size_bytes: int) -> None:
        self._on_host = torch.empty(size_bytes, dtype=torch.uint8, pin_memory=True)
        self._on_device = torch.zeros(size_bytes, dtype=torch.uint8, device=DEVICE)
        self.to_host()
        self.to_device()

    def to_host(self) -> None:
        self._on_host.copy_(self._on_device, non_blocking=True)

    def to_device(self) -> None:
        self._on_device.copy_(self._on_host, non_blocking=True)


class PinnedStager:
    """DCP's stager at its fastest: pinned buffers that it reuses, and copies that do not block."""

    def __init__(self, state: State) -> None:
        self._state = state
        options = StagingOptions(
            use_pinned_memory=not IS_SIMULATED,
            use_shared_memory=False,
            use_async_staging=False,
            use_non_blocking_copy=True,
        )
        self._stager = DefaultStager(options)
        buffers = self._stager._state_dict_stager
        if IS_SIMULATED:  # DCP pins only through CUDA.
            buffers.pin_memory = True
            _pin_memory_utils.pin_memory = devices.simgpu.host_register
            _pin_memory_utils.unpin_memory = devices.simgpu.host_unregister
        # PyTorch 2.11 closes the buffers after each stage, and so could not reuse them.
        self._free_buffers, buffers.close = buffers.close, lambda: None
        first, second = self.stage()["model"], self.stage()["model"]
        for name, tensor in second.items():
            if not tensor.is_pinned() or tensor.data_ptr() != first[name].data_ptr():
                raise RuntimeError(f"DCP's stager did not reuse a pinned buffer for {name}")

    def stage(self) -> Any:
        return self._stager.stage({name: one.state_dict() for name, one in self._state.items()})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._free_buffers()
