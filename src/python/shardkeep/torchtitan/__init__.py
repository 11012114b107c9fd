"""A `CheckpointManager` that takes the place of torchtitan's own in a job's config."""

from . import _release  # noqa: F401  # isort: skip
from ._export import export
from ._manager import CheckpointManager

__all__ = ["CheckpointManager", "export"]
