"""Draws the share of a job's time that is useful work, from the costs that a run has measured."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from local import LOCAL
from samples import Samples

VERSION_SECONDS = 600
RELAUNCH_SECONDS = 30
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 720, 400, 64, 690, 44, 344
LOWEST_SHARE = 0.6
MOST_FAILURES = 100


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


def picture(samples: Samples) -> str:
    def x_of(failures: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(failures, MOST_FAILURES), 1)

    def y_of(share: float) -> float:
        return round(TOP + (BOTTOM - TOP) * (1 - share) / (1 - LOWEST_SHARE), 1)

    def text(x: float, y: float, words: str, anchor: str = "middle") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'

    def line(points: list[tuple[float, float]], style: str) -> str:
        return f'<polyline points="{" ".join(f"{x},{y}" for x, y in points)}" fill="none" {style}/>'

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    parts += [text(LEFT, 24, "Share of a job's time that is useful work", "start")]
    parts += [text((LEFT + RIGHT) / 2, HEIGHT - 14, "failures a day")]
    for percent in range(round(100 * LOWEST_SHARE), 101, 10):
        y = y_of(percent / 100)
        parts += [
            line([(LEFT, y), (RIGHT, y)], 'stroke="#ddd"'),
            text(LEFT - 8, y + 5, f"{percent}%", "end"),
        ]
    parts += [text(x_of(count), BOTTOM + 20, str(count)) for count in (1, 2, 5, 10, 20, 50, 100)]
    styles = [
        'stroke="#0072b2"',
        'stroke="#009e73" stroke-dasharray="7 4"',
        'stroke="#d55e00" stroke-dasharray="2 4"',
    ]
    for number, (name, share) in enumerate(curves(samples).items()):
        style, y = f'{styles[number]} stroke-width="2.5"', BOTTOM - 58 + 20 * number
        rates = [MOST_FAILURES ** (k / 40) for k in range(41)]
        points = [(x_of(rate), y_of(share(86_400 / rate))) for rate in rates]
        parts += [line([point for point in points if point[1] <= BOTTOM], style)]
        parts += [
            line([(LEFT + 12, y), (LEFT + 48, y)], style),
            text(LEFT + 56, y + 5, name, "start"),
        ]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"'
    return "\n".join([f'{head} font-family="sans-serif" font-size="14">', *parts, "</svg>\n"])
