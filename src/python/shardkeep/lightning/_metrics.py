"""One rank's logged values, its sums over the epoch so far, and the module's torchmetrics."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torchmetrics import Metric, MetricCollection, MetricTracker
from torchmetrics.utilities.data import dim_zero_cat, dim_zero_max, dim_zero_min, dim_zero_sum

from .._state.optimizer_format import number_of
from .._torch.imported import is_dtensor
from .._torch.streams import values_of
from ._package import submodule

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

LOG_KEYWORDS = ("fx", "name", "prog_bar", "logger", "on_step", "add_dataloader_idx")
# A metric or its wrapper has these beside its states.
ATTRIBUTES = ("_update_count", "_num_vals_seen", "min_val", "max_val")
RESTORED = "restored "  # Before the key of an epoch's sum, until the program logs it again.


def map_tensors(item: Any, change: Callable[[torch.Tensor], object]) -> Any:
    if isinstance(item, dict):
        return {name: map_tensors(one, change) for name, one in item.items()}
    if isinstance(item, list):
        return [map_tensors(one, change) for one in item]
    return change(item) if isinstance(item, torch.Tensor) else item


def pack(item: Any) -> Any:
    """A copy. A single number becomes a value, since a tensor for each rank costs far more."""
    item = map_tensors(item, lambda one: (one.full_tensor() if is_dtensor(one) else one).detach())
    scalars: list[torch.Tensor] = []
    map_tensors(item, lambda one: scalars.extend([] if one.ndim else [one]))
    known = values_of(scalars)
    return map_tensors(
        item,
        lambda one: one.to("cpu", copy=True) if one.ndim else (one.dtype, number_of(one, known)),
    )


def unpack(item: Any, device: torch.device) -> Any:
    if isinstance(item, dict):
        return {name: unpack(one, device) for name, one in item.items()}
    if isinstance(item, list):
        return [unpack(one, device) for one in item]
    if isinstance(item, tuple) and item and isinstance(item[0], torch.dtype):
        return torch.tensor(item[1], dtype=item[0], device=device)
    return item.to(device, copy=True) if isinstance(item, torch.Tensor) else item


def states_of(metric: Metric) -> dict[str, Any]:
    states = {name: getattr(metric, name) for name in ATTRIBUTES if hasattr(metric, name)}
    for name, state in metric.metric_state.items():
        # A list has a tensor for each batch. torchmetrics joins them too, when it syncs.
        is_joined = isinstance(state, list) and metric._reductions[name] is dim_zero_cat
        is_joined = is_joined and len({(one.shape[1:], one.dtype) for one in state}) == 1
        states[name] = [dim_zero_cat(state)] if is_joined else state
    return states


def load_states(metric: Metric, states: dict[str, Any]) -> None:
    for name in states.keys() & {*metric._defaults, *ATTRIBUTES}:
        is_on_cpu = metric.compute_on_cpu and isinstance(states[name], list)
        setattr(
            metric, name, unpack(states[name], torch.device("cpu")) if is_on_cpu else states[name]
        )
    metric._computed = None


def resize_trackers(module: torch.nn.Module, stored: dict[str, Any]) -> None:
    """A tracker has a copy of its metric for each `increment`. `stored` has them by name."""
    for name, one in list(module.named_modules()):
        if isinstance(one, MetricTracker):
            inner = [at.removeprefix(f"{name}.") for at in stored if at.startswith(f"{name}.")]
            count = len({at.split(".")[0] for at in inner} - {"_base_metric"})
            while one.n_steps < count:
                one.increment()
            while inner and one.n_steps > count:
                delattr(one, str(one.n_steps))  # `del one[-1]` would rename the others.


def share_of_sum(parts: list[dict[str, Any]], ranks: int) -> dict[str, Any]:
    """Equal shares of what the former ranks have logged under one name."""
    reduce_fx, states = parts[0]["meta"]["reduce_fx"], dict(parts[0]["states"])
    for name in states.keys() - ATTRIBUTES:
        all_ranks = torch.stack([part["states"][name] for part in parts])
        is_extreme = reduce_fx in ("min", "max")
        states[name] = getattr(all_ranks, reduce_fx)() if is_extreme else all_ranks.sum() / ranks
    return parts[0] | {"states": states}


def share_of_metric(
    metric: Metric, parts: list[dict[str, Any]], rank: int, ranks: int
) -> dict[str, Any]:
    """Each former rank's states go to one rank. If they do not add up, a rank takes just one."""
    adding = (dim_zero_sum, dim_zero_max, dim_zero_min)
    reductions: dict[str, Any] = metric._reductions
    own = parts[rank::ranks]
    adds_up = [isinstance(parts[0].get(at), list) or reductions[at] in adding for at in reductions]
    if not (adds_up and all(adds_up)):
        return parts[rank % len(parts)]
    states = dict(own[0]) if own else {}
    for name in reductions.keys() & states.keys():
        items = [part[name] for part in own]
        is_list = isinstance(items[0], list)
        joined = [one for item in items for one in item] if is_list else torch.stack(items)
        states[name] = joined if is_list else reductions[name](joined)
    return states


class Metrics:
    def __init__(self, trainer: "Trainer") -> None:
        self.trainer, self.connector = trainer, trainer._logger_connector
        self.results = trainer.fit_loop.epoch_loop._results
        self.stored: dict[str, Any] = {}

    def objects(self) -> dict[str, Metric]:
        modules = dict(self.trainer.lightning_module.named_modules())
        for one in modules.values():
            if isinstance(one, MetricCollection):
                one.values(copy_state=False)  # It updates one metric of a group, until it is asked.
        return {name: one for name, one in modules.items() if isinstance(one, Metric)}

    def contents(self) -> object:
        objects = self.objects()
        names = {id(one): name for name, one in objects.items()}
        sums = {}
        for key, result in self.results.items():
            meta, name = result.meta, None if result.is_tensor else names.get(id(result.value))
            if meta.on_epoch and not result.has_reset and (result.is_tensor or name):
                keywords = {keyword: getattr(meta, keyword) for keyword in LOG_KEYWORDS}
                sync = meta.sync
                sums[key.removeprefix(RESTORED)] = {
                    "meta": keywords | {"reduce_fx": meta.reduce_fx.__name__},
                    "syncs": sync.should and sync.group is None and not sync.rank_zero_only,
                    "object": name,
                    "states": states_of(result),
                }
        states = {name: states_of(one) for name, one in objects.items()}
        return pack({"last": self.connector._callback_metrics, "sums": sums, "objects": states})

    def load(self, by_rank: list[dict[str, Any]], is_resized: bool) -> None:
        """`by_rank` has all the former ranks' contents after a resize, and else this rank's."""
        parts = unpack(by_rank, self.trainer.strategy.root_device)
        resize_trackers(self.trainer.lightning_module, parts[0]["objects"])
        self.stored = self.share_of(parts) if is_resized else parts[0]
        self.connector._callback_metrics.update(self.stored["last"])
        self.load_objects()

    def share_of(self, parts: list[dict[str, Any]]) -> dict[str, Any]:
        rank, ranks = self.trainer.global_rank, self.trainer.world_size
        own = parts[rank % len(parts)]
        sums = {
            key: share_of_sum([part["sums"][key] for part in parts if key in part["sums"]], ranks)
            for key in own["sums"]
        }
        objects = {
            name: share_of_metric(one, [part["objects"][name] for part in parts], rank, ranks)
            for name, one in self.objects().items()
            if all(name in part["objects"] for part in parts)
        }
        return {**own, "sums": sums, "objects": objects}

    def load_objects(self) -> None:
        if not self.stored:
            return
        resize_trackers(self.trainer.lightning_module, self.stored["objects"])
        for name, one in self.objects().items():
            states = self.stored["objects"].get(name, {})
            load_states(one, unpack(states, self.trainer.strategy.root_device))

    def resume_epoch(self) -> None:
        if not self.stored:
            return
        classes, objects = submodule("trainer.connectors.logger_connector.result"), self.objects()
        for key, one in self.stored["sums"].items():
            if one["object"] and one["object"] not in objects:
                continue
            if key not in self.results:
                # Lightning refuses a second `log` with other keywords, and some cannot be stored.
                key, meta = RESTORED + key, classes._Metadata(**one["meta"])
                meta.sync = classes._Sync(self.trainer.strategy.reduce, one["syncs"])
                result = self.results[key] = classes._ResultMetric(meta, not one["object"])
                if one["object"]:
                    result.value = objects[one["object"]]
            load_states(self.results[key], one["states"])
        self.connector._first_loop_iter = False  # The first batch of an epoch clears the sums.
        self.stored = {}

    def end_epoch(self) -> None:
        """Turns the restored sums into `callback_metrics`, as the end of their epoch did."""
        self.resume_epoch()
        self.connector.epoch_end_reached()
        self.connector.on_epoch_end()

    def before_update(self, key: str) -> None:
        """Hands a restored sum over to the entry that the program's `log` has made."""
        if (restored := self.results.pop(RESTORED + key, None)) is not None:
            result = self.results[key]
            if not restored.has_reset and restored.meta.reduce_fx is result.meta.reduce_fx:
                load_states(result, states_of(restored))
