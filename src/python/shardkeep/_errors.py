import threading
from collections.abc import Callable

from ._messages import Escaped, printable


class Error(Exception):
    """Every failure of the library. A collective call raises the same one on all ranks."""

    def __str__(self) -> str:
        return " ".join(printable(one if isinstance(one, str) else str(one)) for one in self.args)


class AbsentError(Error):
    """The run, version or snapshot does not exist."""


class DamagedError(Error):
    """Stored bytes are missing or are not what was written."""


class MismatchError(Error):
    """The checkpoint is sound, and does not fit the state."""


class MisuseError(Error):
    """An argument is wrong, or the ranks disagree."""


class StorageError(Error):
    """The system refused or failed an operation. It may work later."""


class BusyError(Error):
    """Another writer has the run."""


class UnsupportedError(Error):
    """It needs a newer shardkeep, or a part that this build lacks."""


class DeniedError(Error):
    """S3 credentials are missing, or the server refuses them."""


class NoBucketError(Error):
    """The server has no such bucket."""


class UnreachableError(Error):
    """The server does not answer."""


# In the order of the core's ErrorKind.
KINDS = (
    AbsentError,
    DamagedError,
    MismatchError,
    MisuseError,
    StorageError,
    BusyError,
    UnsupportedError,
    DeniedError,
    NoBucketError,
    UnreachableError,
)


def from_core(kind: type[Error]) -> Callable[[str], Error]:
    return lambda text: kind(Escaped(text))


BY_KIND = tuple(map(from_core, KINDS))  # The core makes its errors with these.

INTERRUPTS = threading.local()


def interrupt_or(error: Error) -> BaseException:
    """On the rank that got a Ctrl-C or `sys.exit` inside a call, that is what the call raises."""
    interrupt: BaseException = vars(INTERRUPTS).pop("last", error)
    return interrupt


def describe(error: BaseException) -> tuple[int, str]:
    """The kind and the text under which the core passes an exception on to all ranks."""
    if not isinstance(error, Exception):
        INTERRUPTS.last = error
    kinds = [kind for kind, known in enumerate(KINDS) if isinstance(error, known)]
    text = str(error) if kinds else f"{type(error).__name__}: {error}"
    other = StorageError if isinstance(error, OSError | MemoryError) else MisuseError
    return (kinds or [KINDS.index(other)])[0], text.encode(errors="backslashreplace").decode()


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
