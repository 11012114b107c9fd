"""What has been measured, with one number for each round."""

import json
import statistics
from collections import defaultdict
from pathlib import Path


class Samples:
    def __init__(self) -> None:
        self.values: dict[tuple[str, str, str], list[float]] = defaultdict(list)

    @classmethod
    def read(cls, *paths: Path) -> "Samples":
        """What runs of `bench.py --json` have printed."""
        samples = cls()
        for path in paths:
            for one in json.loads(path.read_text())["measured"]:
                samples.values[one["case"], one["what"], one["who"]] = one["samples"]
        return samples

    def add(self, case: str, what: str, who: str, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self.values[case, ", ".join(filter(None, (what, name))), who].append(value)

    def best(self, case: str, what: str, who: str) -> list[float]:
        """`bare` and `DCP` stand for their variant with the lowest median. Raises KeyError."""
        variants = [
            values
            for (*key, name), values in self.values.items()
            if key == [case, what] and (name == who or (who in ("bare", "DCP") and who in name))
        ]
        if not variants:
            raise KeyError(case)
        return min(variants, key=statistics.median)

    def median(self, case: str, what: str, who: str = "shardkeep") -> float:
        return statistics.median(self.best(case, what, who))

    def ratio(self, case: str, what: str, who: str, other: str) -> float:
        """The median of the rounds' ratios."""
        rounds = zip(self.best(case, what, who), self.best(case, what, other), strict=True)
        return statistics.median(one / two for one, two in rounds)
