"""Runs Lightning's loops, and saves where an unbroken fit passes through the same state.

No hook is called between two batches, so this wraps the loops' own methods.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .. import Checkpointer
from .._options import Options
from ._costs import Costs
from ._fit import Fit
from ._package import lightning
from ._recipes import set_epoch

RULES = ("every_steps", "every_seconds", "every_minutes", "mtbf_seconds")


@contextlib.contextmanager
def replaced(owner: object, **methods: Callable[..., object]) -> Iterator[None]:
    vars(owner).update(methods)
    try:
        yield
    finally:
        for name in methods:
            del vars(owner)[name]


class Loops:
    def __init__(self, fit: Fit, ckpt: Checkpointer, options: Options, costs: Costs) -> None:
        self.costs = costs
        self.fit, self.ckpt, self.trainer, self.place = fit, ckpt, fit.trainer, fit.place
        self.epochs, self.batches = fit.trainer.fit_loop, fit.trainer.fit_loop.epoch_loop
        self.saves_each_epoch = not any(map(options.get, RULES))
        self.saves_each_validation = bool(options.get("keep_best"))
        self.last_step = self.saved_step = fit.trainer.global_step
        self.old_metrics = dict(fit.trainer.callback_metrics)
        self.has_validated = False  # Since the last batch.
        self.is_stop_waiting = False  # For the optimizer's step.
        self.owes_validation = False  # The one that Lightning adds when it is told to stop.
        self.is_finished = False

    def run(self, is_resumed: bool) -> None:
        epochs, batches = self.epochs, self.batches
        with replaced(epochs, _load_combined_loader_states=self.before_loader_starts):
            self.place.make_loader()
        with (
            replaced(epochs, on_advance_start=self.begin_epoch, on_advance_end=self.end_epoch),
            replaced(epochs, on_run_end=self.end_fit, setup_data=self.place.reload_loader),
            replaced(batches, advance=self.run_batch, on_advance_end=self.end_batch),
            replaced(batches, _on_before_fetch=self.before_draw, _on_after_fetch=self.after_draw),
            self.fit.gradients.watching_steps(),
            replaced(batches.val_loop, run=self.validate),
            replaced(batches._results, update_metrics=self.update_metric),
        ):
            type(epochs).run(epochs)
        if not self.is_finished:  # Nothing was left to do, and then Lightning calls no hook.
            self.ckpt.finish(self.fit.state)
            if is_resumed:
                self.place.sources.load_changed(self.place.saved)
                if self.place.batch:
                    self.fit.metrics.end_epoch()
                self.repeat_ending()
                if self.place.repeats_epoch_start():  # Lightning counts one that is cut short.
                    set_epoch(self.trainer, self.place.epoch + 1)

    def new_metrics(self) -> dict[str, object]:
        """The score of an earlier validation is not that of these weights."""
        old, self.old_metrics = self.old_metrics, dict(self.trainer.callback_metrics)
        return {name: one for name, one in self.old_metrics.items() if one is not old.get(name)}

    def offer(self, must_save: bool = False) -> None:
        step, state, new = self.trainer.global_step, self.fit.state, {}
        may_be_best = self.has_validated and self.saves_each_validation
        self.has_validated = False
        if step != self.last_step:  # Otherwise gradients may be accumulating.
            must_save |= may_be_best
            self.last_step, new = step, self.new_metrics()
            stepped = self.ckpt.step(state, step, new, epoch=self.place.epoch)
            self.costs.log()
            if stepped.stop:
                sys.exit(stepped.exit_code)
            self.saved_step = step if stepped.saving else self.saved_step
        if must_save and step != self.saved_step:
            self.saved_step = step
            self.ckpt.save_async(state, step, new or self.new_metrics(), epoch=self.place.epoch)

    def before_loader_starts(self) -> None:
        type(self.epochs)._load_combined_loader_states(self.epochs)
        self.place.before_loader_starts()

    def begin_epoch(self) -> None:
        self.place.begin_epoch()
        if not self.place.resume:
            self.offer(self.saves_each_epoch)
        is_repeat = self.place.repeats_epoch_start()
        with self.fit.changes_undone() if is_repeat else contextlib.nullcontext():
            type(self.epochs).on_advance_start(self.epochs)
        self.fit.gradients.stored = {}

    def run_batch(self, fetcher: Any) -> None:
        if self.place.resume and self.place.batch:
            self.place.seek(fetcher, self.fit.other_states)
            self.fit.metrics.resume_epoch()
        self.place.begin_batch(fetcher)
        self.offer()
        self.place.before_fetch(fetcher)
        type(self.batches).advance(self.batches, fetcher)

    def before_draw(self) -> None:
        self.place.cycles.before_draw()
        type(self.batches)._on_before_fetch(self.batches)

    def after_draw(self) -> None:
        type(self.batches)._on_after_fetch(self.batches)
        self.place.cycles.after_draw()
        self.place.after_fetch()

    def update_metric(self, key: str, *arguments: object) -> None:
        self.fit.metrics.before_update(key)
        type(self.batches._results).update_metrics(self.batches._results, key, *arguments)

    def validate(self) -> object:
        self.ckpt.fence()  # Weight averaging swaps the weights.
        self.has_validated = True
        return type(self.batches.val_loop).run(self.batches.val_loop)

    def end_batch(self, fetcher: Any) -> None:
        """Ends the batch as if the fit went on, and lets it stop only where it can be saved."""
        trainer, batches = self.trainer, self.batches
        is_told_to_stop, trainer.should_stop = trainer.should_stop or self.is_stop_waiting, False
        type(batches).on_advance_end(batches, fetcher)
        trainer.should_stop |= is_told_to_stop
        is_stopping = trainer.should_stop and self.epochs._can_stop_early
        is_accumulating = batches._should_accumulate() or (
            0 < trainer.global_step == self.last_step and not batches._num_ready_batches_reached()
        )
        self.is_stop_waiting = is_stopping and is_accumulating and not self.fit.has_stopped_early()
        trainer.should_stop &= not self.is_stop_waiting
        self.owes_validation = (
            is_stopping and batches._should_check_val_epoch() and not self.has_validated
        )

    def end_epoch(self) -> None:
        """Lightning also ends an epoch that is cut short, which a resume has yet to finish."""
        if self.batches.done and not self.batches._num_ready_batches_reached():
            self.finish(is_in_epoch=True)
        type(self.epochs).on_advance_end(self.epochs)

    def end_fit(self) -> None:
        if not self.is_finished:
            self.finish(is_in_epoch=False)
        if late_metrics := self.new_metrics():
            self.ckpt.log(self.trainer.global_step, late_metrics)
        type(self.epochs).on_run_end(self.epochs)

    def finish(self, is_in_epoch: bool) -> None:
        self.is_finished = True
        self.place.end(is_in_epoch)
        self.offer()
        self.ckpt.finish(self.fit.state)
        self.costs.log()
        if self.owes_validation:
            connector = self.trainer._logger_connector
            self.trainer.validating, first_loop_iter = True, connector._first_loop_iter
            self.trainer.lightning_module.on_validation_model_zero_grad()
            self.batches.val_loop.run()
            self.trainer.training, connector._first_loop_iter = True, first_loop_iter

    def repeat_ending(self) -> None:
        """The last save comes before callbacks put an average or the best weights into the model.

        Only those that store a state have what they need for that in a new job.
        """
        kinds, arguments = lightning.callbacks, (self.trainer, self.trainer.lightning_module)
        for one in self.trainer.callbacks:
            has_hook = type(one).on_save_checkpoint is not kinds.Callback.on_save_checkpoint
            if (has_hook or one.state_dict()) and not isinstance(one, kinds.Checkpoint):
                one.on_train_start(*arguments)
                if self.place.repeats_epoch_start() and isinstance(one, kinds.WeightAveraging):
                    one.on_train_epoch_end(*arguments)
                one.on_train_end(*arguments)
