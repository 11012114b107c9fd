"""A Trainer's state, as the components of a save."""

import json
from typing import Any

from accelerate.optimizer import AcceleratedOptimizer
from transformers.trainer_callback import ExportableState

from .. import RNG, Checkpointer, MisuseError, PerRank, Restored, WarmStart
from .._deferred import DeferredContents
from . import _adapters, _trl
from ._batches import Batches, start_workers
from ._best import Best

# The other fields of TrainerState follow from the arguments, and those of this job count.
FIELDS = (
    *("epoch", "global_step", "num_input_tokens_seen", "total_flos", "log_history"),
    *("best_metric", "best_global_step", "best_model_checkpoint"),
)
SUMS = ("_total_loss_scalar", "_globalstep_last_logged")


def stateful_callbacks(trainer: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for one in trainer.callback_handler.callbacks:
        if isinstance(one, ExportableState):
            name = type(one).__name__
            found[f"{name} {sum(key.startswith(f'{name} ') for key in found)}"] = one
    return found


def bare_optimizer(trainer: Any) -> Any:
    """Its state is stored by the weights' names, and so goes between DDP and FSDP2."""
    optimizer = trainer.optimizer
    while isinstance(optimizer, AcceleratedOptimizer):
        optimizer = optimizer.optimizer
    return optimizer


class Progress:
    """It is made once the Trainer has prepared its model and optimizer."""

    def __init__(self, trainer: Any, run: str) -> None:
        self.trainer, self.batches, self.best = trainer, Batches(), Best(trainer, run)
        self.has_ended = False
        self.shared = DeferredContents(self.shared_contents)
        self.own = DeferredContents(self.own_contents)
        self.stored: tuple[dict[str, Any], dict[str, Any]] | None = None  # Until `go_on`.
        in_model = {id(one) for one in trainer.model.parameters()}
        trained = (one for group in trainer.optimizer.param_groups for one in group["params"])
        self.other_parameters = [one for one in trained if id(one) not in in_model]

    def state(self) -> dict[str, object]:
        trainer = self.trainer
        state = {
            "model": trainer.model,
            "optimizer": bare_optimizer(trainer),
            "scheduler": trainer.lr_scheduler,
            "trainer": self.shared,
            "rng": RNG(),
            "loader": PerRank(self.own, merge=self.merge_own),
            **_trl.reference_model(trainer),
        }
        if self.other_parameters:
            state["other_parameters"] = self.other_parameters
        if (scaler := trainer.accelerator.scaler) is not None:
            state["scaler"] = scaler
        more: dict[str, object] = trainer.checkpoint_state()
        if taken := more.keys() & state.keys():
            raise MisuseError(f"checkpoint_state() must not have the name {min(taken)!r}")
        return state | more

    def shared_contents(self) -> dict[str, Any]:
        """Rank 0's counts, as in Trainer's own checkpoints."""
        trainer = self.trainer
        if trainer.args.process_index > 0:
            return {}
        callbacks = stateful_callbacks(trainer)
        contents = {
            "state": {name: getattr(trainer.state, name) for name in FIELDS},
            "sums": {name: getattr(trainer, name) for name in SUMS},
            "callbacks": {key: one.state().get("attributes", {}) for key, one in callbacks.items()},
            "trl": _trl.shared_state(trainer),
            "place": [self.batches.epoch, self.batches.steps],
            "evaluation_workers": list(getattr(trainer, "_eval_dataloaders", ())),
            "best": self.best.contents(),
            "ended_before": trainer.state.max_steps if self.has_ended else None,
        }
        # One text costs a save far less than a long history of small values.
        text = json.dumps(contents, default=lambda one: getattr(one, "tolist", one.__repr__)())
        return {"json": text}

    def own_contents(self) -> dict[str, Any]:
        return {
            "streams": self.batches.streams | {"save": self.batches.take_streams()},
            "loss": self.trainer._tr_loss.item(),  # These two since the last line of the log.
            "flos": self.trainer.current_flos,
            "generations": _trl.generations(self.trainer),
            "adalora": _adapters.allocation(self.trainer),
            "gradients": {  # Trainer clears only the model's.
                str(at): one.grad.clone()
                for at, one in enumerate(self.other_parameters)
                if one.grad is not None
            },
        }

    def merge_own(self, by_rank: dict[str, Any]) -> dict[str, Any]:
        """Trainer takes the mean of the processes' losses, and the sum of their operations."""
        return {
            **by_rank["0"],
            "loss": sum(one["loss"] for one in by_rank.values()) / len(by_rank),
            "flos": sum(one["flos"] for one in by_rank.values()) / self.trainer.args.world_size,
            "generations": {},
        }

    def restore(self, ckpt: Checkpointer, init_from: WarmStart | None) -> Restored | None:
        """Collective."""
        trainer, batches = self.trainer, self.batches
        restored = ckpt.restore(self.state(), init_from=init_from)
        text, own = self.shared.take(), self.own.take()
        if not restored:
            return None
        shared, restored_streams = json.loads(text["json"]), batches.take_streams()
        self.stored = shared, own | {"restored_streams": restored_streams}
        vars(trainer.state).update(shared["state"])
        for key, callback in stateful_callbacks(trainer).items():
            for name, value in shared["callbacks"].get(key, {}).items():
                setattr(callback, name, value)
        _trl.load_shared_state(trainer, shared["trl"])
        _adapters.load_allocation(trainer, own["adalora"])
        self.best.resume(shared["best"], is_of_this_run=not restored.warm_start)
        (batches.epoch, batches.steps), batches.streams = shared["place"], own["streams"]
        if trainer.args.ignore_data_skip:
            batches.steps = 0
        else:
            vars(trainer).update(own["generations"])
        self.has_ended = (shared["ended_before"] or -1) >= trainer.state.max_steps
        return restored

    def go_on(self, loader: Any = None) -> bool:
        """Loads what Trainer resets after the restore, and finds the place in `loader`.

        It returns False, and does nothing, if there was no restore since the last call.
        """
        trainer = self.trainer
        if self.stored is None:
            return False
        (shared, own), self.stored = self.stored, None
        vars(trainer).update(shared["sums"])
        trainer._tr_loss.fill_(own["loss"])
        trainer.current_flos = own["flos"]
        for at, one in enumerate(self.other_parameters):
            gradient = own["gradients"].get(str(at))
            one.grad = None if gradient is None else gradient.to(one.device)
        if loader is not None:
            datasets = trainer.eval_dataset if isinstance(trainer.eval_dataset, dict) else None
            for key in shared["evaluation_workers"] if trainer.eval_dataset is not None else ():
                if datasets is None or key in datasets:
                    start_workers(trainer.get_eval_dataloader(datasets and key))
            steps = trainer.args.gradient_accumulation_steps
            self.batches.resume(loader, own["restored_streams"], steps)
        return True
