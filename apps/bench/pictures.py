"""The manual's pictures."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, ScalarFormatter
from network import GLUSTERFS, MOOSEFS
from samples import Samples
from useful_time import curves

COLOURS = ("#0072b2", "#d55e00", "#009e73")
GREY = "#b0b0b0"
ROWS = "rows, disk"
# Each is a title, a case, and what was timed there.
HEADLINES = (
    ("training stands still\nfor a background save", "background, tmpfs", "stall"),
    ("durable save to disk", ROWS, "save"),
    ("restore from disk", ROWS, "cold restore"),
    ("restore from the page cache", ROWS, "restore"),
    ("the same, 3 ranks to 2", "3 ranks to 2", "restore"),
)
PEERS = ("DCP", "TorchSnapshot", "safetensors", "ADIOS2")


def write(figure: Any, path: Path) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    # With these, the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "shardkeep"}):
        figure.savefig(path, metadata={"Date": None})


def add_bars(axes: Any, places: Any, seconds: list[float], **style: Any) -> None:
    axes.bar_label(axes.barh(places, seconds, **style), fmt="%.2f", padding=3)
    axes.margins(x=0.2)
    axes.yaxis.set_inverted(True)


def draw_headlines(one_host: Samples, two_hosts: Samples, path: Path) -> None:
    rows = [(title, one_host, case, what) for title, case, what in HEADLINES]
    for name, case in (("MooseFS", MOOSEFS), ("GlusterFS", GLUSTERFS)):
        rows.append((f"durable save to {name}", two_hosts, case, "save"))
        rows.append((f"cold restore from {name}", two_hosts, case, "cold restore"))
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    axes = figure.subplots()
    for number, who in enumerate(("shardkeep", "DCP")):
        seconds = [samples.median(case, what, who) for _, samples, case, what in rows]
        places = [row + 0.38 * (number - 0.5) for row in range(len(rows))]
        add_bars(axes, places, seconds, height=0.36, color=COLOURS[number], label=who)
    axes.set_yticks(range(len(rows)), [title for title, *_ in rows])
    axes.set(title="GPT-2 small with Adam, 1.49 GB, on 2 ranks", xlabel="seconds; less is better")
    axes.legend(frameon=False, loc="upper right")
    write(figure, path)


def draw_peers(samples: Samples, path: Path) -> None:
    panels = {
        "durable save": "save",
        "CPU time of that save": "save, CPU",
        "restore from disk": "cold restore",
        "restore from the page cache": "restore",
    }
    names = ["shardkeep", *PEERS, "bare"]
    colours = [COLOURS[0], COLOURS[1], *[GREY] * (len(names) - 2)]
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    for axes, (title, what) in zip(figure.subplots(2, 2).flat, panels.items(), strict=True):
        add_bars(axes, names, [samples.median(ROWS, what, who) for who in names], color=colours)
        axes.set(title=title, xlabel="seconds")
    write(figure, path)


def draw_useful_time(samples: Samples, path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    failures = [100 ** (step / 40) for step in range(41)]
    for (name, share), colour, style in zip(
        curves(samples).items(), COLOURS, ("-", "--", ":"), strict=True
    ):
        shares = [share(86_400 / count) for count in failures]
        axes.semilogx(failures, shares, style, color=colour, linewidth=2.5, label=name)
    axes.set(
        title="Share of a job's time that is useful work", xlabel="failures a day", ylim=(0.6, 1)
    )
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.grid(color="#e4e4e4")
    axes.legend(frameon=False, loc="lower left")
    write(figure, path)
