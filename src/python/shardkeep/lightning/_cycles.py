"""Of several loaders, a short one starts again in mid-epoch, and shuffles with the random streams.

The steps before have moved those streams. A resume repeats no steps, so it needs them stored.
"""

from typing import TYPE_CHECKING, Any

from .._random import current_streams, load_streams

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


class Cycles:
    def __init__(self, trainer: "Trainer") -> None:
        self.epochs = trainer.fit_loop
        # By loader, the number of the draw that last started it in this epoch, and the streams.
        self.starts: dict[str, Any] = {}
        self.to_repeat: dict[str, Any] = {}
        self.before: tuple[list[object], dict[str, object]] | None = None

    def before_draw(self) -> None:
        combined, draw = self.epochs._combined_loader, self.epochs._data_fetcher.fetched
        self.before = None
        if combined._mode == "max_size_cycle" and len(combined.flattened) > 1:
            for start in self.to_repeat.values():
                if start["draw"] == draw:
                    load_streams(start["streams"])
            start = {"draw": draw, "streams": current_streams()}
            self.before = list(combined._iterator.iterators), start

    def after_draw(self) -> None:
        if self.before:
            (iterators, start), self.before = self.before, None
            for index, one in enumerate(self.epochs._combined_loader._iterator.iterators):
                if one is not iterators[index]:
                    self.starts[str(index)] = start
