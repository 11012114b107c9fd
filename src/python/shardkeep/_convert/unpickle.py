"""Opens a `torch.save` file. Without `--trust`, no code of the file's choice runs."""

import argparse
import pathlib
import pickle
import re
import types
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from .._errors import DamagedError, UnsupportedError, first_line


class Unimportable:
    """Stands for an object whose class cannot be imported."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        vars(self).update(state if isinstance(state, dict) else {"state": state})


class StandInUnpickler(pickle.Unpickler):
    """A script's own classes are not at hand, and their objects still have data."""

    def find_class(self, module: str, name: str) -> object:
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            return type(name, (Unimportable,), {"__module__": module})


STAND_IN_PICKLE = types.SimpleNamespace(
    __name__="pickle", Unpickler=StandInUnpickler, load=pickle.load
)


def harmless_globals() -> list[object]:
    """What scripts keep beside their tensors, and which runs no code of the file's choice."""
    makers: Any = (np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0])
    return [
        argparse.Namespace,
        types.SimpleNamespace,
        np.ndarray,
        np.dtype,
        *(type(np.dtype(code)) for code in "?bhilqBHILQefdFDU"),
        *(
            (make, f"numpy.{core}.multiarray.{make.__name__}")
            for make in makers
            for core in ("core", "_core")
        ),
        *((pathlib.PosixPath, f"{module}.PosixPath") for module in ("pathlib", "pathlib._local")),
    ]


def load_weights_only(
    source: Path | BinaryIO, more_globals: Sequence[object] = (), **options: object
) -> object:
    # PyTorch has one list for the process, and would drop the program's own entries afterwards.
    added = {*harmless_globals(), *more_globals} - set(torch.serialization.get_safe_globals())
    with torch.serialization.safe_globals(list(added)):
        return torch.load(source, weights_only=True, **options)


def refused_name(error: Exception) -> str:
    if f"Unsupported operand {pickle.LONG4[0]}" in str(error):
        return "an int of 2040 bits or more"
    found = re.search(r"(?:GLOBAL |but got <class ')([^\s']+)", str(error))
    return found[1] if found else "something"


def check_archive(path: Path) -> None:
    """PyTorch writes checksums, unless it is told not to, and never reads them."""
    with zipfile.ZipFile(path) as archive:
        for record in archive.infolist():
            if record.CRC:
                with archive.open(record) as file:
                    while file.read(1 << 22):
                        pass


def unpickle(path: Path, trust: bool) -> object:
    with path.open("rb") as file:
        start = file.read(13)
    is_zip = start.startswith(b"PK")
    if start == b"version https":
        raise DamagedError(f"{path}: it is a Git LFS pointer, so fetch the real file")
    if is_zip and not zipfile.is_zipfile(path):
        raise DamagedError(f"{path}: it is cut short: the end of its zip archive is missing")
    options: dict[str, Any] = {"map_location": "cpu", "mmap": is_zip}
    try:
        if is_zip:
            check_archive(path)
        if trust:
            return torch.load(path, weights_only=False, pickle_module=STAND_IN_PICKLE, **options)
        return load_weights_only(path, **options)
    except Exception as error:
        if trust or not isinstance(error, pickle.UnpicklingError):
            raise DamagedError(
                f"{path}: it is no whole torch.save file ({first_line(error)})"
            ) from error
        raise UnsupportedError(
            f"{path}: it holds {refused_name(error)}, and unpickling that can run "
            "any code; pass --trust if you know who made it"
        ) from error
