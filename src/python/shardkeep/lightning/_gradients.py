"""The gradients that no optimizer has used yet, under manual optimization.

Only the program knows whether it will add to them or clear them, so they are stored either way.
"""

import contextlib
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from .._messages import warn
from .._state.tensors import fingerprints
from .._torch.imported import is_dtensor

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

ByName = dict[str, Any]


def mean_of(by_rank: list[ByName]) -> ByName:
    """What the next reduction makes of the former ranks' gradients."""
    means = {}
    for name in {name for one in by_rank for name in one}:
        parts = [one[name] for one in by_rank if one.get(name) is not None]
        if len({part.shape for part in parts}) == 1:
            is_common = all(one.get(name) is parts[0] for one in by_rank)
            means[name] = parts[0] if is_common else sum(parts[1:], parts[0]) / len(by_rank)
    return means


class Gradients:
    def __init__(self, trainer: "Trainer") -> None:
        self.trainer = trainer
        is_manual = not trainer.lightning_module.automatic_optimization
        self.optimizers = trainer.optimizers if is_manual else []
        self.used: dict[str, tuple[weakref.ref[torch.Tensor], int]] = {}  # With their versions.
        self.stored: ByName = {}

    def parameters(self) -> ByName:
        return {
            f"{index} {group_index} {at}": parameter
            for index, optimizer in enumerate(self.optimizers)
            for group_index, group in enumerate(optimizer.param_groups)
            for at, parameter in enumerate(group["params"])
        }

    @contextlib.contextmanager
    def watching_steps(self) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            for optimizer in self.optimizers:
                if hasattr(optimizer, "_optimizer_step_post_hooks"):  # A wrapper may have none.
                    hooks.enter_context(optimizer.register_step_post_hook(self.note_step))
            yield

    def note_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        stepped = {id(one) for group in optimizer.param_groups for one in group["params"]}
        for name, one in self.parameters().items():
            if id(one) in stepped and one.grad is not None:
                self.used[name] = weakref.ref(one.grad), one.grad._version

    def unused(self) -> ByName:
        def is_used(name: str, gradient: torch.Tensor) -> bool:
            reference, version = self.used.get(name, (lambda: None, 0))
            return bool(version == gradient._version) and reference() is gradient

        found = {name: one.grad for name, one in self.parameters().items()}
        return {at: one for at, one in found.items() if one is not None and not is_used(at, one)}

    def shared_contents(self) -> ByName:
        """Copies, since the next backward pass comes before the fence."""
        is_first = self.trainer.is_global_zero
        return {at: one.clone() for at, one in self.unused().items() if is_first or is_dtensor(one)}

    def own_contents(self) -> ByName:
        """Collective. Those that differ from rank 0's, as they do before a reduction."""
        if not self.optimizers or self.trainer.world_size == 1:
            return {}
        own = {name: one for name, one in self.unused().items() if not is_dtensor(one)}
        prints = dict(zip(own, fingerprints([one.to_dense() for one in own.values()]), strict=True))
        first = self.trainer.strategy.broadcast(prints)
        differing = {at: one.clone() for at, one in own.items() if prints[at] != first.get(at)}
        return dict.fromkeys(sorted(first.keys() - own.keys())) | differing

    def load(self, shared: ByName, by_rank: list[ByName], is_resized: bool) -> None:
        """`by_rank` has all the former ranks' contents after a resize, and else this rank's."""
        by_rank = [shared | own for own in by_rank]
        self.stored = mean_of(by_rank) if is_resized else by_rank[0]
        self.put_back()

    def put_back(self) -> None:
        for name, one in self.parameters().items():
            if (gradient := self.stored.get(name)) is None:
                continue
            if gradient.shape != one.shape:
                warn("gradients that FSDP1 has split for another number of ranks are not loaded")
            elif is_dtensor(one):
                one.grad = torch.distributed.tensor.distribute_tensor(
                    gradient.to(one.device, copy=True), one.device_mesh, one.placements
                )
            else:
                one.grad = gradient.to(one.device, copy=True)
