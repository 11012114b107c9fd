"""Tells the core when the program begins to use HDF5 or MPI-IO itself.

The core sees what is linked to either. It cannot see which calls of mpi4py a program makes, nor an
import that comes while a save is inside MPI-IO.
"""

import ctypes
import functools
import gc
import sys
from types import MethodType, ModuleType
from typing import Any

from .. import _core


class ImportWatcher:
    """It finds no module. h5py and its like import more once their C code is loaded."""

    def find_spec(self, *_: object) -> None:
        _core.make_way(mpi_io=False)


def may_have_open_files(mpi: ModuleType) -> bool:
    """Only Open MPI numbers its files as they are opened, so only there can we look."""
    if not _core.IS_OPEN_MPI:
        return True
    return any(mpi.File.f2py(number).handle for number in range(1, 64))


def has_alias_of_open(file_class: Any) -> bool:
    """As after `Open = MPI.File.Open`, whose calls `watch_opens` cannot see."""
    function = file_class.Open.__func__
    return any(isinstance(one, MethodType) for one in gc.get_referrers(function))


def watch_opens(file_class: Any) -> None:
    plain_open = file_class.__dict__["Open"]

    @functools.wraps(file_class.Open)
    def open_after_save(cls: type, *arguments: Any, **keywords: Any) -> Any:
        _core.make_way(mpi_io=True)
        return plain_open.__get__(None, cls)(*arguments, **keywords)

    # The class takes no new attributes, and a subclass would miss `from mpi4py.MPI import File`.
    gc.get_referents(file_class.__dict__)[0]["Open"] = classmethod(open_after_save)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(file_class))


WATCHER = ImportWatcher()


def watch_own_io(mpi: ModuleType, imported_before: bool) -> None:
    """`mpi` is `mpi4py.MPI`, which the program may have used if it was `imported_before`."""
    if WATCHER in sys.meta_path or not mpi.Is_initialized() or mpi.Is_finalized():
        return
    is_user = imported_before and (may_have_open_files(mpi) or has_alias_of_open(mpi.File))
    watch_opens(mpi.File)
    sys.meta_path.insert(0, WATCHER)
    _core.make_way(mpi_io=is_user)
