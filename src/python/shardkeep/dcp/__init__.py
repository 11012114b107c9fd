"""Storage for `torch.distributed.checkpoint`: give `dcp.save` a Writer, and `dcp.load` a Reader."""

from ._reader import Reader
from ._writer import Writer

__all__ = ["Reader", "Writer"]
