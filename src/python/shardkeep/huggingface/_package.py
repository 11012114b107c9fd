"""Imports transformers, if it is a release that the mixin was tried with."""

import transformers

from .. import UnsupportedError

__all__ = ["transformers"]

TESTED_SERIES = "5.9"  # The mixin replaces private methods of Trainer. pyproject.toml pins it.

if not transformers.__version__.startswith(f"{TESTED_SERIES}."):
    raise UnsupportedError(
        f"transformers {transformers.__version__} has not been tested with this shardkeep, and a "
        f"Trainer might not resume: install transformers {TESTED_SERIES}"
    )
