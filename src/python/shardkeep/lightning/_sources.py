"""What has a state behind the loaders: the data module, and the datasets and samplers."""

import contextlib
import copy
import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import Dataset, Sampler

from .._tree.kinds import is_stateful
from ._compare import Path, differ, differences, exact_leaves

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

States = dict[str, Any]
DATA_MODULE = "data"
PARTS = ("dataset", "sampler", "batch_sampler")


def loaders_of(trainer: "Trainer") -> list[Any]:
    combined = trainer.fit_loop._combined_loader
    return [] if combined is None else list(combined.flattened)


def of_data_module(states: States) -> States:
    return {name: state for name, state in states.items() if name == DATA_MODULE}


def of_loaders(states: States) -> States:
    return {name: state for name, state in states.items() if name != DATA_MODULE}


def stateful_in(one: object, name: str, seen: set[int]) -> Iterator[tuple[str, object]]:
    """Looks through wrappers. One that has a state answers for what it wraps."""
    if id(one) in seen or isinstance(one, torch.nn.Module):
        return
    seen.add(id(one))
    if is_stateful(one):
        yield name, one
        return
    for attribute, value in getattr(one, "__dict__", {}).items():
        items: Any = [("", value)]
        if isinstance(value, list | tuple | dict):
            items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            is_part = attribute in PARTS and item is value
            if is_part or attribute == "datasets" or isinstance(item, Dataset | Sampler):
                yield from stateful_in(item, f"{name} {attribute} {key}".rstrip(), seen)
            else:
                break  # It may be a long list of samples.


class Sources:
    def __init__(self, trainer: "Trainer") -> None:
        self.trainer = trainer

    def find(self) -> dict[str, Any]:
        """The data module comes last, since it may hold the others' states and then decides."""
        loaders, data_module = loaders_of(self.trainer), self.trainer.datamodule
        found: dict[str, Any] = {}
        seen, have_states = {id(data_module)}, all(map(is_stateful, loaders))
        for index, loader in enumerate(loaders):
            parts = {name: getattr(loader, name, None) for name in PARTS}
            if have_states:  # A loader keeps its place, but does not look into a `Subset`.
                dataset = parts["dataset"]
                is_covered = is_stateful(dataset) or isinstance(dataset, Iterable)
                parts = {} if is_covered else {"dataset": dataset}
            for name, one in parts.items():
                found.update(stateful_in(one, f"{name} {index}", seen))
        return found if data_module is None else found | {DATA_MODULE: data_module}

    def states(self) -> States:
        """Copies. A source may have no state to give before its loader has started."""
        states = {}
        for name, one in self.find().items():
            with contextlib.suppress(Exception):
                if state := one.state_dict():
                    states[name] = copy.deepcopy(state)
        return states

    def load(self, states: States) -> None:
        for name, one in self.find().items():
            if name in states:
                one.load_state_dict(copy.deepcopy(states[name]))

    def load_changed(self, states: States) -> None:
        """Some sources keep a loaded place for their next pass, so none is loaded needlessly."""
        for name in self.find():
            if name in states and differ(states[name], self.states().get(name)):
                self.load({name: states[name]})

    def rewind(self, states: States, fresh: States) -> None:
        """Loads states from between two epochs. `fresh` are those that the job started with.

        Some sources take such a state for the start of the next pass. Others first finish the pass
        that it is from, and yet others start every later pass there. Trial draws tell them apart.
        """
        if not differ(states, {name: fresh.get(name) for name in states}):
            self.load_changed(states)
            return
        self.load(states)
        first, second = self.try_pass(1), self.try_pass(1)
        if not first and not second:
            self.load_changed(fresh | of_data_module(states))
            return
        finishes_old_pass = not first
        if first and second and (moved := differences(first, second)):
            self.load(states)
            moved &= differences(second, self.try_pass(2))
            with contextlib.suppress(Exception):  # It may not take a state from before its start.
                self.load(fresh)
                finishes_old_pass = bool(moved - differences(second, self.try_pass(1)))
        self.load(states)
        if finishes_old_pass:
            self.try_pass(1)

    def try_pass(self, batches: int) -> dict[Path, object]:
        """The states after so many batches of a new pass. Empty if the pass is."""
        count = sum(1 for _ in itertools.islice(self.trainer.fit_loop._combined_loader, batches))
        return {(): True} | exact_leaves(self.states()) if count else {}
