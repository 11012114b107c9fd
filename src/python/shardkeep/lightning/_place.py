"""One rank's place in the data, and the way back to it.

Lightning's own resume starts the epoch's data again and leaves the random streams alone. Here a
resume begins the epoch afresh, with the streams and the sources' states that it began with, and
draws the batches that are done. That is right whether or not those states hold the place.
"""

import contextlib
import copy
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from .. import MisuseError, UnsupportedError
from .._messages import warn
from .._random import current_streams, load_streams
from .._tree.compare import is_same
from .._tree.kinds import is_stateful
from ._compare import differ, differences, exact_leaves
from ._cycles import Cycles
from ._package import submodule
from ._recipes import Recipe, following, recipe_of, set_epoch
from ._sources import DATA_MODULE, Sources, States, loaders_of, of_data_module, of_loaders

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

REMEDY = (
    "If the state of the data module, dataset or hook finds the place by itself, give Checkpoint "
    "`skip_batches=False`, and otherwise True"
)


def refuse_resume() -> NoReturn:
    raise MisuseError(
        f"drawing this epoch's batches again does not lead to the saved state. {REMEDY}"
    )


def resized(by_rank: list[dict[str, Any]], rank: int, skip_batches: bool | None) -> dict[str, Any]:
    """A rank's contents at another size. As in Lightning, the data module's state is rank 0's."""
    first = by_rank[0]
    contents = {"beginning": by_rank[rank]["beginning"]} if rank < len(by_rank) else {}
    contents["recipes"] = [
        one | {"streams": own["streams"]}
        for one, own in zip(
            first.get("recipes", []), by_rank[rank % len(by_rank)].get("recipes", []), strict=True
        )
    ]
    if "sources" in first:
        places = [exact_leaves(of_data_module(one["sources"]["saved"])) for one in by_rank]
        if skip_batches is None and any(differences(places[0], one) for one in places):
            raise MisuseError(
                "the data module's state differs from rank to rank, and at this size all ranks "
                f"would get rank 0's. {REMEDY}"
            )
        contents["sources"] = {at: of_data_module(one) for at, one in first["sources"].items()}
    if first["loaders"] or of_loaders(first.get("sources", {}).get("saved", {})):
        warn(
            "the state of the loader, dataset or sampler is of another number of ranks, and is not "
            "loaded: the loader starts anew, and passes over the part of the epoch that is done"
        )
    return contents


class Place:
    def __init__(self, trainer: "Trainer", skip_batches: bool | None) -> None:
        self.trainer, self.skip_batches, self.sources = trainer, skip_batches, Sources(trainer)
        self.epochs, self.batches = trainer.fit_loop, trainer.fit_loop.epoch_loop
        self.epoch, self.batch = trainer.current_epoch, 0  # How many are complete.
        self.is_cut_short = False
        # The streams and the sources' states before the epoch's loader started.
        self.beginning: dict[str, object] = {}
        self.sources_at_beginning: States = {}
        # Of the loader that the epoch began with, and of the one that has replaced it.
        self.recipes: list[Recipe] = []
        self.cycles = Cycles(trainer)
        # The states before the batch that Lightning has drawn ahead.
        self.loaders_before_prefetch: list[object] = []
        self.sources_before_prefetch: States = {}
        self.do_draws_move_sources: bool | None = None

        # For the way back.
        self.resume: dict[str, Any] = {}  # Until the first batch after a restore.
        self.saved_batches = math.inf  # In an epoch, when the restored version was saved.
        self.loads_late = False  # The data module takes a state only in `train_dataloader()`.
        self.fresh: States = {}  # The sources' states when the job started,
        self.start: States = {}  # those with which the loader is to start,
        self.saved: States = {}  # and those at the save.

    def generators(self) -> list[torch.Generator]:
        found = (getattr(loader, "generator", None) for loader in loaders_of(self.trainer))
        return [one for one in found if isinstance(one, torch.Generator)]

    def loader_states(self) -> list[object]:
        """Empty unless all have one."""
        loaders = loaders_of(self.trainer)
        return [one.state_dict() for one in loaders] if all(map(is_stateful, loaders)) else []

    def contents(self) -> dict[str, object]:
        saved = self.sources.states()
        first = {name: self.sources_at_beginning.get(name) for name in saved}
        return {
            "beginning": self.beginning,
            "loaders": (self.batch and self.loaders_before_prefetch) or self.loader_states(),
            "recipes": self.recipes,
            "cycles": self.cycles.starts,
            "is_cut_short": self.is_cut_short,
            "fetched": self.epochs._data_fetcher.fetched,
            "sources": {
                "saved": saved,
                "beginning": {at: one for at, one in first.items() if not is_same(one, saved[at])},
                "before_prefetch": self.sources_before_prefetch if self.batch else {},
            },
        }

    def load(self, contents: dict[str, Any], place: list[Any], data_module: object) -> None:
        """`data_module` is rank 0's state, which is all that earlier releases have stored."""
        self.epoch, self.batch, self.saved_batches = place
        self.resume = contents | {"streams": current_streams()}
        sources = contents.get("sources", {})
        self.saved = sources.get("saved", {DATA_MODULE: data_module} if data_module else {})
        if self.draws_again():
            start = self.saved | sources.get("beginning", {})
            self.start = {name: state for name, state in start.items() if state}
            if self.batch and self.saved and not sources and self.skip_batches is None:
                warn(f"{self.batch} batches of this epoch are done, and are passed over. {REMEDY}")
        elif contents.get("loaders"):
            self.start = self.saved
        else:
            self.start = sources.get("before_prefetch") or self.saved

    def draws_again(self) -> bool:
        """Whether the resume goes back to the epoch's beginning."""
        return not (self.resume.get("loaders") or (self.batch and self.skip_batches is False))

    def repeats_epoch_start(self) -> bool:
        """Whether `on_train_epoch_start` was called before the restored version was saved."""
        return bool(self.resume and (self.batch or self.resume.get("is_cut_short")))

    def make_loader(self) -> None:
        """A loader starts when it is made, which in the first epoch is the start that counts."""
        has_started = self.epochs._combined_loader is not None  # A finder leaves one behind.
        if (
            has_started
            and self.sources.states()
            and getattr(self.epochs._data_fetcher, "batches", None)
        ):
            raise UnsupportedError(
                "a Finder has drawn ahead from data that has a state and no length: search with a "
                "Tuner before `fit`"
            )
        self.fresh = self.sources.states()
        is_rewound = self.draws_again() and differ(self.start, self.saved)
        (self.sources.load_changed if is_rewound else self.sources.load)(self.start)
        if self.epoch == 0:
            self.mark_beginning([])
        streams = current_streams()
        recipe = self.stored_recipe()
        self.loads_late = not self.has_data_module_at_start()
        if self.loads_late:
            recipe.pop("progress", None)
        self.follow(recipe)
        if has_started or (self.resume and self.epoch):
            load_streams(streams)
        if self.resume:  # Any reload waits for the epoch's beginning.
            self.epochs._last_train_dl_reload_epoch = self.epoch
        if self.batch and is_rewound and self.epochs.max_batches == 0:
            refuse_resume()
        if not self.resume and self.is_from_end_of_epoch():
            self.epoch = self.epochs.epoch_progress.current.processed
            self.reset_loops()  # With `max_steps`, Lightning would end the epoch after one batch.
            if not self.loader_states():
                self.sources.load_changed(self.fresh)  # Lightning may have drawn ahead.

    def has_data_module_at_start(self) -> bool:
        start, now = of_data_module(self.start), of_data_module(self.sources.states())
        return not (start and differences(exact_leaves(start), exact_leaves(now)))

    def stored_recipe(self) -> Recipe:
        """Empty if the loader is to be made as things stand."""
        if not (recipes := self.resume.get("recipes")):  # Earlier releases have stored less.
            made_in = self.resume.get("beginning", {}).get("loader_made_in", -1)
            return {"epoch": made_in} if made_in >= 0 else {}
        if self.resume.get("loaders"):
            return dict(recipes[-1])
        # With `skip_batches=False`, the program makes the loader for the saved place.
        return {at: one for at, one in recipes[0].items() if at != "progress" or self.draws_again()}

    def follow(self, recipe: Recipe) -> None:
        """A loader that is about to be replaced is not made again, since its data may be gone."""
        self.epochs._combined_loader = None
        made_in = recipe.get("epoch", self.trainer.current_epoch)
        is_outdated = 0 < self.trainer.reload_dataloaders_every_n_epochs <= self.epoch - made_in
        is_needed = recipe and (self.resume.get("loaders") or not is_outdated)
        with following(recipe, self.sources) if is_needed else contextlib.nullcontext():
            self.recipes = [recipe_of(self.sources) | {"epoch": made_in}]
            self.epochs.setup_data()

    def reload_loader(self) -> None:
        is_due, stored = self.epochs._should_reload_train_dl, self.resume.get("recipes", [])[1:]
        is_repeat = is_due and stored and self.draws_again()
        with following(stored[0], self.sources) if is_repeat else contextlib.nullcontext():
            if is_due:
                self.recipes = [self.recipes[0], recipe_of(self.sources)]
            type(self.epochs).setup_data(self.epochs)

    def is_from_end_of_epoch(self) -> bool:
        """Whether Lightning has loaded a .ckpt file from there."""
        epochs, batches = self.epochs.epoch_progress.current, self.batches.batch_progress
        is_at_end = batches.is_last_batch and epochs.processed == epochs.started
        return bool(self.epochs.is_resuming and is_at_end)

    def reset_loops(self) -> None:
        """They are to begin the epoch as any other, and not take this for a restart."""
        set_epoch(self.trainer, self.epoch)
        for loop in (self.epochs, self.batches, self.batches.val_loop):
            loop.on_iteration_done()

    def before_loader_starts(self) -> None:
        """Only for the job's first loader, whose datasets and samplers can now be found."""
        states, recipe = self.sources.states(), self.recipes[0]
        is_moved = differ(recipe["progress"]["sources"], of_data_module(states))
        if not (is_moved or self.trainer.reload_dataloaders_every_n_epochs):
            del recipe["progress"]  # A program that reads it for its only loader does so to resume.
        elif not self.loads_late and (self.epoch or self.resume.get("loaders")):
            self.sources.load_changed(of_data_module(self.start))
        self.loads_late &= self.has_data_module_at_start()
        self.fresh |= of_loaders(states)
        self.sources.load_changed(of_loaders(self.start))
        self.sources_at_beginning = of_loaders(self.sources.states()) | self.sources_at_beginning

    def mark_beginning(self, generators: list[torch.Generator]) -> None:
        self.sources_at_beginning, self.do_draws_move_sources = self.sources.states(), None
        if self.resume and not self.draws_again():  # They stand at the save, or are about to.
            first = self.saved | self.resume.get("sources", {}).get("beginning", {})
            self.sources_at_beginning = first
        self.recipes, self.cycles.starts = self.recipes[-1:], {}
        if self.resume and self.epoch > 0:
            self.epochs._last_train_dl_reload_epoch = self.recipes[0]["epoch"]
        if stored := self.resume.get("beginning"):
            load_streams(stored["streams"])
            for generator, state in zip(generators, stored["generators"], strict=False):
                generator.set_state(state)
        self.beginning = {
            "streams": current_streams(),
            "generators": [generator.get_state() for generator in generators],
        }

    def begin_epoch(self) -> None:
        if not self.resume:
            self.epoch, self.batch = self.trainer.current_epoch, 0
        elif self.resume.get("loaders"):
            if self.batch == 0 and self.load_loaders():
                self.end_loaded_pass()
        elif self.epoch > 0 and self.draws_again() and not self.loads_late:
            self.sources.rewind(self.start, self.fresh)
        elif self.epoch > 0:
            self.sources.load(self.start)
        if self.epoch > 0:
            self.mark_beginning(self.generators())

    def end_loaded_pass(self) -> None:
        """Loaders with a state from an epoch's end either finish that pass, or start the next."""
        if getattr(iter(self.epochs._data_fetcher), "batches", None):
            self.load_loaders()  # The batch that Lightning has drawn ahead is the next epoch's.
            for one in loaders_of(self.trainer):
                # Persistent workers would draw ahead too. Asking for the state only starts them.
                one.state_dict() if getattr(one, "persistent_workers", False) else iter(one)

    def begin_batch(self, fetcher: Any) -> None:
        self.resume, self.batch = {}, self.batches.batch_progress.current.completed
        # After a resume from a .ckpt file, the loader has started before the epoch has.
        if self.batches.is_resuming and self.epoch and not (self.batch or self.loader_states()):
            iter(fetcher)

    def before_fetch(self, fetcher: Any) -> None:
        """Lightning keeps a batch in hand from a loader that has no length."""
        self.sources_before_prefetch = {}
        if getattr(fetcher, "batches", None):
            self.loaders_before_prefetch = copy.deepcopy(self.loader_states())
            if self.do_draws_move_sources is not False:
                self.sources_before_prefetch = self.sources.states()
            if self.do_draws_move_sources is None and not self.sources.find():
                self.do_draws_move_sources = False  # Searching for each batch could be slow.

    def after_fetch(self) -> None:
        """A place that the training moves, and not the draw, is not ahead."""
        if self.sources_before_prefetch and self.do_draws_move_sources is None:
            self.do_draws_move_sources = differ(self.sources_before_prefetch, self.sources.states())
            if not self.do_draws_move_sources:
                self.sources_before_prefetch = {}

    def load_loaders(self) -> bool:
        """Returns whether they had states. Those take effect when the loaders next start."""
        states = self.resume.get("loaders", [])
        for loader, state in zip(loaders_of(self.trainer), states, strict=False):
            loader.load_state_dict(state)
        return bool(states)

    def seek(self, fetcher: Any, other_states: Callable[[], object]) -> None:
        """Collective. `other_states` gives those of the hooks, which cannot be rewound."""
        done, count = self.batch, self.trainer.num_training_batches
        if self.skip_batches is False and count == self.saved_batches - done != math.inf:
            done = 0  # The loader has only what is left.
        elif count != self.saved_batches and math.inf not in (count, self.saved_batches):
            done = done * count // self.saved_batches  # The same share of the epoch.
        done -= done % self.trainer.accumulate_grad_batches
        draws = done
        takes_iterator = isinstance(fetcher, submodule("loops.fetchers")._DataLoaderIterDataFetcher)
        if takes_iterator:  # A training step then draws as many batches as it likes.
            draws = self.resume.get("fetched", self.batch) * done // self.batch
        if self.draws_again():
            self.draw(next(fetcher) if takes_iterator else fetcher, draws, other_states)
        else:
            (iter(fetcher) if self.load_loaders() else fetcher).fetched += draws
        self.batches.batch_progress.current.increment_by(done)
        if self.draws_again() or self.start is not self.saved:
            self.sources.load_changed(self.saved)
        load_streams(self.resume["streams"])

    def draw(self, batches: Any, count: int, other_states: Callable[[], object]) -> None:
        """Refuses if the draws move a state to another value than the saved one."""

        def states() -> States:
            sources = {at: one for at, one in self.sources.states().items() if at in self.saved}
            return sources | {"others": other_states()}

        before = exact_leaves(states())
        self.cycles.to_repeat = self.resume.get("cycles", {})
        with contextlib.suppress(StopIteration):
            while count:
                next(batches)
                count -= 1
        self.cycles.to_repeat = {}
        after = exact_leaves(states())
        wanted = {at: one for at, one in before.items() if at[0] == "others"}
        wanted |= exact_leaves(self.saved)
        is_lost = bool(differences(before, after) & differences(after, wanted))
        is_lost |= bool(count) and differ(self.start, self.saved)
        is_lost = self.trainer.strategy.reduce_boolean_decision(is_lost, all=False)
        if is_lost and self.skip_batches is None:
            refuse_resume()

    def end(self, is_in_epoch: bool) -> None:
        self.is_cut_short = is_in_epoch
        if is_in_epoch:
            self.batch = self.batches.batch_progress.current.completed
        else:
            self.epoch, self.batch, self.resume = self.trainer.current_epoch, 0, {}
            self.mark_beginning(self.generators())
