"""The share of a job's time that is useful work, from the costs that a run has measured."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from local import LOCAL
from samples import Samples

VERSION_SECONDS = 600
RELAUNCH_SECONDS = 30


@dataclass
class Costs:
    stall: float
    until_safe: float
    restore: float

    def useful_share(self, period: float, mtbf: float, unprotected: float = 0) -> float:
        """For failures that come at random. Each undoes the work since the last safe save began."""
        setback = self.until_safe + unprotected + self.restore + RELAUNCH_SECONDS
        return period / (mtbf * math.exp(setback / mtbf) * math.expm1((period + self.stall) / mtbf))

    def best_share(self, mtbf: float, unprotected: float = 0) -> float:
        periods = (self.until_safe * 1.05**k for k in range(200))
        return max(
            self.useful_share(period, mtbf, unprotected) for period in periods if period < mtbf
        )


def curves(samples: Samples) -> dict[str, Callable[[float], float]]:
    def seconds(what: str, who: str) -> float:
        return samples.median("local tier", what, who)

    stall = seconds("stall", "shardkeep")
    until_durable = stall + seconds("stall, rest of the save", "shardkeep")
    version = Costs(stall, until_durable, seconds("restore on one host", "shardkeep"))
    local = Costs(*(seconds(what, LOCAL) for what in ("stall", "sealed", "restore on one host")))
    # No local save is made while a version is being written.
    gap = until_durable**2 / (2 * VERSION_SECONDS)
    return {
        "local saves, and a version every 10 minutes": lambda mtbf: local.best_share(mtbf, gap),
        "only versions, as often as is best": version.best_share,
        "only a version every 10 minutes": lambda mtbf: version.useful_share(VERSION_SECONDS, mtbf),
    }
