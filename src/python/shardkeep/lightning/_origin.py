"""Tells whether the run may stand in for the file that `fit` was given as `ckpt_path`."""

import hashlib
import os
import uuid
from typing import TYPE_CHECKING, Any

from .. import MisuseError
from .._messages import warn
from ._package import lightning, submodule

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

SIGNATURE = "shardkeep_run"
SAMPLE_BYTES = 1 << 20


def digest_of(path: str) -> str:
    """Of a file or folder. The end of a file of `torch.save` has a checksum of each tensor."""
    files = submodule("trainer.connectors.checkpoint_connector").get_filesystem(path)
    digest = hashlib.sha256()
    for name in sorted(files.find(path)) if files.isdir(path) else [path]:
        with files.open(name, "rb") as file:
            digest.update(file.read(SAMPLE_BYTES))
            file.seek(max(0, file.seek(0, os.SEEK_END) - SAMPLE_BYTES))
            digest.update(file.read())
    return digest.hexdigest()


def is_of_finder(path: object) -> bool:
    """A finder undoes its trials with a file, which then takes the place of `ckpt_path`."""
    return os.path.basename(str(path)).startswith((".lr_find_", ".scale_batch_size_"))


def latest_files(trainer: "Trainer") -> set[str]:
    """Those that "last" and "hpc" may stand for."""
    found = {trainer._checkpoint_connector._hpc_resume_path}
    for callback in trainer.checkpoint_callbacks:
        if isinstance(callback, lightning.callbacks.ModelCheckpoint):
            found |= callback._find_last_checkpoints(trainer)
        elif isinstance(callback, lightning.callbacks.OnExceptionCheckpoint):
            found.add(callback.ckpt_path)
    return {os.path.abspath(path) for path in found if path}


class Origin:
    """The run's id, and the file that it started from. Only rank 0's counts."""

    def __init__(self) -> None:
        self.contents = {"id": uuid.uuid4().hex, "path": "", "digest": ""}
        self.given_path, self.given_signature = "", ""

    def sign(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[SIGNATURE] = self.contents["id"]

    def note_file(self, trainer: "Trainer", checkpoint: dict[str, Any]) -> None:
        if trainer.ckpt_path and not is_of_finder(trainer.ckpt_path):
            self.given_path = str(trainer.ckpt_path)
            self.given_signature = checkpoint.get(SIGNATURE, "")

    def settle(self, trainer: "Trainer", saved: dict[str, Any]) -> None:
        """Collective. `saved` is the run's `trainer` component, which is not loaded yet."""
        if not self.given_path:  # Lightning calls no hook for a file without `callbacks`.
            self.note_file(trainer, {})
        problem = ""
        if self.given_path:
            problem = trainer.strategy.broadcast(
                self.problem_with_file(trainer, saved) if trainer.is_global_zero else ""
            )
        if problem:
            raise MisuseError(f"`ckpt_path` is {self.given_path}, {problem}")
        self.contents = saved.get("origin", self.contents)

    def problem_with_file(self, trainer: "Trainer", saved: dict[str, Any]) -> str:
        path, digest = os.path.abspath(self.given_path), digest_of(self.given_path)
        self.contents |= {"path": path, "digest": digest}
        if not saved:
            is_lost = is_of_finder(trainer.ckpt_path)
            return "of which a Finder drops the loops and optimizers" if is_lost else ""
        is_latest = path in latest_files(trainer)
        is_older = trainer.global_step < saved["checkpoint"].get("global_step", 0)
        if origin := saved.get("origin"):
            is_own = self.given_signature == origin["id"]
            asks_to_go_back = is_older and not is_latest and path != origin["path"]
            if digest == origin["digest"] or (is_own and not asks_to_go_back):
                return ""
        elif is_older or is_latest:
            warn(f"the run does not say what it started from, and is resumed in place of {path}")
            return ""
        return (
            "but the run has saves, and did not start from that file: to go on from the file, give "
            "Checkpoint a new folder, and to resume the run, pass no such file"
        )
