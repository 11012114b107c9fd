"""Reads `torch.save` files as a tree of plain values, and of tensors that stay in the file."""

import json
import pathlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._errors import DamagedError, MisuseError, first_line
from .._messages import say
from .._torch.private import looks_like_module
from .._torch.tensors import Streamed, is_tensor, memory_of
from .._tree.flatten import is_value
from .._tree.kinds import is_stateful
from .._tree.records import fields_of, is_record
from .._tree.values import Above, encode, inside
from .streams import Streams
from .unpickle import Unimportable, unpickle

SINGLE, INDEX = "pytorch_model.bin", "pytorch_model.bin.index.json"


@dataclass
class Unstorable:
    """Stands for an entry of a file that no version can hold."""

    cause: str


class Settings(dict[str, object]):
    """The fields of an object, such as a script's arguments."""


class Simplifier:
    """Makes dicts of objects, and puts streams in the place of tensors."""

    def __init__(self, streams: Streams) -> None:
        self.streams = streams
        self.tied: dict[object, Streamed] = {}

    def file(self, contents: Any) -> Any:
        if is_stateful(contents):
            contents = contents.state_dict()
        if not isinstance(contents, Mapping):
            return self.entry("it", contents)
        return {key: self.entry(str(key), value) for key, value in contents.items()}

    def entry(self, key: str, value: object) -> object:
        try:
            return self.visit(key, value, ())
        except MisuseError as error:
            return Unstorable(str(error))

    def visit(self, key: str, value: Any, above: Above) -> object:
        if isinstance(value, np.ndarray) and value.dtype.kind == "U":
            return value.tolist()
        if is_tensor(value):
            return self.tensor(value)
        if isinstance(value, pathlib.PurePath):
            return str(value)
        above = inside(above, value, key)
        if is_stateful(value) and not isinstance(value, type):
            value = value.state_dict()
        elif isinstance(value, Unimportable) and looks_like_module(value):
            raise MisuseError(
                f"{key}: it is a whole module, whose class {type(value).__module__}."
                f"{type(value).__name__} cannot be imported; set PYTHONPATH, or save its state_dict"
            )
        elif is_record(value) or isinstance(value, Unimportable):
            return Settings(
                {n: self.setting(f"{key}/{n}", item, above) for n, item in fields_of(value).items()}
            )
        if isinstance(value, Mapping):
            items = {name: self.visit(f"{key}/{name}", item, above) for name, item in value.items()}
            return value if all(items[name] is value[name] for name in items) else items
        if isinstance(value, list | tuple):
            parts = [self.visit(f"{key}/{i}", item, above) for i, item in enumerate(value)]
            return parts if isinstance(value, list) else tuple(parts)
        if is_value(value):
            encode(value, key)
        return value

    def setting(self, key: str, value: object, above: Above) -> object:
        """Settings are only read by people, so one that is a function or a class keeps its name."""
        try:
            return self.visit(key, value, above)
        except MisuseError:
            return getattr(value, "__qualname__", type(value).__qualname__)

    def tensor(self, value: torch.Tensor) -> torch.Tensor | Streamed:
        # Scalars stay, since an optimizer's step and rate are read. The rest is refused later.
        if (
            type(value) not in (torch.Tensor, torch.nn.Parameter)
            or value.layout != torch.strided
            or value.is_quantized
            or not value.shape
        ):
            return value
        key = memory_of(value), value.is_conj(), value.is_neg()
        if key not in self.tied:
            self.tied[key] = self.streams.add(value, lambda: value)
        return self.tied[key]


def read_shards(index: Path, simplifier: Simplifier, trust: bool) -> dict[str, object]:
    try:
        places = {n: Path(file) for n, file in json.loads(index.read_bytes())["weight_map"].items()}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DamagedError(f"{index}: it is no index of shards ({first_line(error)})") from error
    shards = {}
    for file in sorted(set(places.values())):
        if len(file.parts) != 1 or not (index.parent / file).is_file():
            raise DamagedError(f"{index}: the shard {str(file)!r} is missing beside it")
        shards[file] = simplifier.file(unpickle(index.parent / file, trust))
    for name, file in places.items():
        if not isinstance(shards[file], Mapping) or name not in shards[file]:
            raise DamagedError(f"{index}: {name!r} is not in its shard {str(file)!r}")
    unlisted = {name: item for shard in shards.values() for name, item in shard.items()}
    return unlisted | {name: shards[file][name] for name, file in places.items()}


def weights_file(source: Path) -> Path:
    """Of a folder, the one that transformers would take."""
    if source.is_dir():
        return source / (SINGLE if (source / SINGLE).exists() else INDEX)
    if (
        re.search(r"-\d{5}-of-(?!00001)\d{5}\.bin$", source.name)
        and (source.parent / INDEX).exists()
    ):
        say(f"{source} is only one shard; import its folder for the whole model")
    return source


def read_torch(source: str, streams: Streams, trust: bool) -> object:
    path, simplifier = weights_file(Path(source)), Simplifier(streams)
    if path.name.endswith(".index.json"):
        return read_shards(path, simplifier, trust)
    return simplifier.file(unpickle(path, trust))
