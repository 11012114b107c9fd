"""Makes an export appear whole or not at all, as src/formats/output.hpp does."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .._errors import MisuseError, StorageError


class Output:
    """A DCP folder, or else one file."""

    def __init__(self, target: str, force: bool, is_dcp: bool) -> None:
        self.target, self.force, self.is_dcp = target, force, is_dcp
        self.path = Path(target).resolve()
        self.require_free()

    def require_free(self) -> None:
        path = self.path
        if not path.exists() or (self.is_dcp and path.is_dir() and not any(path.iterdir())):
            return
        if not self.is_dcp and not path.is_file():
            raise MisuseError(f"{self.target}: it exists, and is not a file")
        if not self.force:
            raise StorageError(f"{self.target}: it exists already; --force replaces it")
        if self.is_dcp and not (
            (path / ".metadata").is_file()
            and all(one.name == ".metadata" or one.suffix == ".distcp" for one in path.iterdir())
        ):
            raise MisuseError(
                f"{self.target}: it holds more than a DCP checkpoint, and is not replaced"
            )

    @contextlib.contextmanager
    def staged(self) -> Iterator[Path]:
        """Gives a path in a folder of its own. What is made there then takes the target's place."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".shardkeep-", self.path.parent) as folder:
            yield (new := Path(folder, "new"))
            self.require_free()
            for old in (*self.path.glob("*"), self.path):
                if old.exists() and (twin := new / old.relative_to(self.path)).exists():
                    shutil.copymode(old, twin)
            if self.path.is_dir():
                self.path.rename(Path(folder, "old"))
            new.replace(self.path)
