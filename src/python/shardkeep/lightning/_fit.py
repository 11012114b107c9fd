"""The state of one `Trainer.fit`, and the way back to a place in its data.

Lightning's own resume starts the epoch's data again and leaves the random streams alone. Here a
resume begins the epoch afresh with the streams that it began with, and draws the batches that are
done, so the loader then stands where it stood.
"""

import copy
import math
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from .. import RNG, Checkpointer, PerRank, Restored
from .._convert.dcp_names import tree_of
from .._messages import warn
from .._random import current_streams, load_streams
from .._torch.imported import is_dtensor
from .._torch.tensors import memory_of
from .._tree.kinds import is_stateful, leaves_of

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


class DeferredContents:
    """Contents that are made for each save, and after a restore wait in `contents`."""

    def __init__(self, make: Callable[[], object]) -> None:
        self.make, self.is_restoring = make, True
        self.contents: dict[str, Any] = {}

    def state_dict(self) -> object:
        return {} if self.is_restoring else self.make()

    def load_state_dict(self, contents: dict[str, Any]) -> None:
        self.contents = contents


def one_or_all(items: list[object]) -> object:
    return items[0] if len(items) == 1 else items


class Fit:
    def __init__(
        self, trainer: "Trainer", lightning: ModuleType, skip_batches: bool | None
    ) -> None:
        self.trainer, self.lightning, self.skip_batches = trainer, lightning, skip_batches
        self.epochs, self.batches = trainer.fit_loop, trainer.fit_loop.epoch_loop
        self.epoch, self.batch = trainer.current_epoch, 0  # How many are complete.
        self.saved_batches = math.inf  # In an epoch, when the restored version was saved.
        # This rank's streams before the epoch's loader started.
        self.beginning: dict[str, object] = {}
        self.before_prefetch: list[object] = []  # The states of loaders that are a batch ahead.
        self.resume: dict[str, Any] = {}  # Until the first batch after a restore.
        self.shared = DeferredContents(self.shared_contents)
        self.own = DeferredContents(self.own_contents)

    @property
    def state(self) -> dict[str, object]:
        schedulers = [config.scheduler for config in self.trainer.lr_scheduler_configs]
        several = {"optimizer": self.trainer.optimizers, "scheduler": schedulers}
        return {
            "model": self.trainer.lightning_module,
            **{name: one_or_all(list(items)) for name, items in several.items() if items},
            "trainer": self.shared,
            "loader": PerRank(self.own, on_resize="keep"),
            "rng": RNG(),
        }

    def other_objects(self) -> dict[str, Any]:
        """Those beside the model whose state is in one of Lightning's checkpoints."""
        others = {"precision": self.trainer.precision_plugin, "data": self.trainer.datamodule}
        callbacks = {callback.state_key: callback for callback in self.trainer.callbacks}
        return {name: one for name, one in (others | callbacks).items() if one is not None}

    def loaders(self) -> list[torch.utils.data.DataLoader]:
        loader = self.trainer.train_dataloader
        if not isinstance(loader, self.lightning.utilities.CombinedLoader):
            loader = self.lightning.utilities.CombinedLoader(loader)
        return list(loader.flattened)

    def generators(self) -> list[torch.Generator]:
        found = (getattr(loader, "generator", None) for loader in self.loaders())
        return [one for one in found if isinstance(one, torch.Generator)]

    def stored_apart(self) -> dict[str, object]:
        """For hooks to read."""
        configs = self.trainer.lr_scheduler_configs
        return {
            "optimizer_states": [one.state_dict() for one in self.trainer.optimizers],
            "lr_schedulers": [one.scheduler.state_dict() for one in configs],
        }

    def loader_states(self) -> list[object]:
        """Empty unless all have one."""
        loaders = self.loaders()
        return [one.state_dict() for one in loaders] if all(map(is_stateful, loaders)) else []

    def shared_contents(self) -> object:
        trainer, module = self.trainer, self.trainer.lightning_module
        weights, loops = module.state_dict(), self.epochs.state_dict()
        loops["state_dict"].pop("combined_loader", None)
        checkpoint = {"epoch": self.epoch, "global_step": trainer.global_step}
        checkpoint |= {"state_dict": dict(weights), **(stored_apart := self.stored_apart())}
        for callback in trainer.callbacks:
            callback.on_save_checkpoint(trainer, module, checkpoint)
        module.on_save_checkpoint(checkpoint)
        checkpoint = {key: item for key, item in checkpoint.items() if key not in stored_apart}
        checkpoint["state_dict"] = {
            name: tensor
            for name, tensor in checkpoint.get("state_dict", {}).items()
            if memory_of(tensor) != memory_of(weights.get(name))
        }
        contents = {
            "checkpoint": checkpoint,
            "keepers": {name: one.state_dict() for name, one in self.other_objects().items()},
            "loops": loops,
            "place": [self.epoch, self.batch, trainer.num_training_batches],
        }
        # As in Lightning, rank 0's counts. A timer, for one, differs from rank to rank.
        if trainer.is_global_zero:
            return contents
        return tree_of(
            {tuple(map(str, path)): leaf for path, leaf in leaves_of(contents) if is_dtensor(leaf)}
        )

    def own_contents(self) -> object:
        states = (self.batch and self.before_prefetch) or self.loader_states()
        return {"beginning": self.beginning, "loaders": states}

    def restore(self, ckpt: Checkpointer) -> Restored | None:
        restored = ckpt.restore(self.state)
        self.shared.is_restoring = self.own.is_restoring = False
        if restored:
            self.load_shared(self.shared.contents)
            self.resume = self.own.contents | {"streams": current_streams()}
            if restored.saved_ranks != self.trainer.world_size and self.resume.pop("loaders", None):
                warn(
                    "the loader's state is of another number of ranks, and is not loaded: the "
                    "loader starts anew, and passes over the part of the epoch that is done"
                )
        if self.epoch == 0:  # Its loader starts before the epoch does.
            self.mark_beginning([])
        return restored

    def load_shared(self, contents: dict[str, Any]) -> None:
        trainer, module = self.trainer, self.trainer.lightning_module
        checkpoint = contents["checkpoint"]
        checkpoint["state_dict"] = module.state_dict() | checkpoint["state_dict"]
        checkpoint |= self.stored_apart()
        module.on_load_checkpoint(checkpoint)
        for callback in trainer.callbacks:
            callback.on_load_checkpoint(trainer, module, checkpoint)
        for name, one in self.other_objects().items():
            if stored := contents["keepers"].get(name):
                one.load_state_dict(stored)
                if isinstance(one, self.lightning.callbacks.EarlyStopping):
                    trainer.should_stop |= one.stopping_reason.name != "NOT_STOPPED"
        self.epoch, self.batch, self.saved_batches = contents["place"]
        progress = contents["loops"]["epoch_progress"]
        for name, counts in progress.items():
            progress[name] = dict.fromkeys(counts, self.epoch)
        self.epochs.load_state_dict(contents["loops"])
        for loop in (self.epochs, self.batches, self.batches.val_loop):
            loop.on_iteration_done()  # So that it does not take this for a restart.

    def mark_beginning(self, generators: list[torch.Generator]) -> None:
        if stored := self.resume.get("beginning"):
            load_streams(stored["streams"])
            if self.epoch > 0:  # A new loader draws on the streams too.
                self.epochs._last_train_dl_reload_epoch = stored["loader_made_in"]
            for generator, state in zip(generators, stored["generators"], strict=False):
                generator.set_state(state)
        self.beginning = {
            "streams": current_streams(),
            "loader_made_in": self.epochs._last_train_dl_reload_epoch,
            "generators": [generator.get_state() for generator in generators],
        }

    def begin_epoch(self) -> bool:
        """Returns whether the state is one to save."""
        if not self.resume:
            self.epoch, self.batch = self.trainer.current_epoch, 0
        elif self.batch == 0 and self.load_loaders():
            iter(self.epochs._data_fetcher)  # They now stand at the end of the last epoch.
        if self.epoch > 0:
            self.mark_beginning(self.generators())
        return not self.resume

    def begin_batch(self, fetcher: Any) -> None:
        if self.resume and self.batch:
            self.seek(fetcher)
        self.resume, self.batch = {}, self.batches.batch_progress.current.completed
        # After a resume from a .ckpt file, the loader has started before the epoch has.
        if self.batches.is_resuming and self.epoch and not (self.batch or self.loader_states()):
            iter(fetcher)

    def before_fetch(self, fetcher: Any) -> None:
        """Lightning keeps a batch in hand from a loader that has no length."""
        if getattr(fetcher, "batches", None):
            self.before_prefetch = copy.deepcopy(self.loader_states())

    def load_loaders(self) -> bool:
        """Returns whether they had states. Those take effect when the loaders next start."""
        states = self.resume.get("loaders", [])
        for loader, state in zip(self.loaders(), states, strict=False):
            loader.load_state_dict(state)
        return bool(states)

    def seek(self, fetcher: Any) -> None:
        done, count = self.batch, self.trainer.num_training_batches
        if count != self.saved_batches and math.inf not in (count, self.saved_batches):
            done = done * count // self.saved_batches  # The same share of the epoch.
        done -= done % self.trainer.accumulate_grad_batches
        if self.load_loaders():
            iter(fetcher).fetched += done
        elif self.skip_batches is False:
            fetcher.fetched += done
        else:
            if self.skip_batches is None and self.shared.contents["keepers"].get("data"):
                warn(
                    f"{done} batches of this epoch are done, and are passed over. If the data "
                    "module's state does that already, give Checkpoint `skip_batches=False`, and "
                    "otherwise True"
                )
            for _ in range(done):
                next(fetcher)
        self.batches.batch_progress.current.increment_by(done)
        load_streams(self.resume["streams"])

    def end(self) -> None:
        """Lightning also counts an epoch that `max_steps` has cut short."""
        progress = self.batches.batch_progress
        self.batch = progress.current.completed
        if progress.is_last_batch or self.batch >= self.trainer.num_training_batches:
            self.epoch, self.batch, self.resume = self.trainer.current_epoch, 0, {}
            self.mark_beginning(self.generators())
