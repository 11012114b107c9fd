"""Hugging Face's `Trainer`, and the trainers built on it, save to a run and resume from it."""

from ._package import transformers as _transformers  # isort: skip
from ._mixin import Checkpointing

__all__ = ["Checkpointing", "Trainer"]


class Trainer(Checkpointing, _transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer` with `Checkpointing`."""
