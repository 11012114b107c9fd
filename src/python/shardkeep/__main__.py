"""The `shardkeep` command of an installed package."""

import os
import shutil
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).with_name("shardkeep")
    if not program.exists():  # In a checkout it lies with the other programs.
        program = Path(shutil.which("shardkeep") or program)
    os.environ.setdefault("SHARDKEEP_PYTHON", sys.executable)
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
