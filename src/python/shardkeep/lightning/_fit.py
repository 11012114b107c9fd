"""The state of one `Trainer.fit`."""

import contextlib
import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import RNG, Checkpointer, PerRank, Restored
from .._convert.dcp_names import tree_of
from .._deferred import DeferredContents
from .._torch.imported import is_dtensor
from .._torch.tensors import memory_of
from .._tree.kinds import leaves_of
from ._compare import differ
from ._gradients import Gradients
from ._metrics import Metrics
from ._origin import Origin
from ._package import lightning
from ._place import Place, resized
from ._refusals import layout_of, refuse_new_layout, refuse_objects
from ._sources import DATA_MODULE

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

WEIGHTS = ("state_dict", "current_model_state")  # WeightAveraging moves them to the second.


class Hooks:
    """What `on_save_checkpoint` hooks add to one of Lightning's checkpoints."""

    def __init__(self, trainer: "Trainer", place: Place) -> None:
        self.trainer, self.module, self.place = trainer, trainer.lightning_module, place

    def stored_apart(self) -> dict[str, object]:
        """For hooks to read."""
        configs = self.trainer.lr_scheduler_configs
        return {
            "optimizer_states": [one.state_dict() for one in self.trainer.optimizers],
            "lr_schedulers": [one.scheduler.state_dict() for one in configs],
        }

    def state_dict(self) -> dict[str, Any]:
        weights, stored_apart = self.module.state_dict(), self.stored_apart()
        checkpoint = {"epoch": self.place.epoch, "global_step": self.trainer.global_step}
        checkpoint |= {"state_dict": dict(weights), **stored_apart}
        for callback in self.trainer.callbacks:
            callback.on_save_checkpoint(self.trainer, self.module, checkpoint)
        self.module.on_save_checkpoint(checkpoint)
        checkpoint.setdefault("state_dict", {})
        for key in checkpoint.keys() & WEIGHTS:
            checkpoint[key] = {
                name: tensor
                for name, tensor in checkpoint[key].items()
                if memory_of(tensor) != memory_of(weights.get(name))
            }
        return {key: item for key, item in checkpoint.items() if key not in stored_apart}

    def load_state_dict(self, checkpoint: dict[str, Any]) -> None:
        for key in checkpoint.keys() & WEIGHTS:
            checkpoint[key] = self.module.state_dict() | checkpoint[key]
        checkpoint |= self.stored_apart()
        self.module.on_load_checkpoint(checkpoint)
        for callback in self.trainer.callbacks:
            callback.on_load_checkpoint(self.trainer, self.module, checkpoint)


def one_or_all(items: list[Any]) -> object:
    return items[0] if len(items) == 1 else items


class Fit:
    def __init__(self, trainer: "Trainer", origin: Origin, skip_batches: bool | None) -> None:
        self.trainer, self.origin, self.layout = trainer, origin, layout_of(trainer)
        self.place, self.metrics = Place(trainer, skip_batches), Metrics(trainer)
        self.hooks, self.gradients = Hooks(trainer, self.place), Gradients(trainer)
        self.shared = DeferredContents(self.shared_contents)
        self.own = DeferredContents(self.own_contents)

    @property
    def state(self) -> dict[str, object]:
        several = {"optimizer": self.trainer.optimizers, "scheduler": self.schedulers()}
        return {
            "model": self.trainer.lightning_module,
            **{name: one_or_all(list(items)) for name, items in several.items() if items},
            "trainer": self.shared,
            "loader": PerRank(self.own, merge=lambda by_rank: {"by_rank": by_rank}),
            "rng": RNG(),
        }

    def schedulers(self) -> list[Any]:
        return [config.scheduler for config in self.trainer.lr_scheduler_configs]

    def keepers(self) -> dict[str, Any]:
        """The objects beside the model and the data whose state is in Lightning's checkpoints."""
        callbacks = {callback.state_key: callback for callback in self.trainer.callbacks}
        return {"precision": self.trainer.precision_plugin} | callbacks

    def other_states(self) -> dict[str, Any]:
        keepers = {name: one.state_dict() for name, one in self.keepers().items()}
        return {"checkpoint": self.hooks.state_dict(), "keepers": keepers}

    def shared_contents(self) -> object:
        trainer, loops = self.trainer, self.trainer.fit_loop.state_dict()
        loops["state_dict"].pop("combined_loader", None)
        contents = self.other_states() | {
            "loops": loops,
            "place": [self.place.epoch, self.place.batch, trainer.num_training_batches],
            "origin": self.origin.contents,
            "gradients": self.gradients.shared_contents(),
        }
        if trainer.datamodule is not None:
            contents["keepers"][DATA_MODULE] = trainer.datamodule.state_dict()
        refuse_new_layout(trainer, self.layout)
        refuse_objects(contents, "trainer")
        # As in Lightning, rank 0's counts. A timer, for one, differs from rank to rank.
        if trainer.is_global_zero:
            return contents
        return tree_of(
            {tuple(map(str, path)): leaf for path, leaf in leaves_of(contents) if is_dtensor(leaf)}
        )

    def own_contents(self) -> object:
        others = {"gradients": self.gradients.own_contents(), "metrics": self.metrics.contents()}
        contents = self.place.contents() | others
        refuse_objects(contents, "loader")
        return contents

    def restore(self, ckpt: Checkpointer) -> Restored | None:
        restored = ckpt.restore(self.state)
        shared, own = self.shared.take(), self.own.take()
        self.origin.settle(self.trainer, shared)
        if not restored:
            return None
        by_rank = [own]
        if is_resized := "by_rank" in own:
            by_rank = [own["by_rank"][rank] for rank in sorted(own["by_rank"], key=int)]
            own = resized(by_rank, self.trainer.global_rank, self.place.skip_batches)
        self.place.load(own, shared["place"], shared["keepers"].get(DATA_MODULE))
        self.load_shared(shared)
        if "metrics" in by_rank[0]:
            self.metrics.load([one["metrics"] for one in by_rank], is_resized)
        gradients = [one.get("gradients", {}) for one in by_rank]
        self.gradients.load(shared.get("gradients", {}), gradients, is_resized)
        return restored

    def load_shared(self, contents: dict[str, Any]) -> None:
        trainer = self.trainer
        self.hooks.load_state_dict(contents["checkpoint"])
        for name, one in self.keepers().items():
            if stored := contents["keepers"].get(name):
                one.load_state_dict(stored)
            if isinstance(one, lightning.callbacks.Timer):
                one.on_fit_start(trainer)  # It stops the fit if the time is up.
        trainer.should_stop |= self.has_stopped_early()
        trainer.fit_loop.load_state_dict(contents["loops"])
        self.place.reset_loops()

    def has_stopped_early(self) -> bool:
        has_stopped = any(
            one.stopping_reason.name != "NOT_STOPPED"
            for one in self.trainer.early_stopping_callbacks
        )
        return bool(self.trainer.strategy.reduce_boolean_decision(has_stopped, all=False))

    @contextlib.contextmanager
    def changes_undone(self) -> Iterator[None]:
        """For a hook that runs a second time, while the state has the effect of the first."""
        objects = [self.hooks, *self.keepers().values(), *self.schedulers()]
        if self.trainer.datamodule is not None and not self.place.draws_again():
            objects.append(self.trainer.datamodule)
        states = [copy.deepcopy(one.state_dict()) for one in objects]
        tables = [
            (group, group.keys() - {"params"})
            for optimizer in self.trainer.optimizers
            for group in optimizer.param_groups
        ] + [
            (one._buffers, one._buffers.keys() - one._non_persistent_buffers_set)
            for one in self.trainer.lightning_module.modules()
        ]
        entries = [(table, at, copy.deepcopy(table[at])) for table, keys in tables for at in keys]
        yield
        for one, state in zip(objects, states, strict=True):
            if differ(one.state_dict(), state):
                one.load_state_dict(state)
        for table, at, entry in entries:
            if differ(table[at], entry):
                table[at] = entry
        self.metrics.load_objects()
        self.gradients.put_back()
