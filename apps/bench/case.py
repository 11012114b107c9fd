"""What every case works with: its folder, its contenders' turns, and its samples."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from contenders import Contenders, Figures
from samples import Samples

Shapes = list[list[int]]
OURS = ("shardkeep", "Python")


def files_in(path: Path) -> list[Path]:
    return [file for file in path.rglob("*") if file.is_file() and file.suffix != ".lock"]


def drop_from_cache(path: Path) -> None:
    for file in files_in(path):
        # A file server removes its own files some time after they were deleted.
        with contextlib.suppress(FileNotFoundError), file.open() as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def fill_cache(path: Path) -> None:
    subprocess.run(["cat", "--", *files_in(path)], stdout=subprocess.DEVNULL, check=True)


def clear(path: Path, who: str) -> None:
    """Removes a save, and lets the file system finish with that. A run of ours stays open."""
    for child in path.glob("versions/*") if who.startswith(OURS) else [path]:
        shutil.rmtree(child)
    os.sync()


@dataclass
class Case:
    name: str
    folder: Path
    rounds: int
    without: str
    contenders: Contenders
    samples: Samples

    def turns(self, names: list[str]) -> Iterator[str]:
        """Each round starts one further on, so that nobody always follows the same other."""
        names = [who for who in names if not re.search(self.without, who)]
        for number in range(self.rounds):
            yield from names[number % len(names) :] + names[: number % len(names)]

    def ask(
        self, who: str, task: str, shapes: Shapes, layout: str = "rows", ranks: int = 2
    ) -> Figures:
        path = self.folder / who
        path.mkdir(exist_ok=True)
        return self.contenders.ask(who, ranks, task=task, path=path, shapes=shapes, layout=layout)

    def note(self, what: str, who: str, figures: Figures) -> None:
        self.samples.add(self.name, what, who, figures)

    def restore_cold(self, who: str, shapes: Shapes, store: Path | None, ranks: int = 2) -> Figures:
        """Empties each host's cache first, and that of a server whose files lie in `store`."""
        os.sync()
        self.contenders.ask("DCP", task="forget cached", path=self.folder)
        if store:
            drop_from_cache(store)
        return self.ask(who, "restore", shapes, ranks=ranks)

    def warm_up(self, names: list[str], task: str, shapes: Shapes, layout: str = "rows") -> None:
        """For those that keep a plan or buffers from one save to the next."""
        for who in sorted(set(self.turns(names))):
            if who.startswith((*OURS, "DCP tuned", "memcpy")):
                self.note(f"first {task}", who, {"": self.ask(who, task, shapes, layout)[""]})
                clear(self.folder / who, who)


Cases = dict[str, Callable[[Case], None]]
