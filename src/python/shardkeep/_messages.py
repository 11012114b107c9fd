"""All text for people passes through here, since names in it may come from a checkpoint."""

import sys
import warnings


class Escaped(str):
    """Text whose names are escaped already, so its line breaks are its own."""

    __slots__ = ()


def printable(text: str) -> str:
    """Escapes what a terminal would not just show, as the core's `printable` does."""
    if isinstance(text, Escaped):
        return str(text)
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def printable_lines(text: str) -> Escaped:
    return Escaped("\n".join(map(printable, text.split("\n"))))


def warn(text: str) -> None:
    warnings.warn(printable(text), stacklevel=2)


def say(text: str) -> None:
    print(f"shardkeep: {printable(text)}", file=sys.stderr, flush=True)
