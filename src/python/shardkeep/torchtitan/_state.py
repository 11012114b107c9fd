"""The state of one trainer, under the names that `shardkeep import` gives to a DCP folder's."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import distributed as dist
from torch.distributed.checkpoint.stateful import Stateful

from .. import RNG, Info, MismatchError, MisuseError, Restored
from .._messages import warn

COMPONENTS = {"lr_scheduler": "scheduler"}  # By torchtitan's name, where that differs.
Restore = Callable[[dict[str, object], list[str]], Restored | None]  # A state, and `leave_out`.


class Weights:
    """Those of a rank's stages, under the names that they have in the whole model."""

    def __init__(self, stages: list[torch.nn.Module]) -> None:
        self._stages = stages

    def state_dict(self) -> dict[str, Any]:
        """Collective, since torchtitan's hooks gather its fused weights to part them."""
        return {name: one for stage in self._stages for name, one in stage.state_dict().items()}

    def load_state_dict(self, weights: Mapping[str, Any]) -> None:
        for stage in self._stages:
            stage.load_state_dict(weights, strict=False)  # They are those of all stages.


class OnOneRank:
    """Saves an object's state from one of the ranks that have it, as DCP does."""

    def __init__(self, owner: Stateful, is_saved_here: bool) -> None:
        self._owner, self._is_saved_here = owner, is_saved_here

    def state_dict(self) -> dict[str, Any]:
        contents = self._owner.state_dict() if self._is_saved_here else {}
        # A loader's bytes go to the files, so that the manifest does not grow with the job.
        return {
            key: torch.frombuffer(bytearray(item), dtype=torch.uint8) if is_bytes(item) else item
            for key, item in contents.items()
        }

    def load_state_dict(self, contents: dict[str, Any]) -> None:
        self._owner.load_state_dict(contents)


def is_bytes(item: object) -> bool:
    return isinstance(item, bytes) and bool(item)


class StoredPlace:
    """Takes a loader's stored state, which may be that of other data-parallel ranks."""

    def __init__(self, loader: Stateful) -> None:
        self.live: dict[str, Any] = loader.state_dict()
        self.stored: dict[str, Any] = self.live

    def state_dict(self) -> dict[str, Any]:
        return self.stored

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self.stored = {
            key: item.numpy().tobytes()
            if is_bytes(self.live.get(key)) and isinstance(item, torch.Tensor)
            else item
            for key, item in stored.items()
        }


class TrainerState:
    """`objects` has all but the model, by torchtitan's names."""

    def __init__(self, stages: list[torch.nn.Module], objects: Mapping[str, Any]) -> None:
        self.weights, self.trainer = Weights(stages), objects["train_state"]
        self._objects = {
            COMPONENTS.get(name, name): one for name, one in objects.items() if one is not None
        }
        dims = self.trainer.parallel_dims
        self.degrees = {
            name: getattr(dims, name) for name in ("pp", "dp_replicate", "dp_shard", "cp", "tp")
        }

    def to_save(self) -> dict[str, object]:
        meshes = map(self.trainer.parallel_dims.get_optional_mesh, ("pp", "cp", "tp"))
        leads_its_data = not any(mesh.get_local_rank() for mesh in meshes if mesh is not None)
        state = {"model": self.weights, **self._objects, "rng": RNG()}
        state["train_state"] = OnOneRank(self.trainer, dist.get_rank() == 0)
        if "dataloader" in state:
            state["dataloader"] = OnOneRank(state["dataloader"], leads_its_data)
        return state

    def components_of(self, names: Collection[str]) -> list[str]:
        components = [COMPONENTS.get(name, name) for name in names]
        if unknown := set(components) - {*self._objects, "rng"}:
            raise MisuseError(
                f"checkpoint.exclude_from_loading names {min(unknown)!r}, and the trainer has no "
                "such state"
            )
        return components

    def load_weights(self, restore: Restore) -> None:
        # The keys and shapes of a dict are checked, and those of an object are its own affair.
        restore({"model": (weights := self.weights.state_dict())}, [])
        self.weights.load_state_dict(weights)

    def load(
        self, restore: Restore, info: Info, excluded: Collection[str], may_restart_data: bool
    ) -> None:
        left_out = set(excluded)
        # Ranks that must draw alike, as under tensor parallelism, may have been different stages.
        if not isinstance(info.extra, dict) or info.extra.get("degrees") != self.degrees:
            left_out.add("rng")
        weights = self.weights.state_dict()
        state = {"model": weights, **self._objects, "rng": RNG()}
        place = None
        if "dataloader" in state and "dataloader" not in left_out:
            place = state["dataloader"] = StoredPlace(state["dataloader"])
        # The empty stand-ins keep a restore from calling `state_dict`, which makes optimizers step.
        restore(state | {name: {} for name in left_out}, sorted(left_out))
        self.weights.load_state_dict(weights)
        if place:
            self._load_place(place, may_restart_data)

    def _load_place(self, place: StoredPlace, may_restart_data: bool) -> None:
        if self.keeps_place(place.stored.get("world_size"), place.live, may_restart_data):
            self._objects["dataloader"].load_state_dict(place.stored)

    @staticmethod
    def keeps_place(
        saved_ranks: int | None, live: Mapping[str, Any], may_restart_data: bool
    ) -> bool:
        """Whether a loader with the `live` state can go on from a place of so many ranks."""
        if saved_ranks == (ranks := live.get("world_size")):
            return True
        change = f"the data was split over {saved_ranks} data-parallel ranks, and now over {ranks}"
        if not may_restart_data:
            raise MismatchError(
                f"{change}, and torchtitan's loader cannot go on from its place: keep that degree, "
                "or set checkpoint.restart_data_on_resize to read the data from its start"
            )
        if dist.get_rank() == 0:
            warn(f"{change}, so it is read from its start")
        return False
