"""Checkpoint files: one value in one NumPy archive, whose checksums expose a file that was left half written."""

import io
import json
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from fsspec import AbstractFileSystem

from daskreg.engine.retrying import patiently, storage_errors
from daskreg.storage.codec import Decoder, Encoder
from daskreg.storage.replacing import Location, locate, make_folder

MOMENTS_FOLDER = "moments"
_SUFFIX = ".npz"


def write_archive(filesystem: AbstractFileSystem, path: str, value: object) -> None:
    encoder, buffer = Encoder(), io.BytesIO()
    description = json.dumps(encoder.encode(value, "value")).encode()
    np.savez(buffer, description=np.frombuffer(description, np.uint8), allow_pickle=False, **encoder.arrays)
    patiently(partial(filesystem.pipe_file, path, buffer.getvalue()), f"write the checkpoint {path}")


def read_archive(filesystem: AbstractFileSystem, path: str) -> Any:
    """None if the file is gone or damaged."""

    def content() -> bytes:
        try:
            return bytes(filesystem.cat_file(path))
        except FileNotFoundError:
            return b""

    try:
        with np.load(io.BytesIO(patiently(content, f"read the checkpoint {path}")), allow_pickle=False) as archive:
            return Decoder(archive.__getitem__).decode(json.loads(archive["description"].tobytes()))
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
        return None


class PassCheckpoints:
    """The finished parts of passes over the data, in a subfolder of a model's `checkpoint`.

    A file's name holds a digest of the data and the settings, so fits can share a folder and never mix.
    """

    def __init__(self, location: Location) -> None:
        self._filesystem, folder = locate(location)
        self._folder = f"{folder}/{MOMENTS_FOLDER}"

    def names(self) -> set[str]:
        with storage_errors(f"use the checkpoint {self._folder}"):
            make_folder(self._filesystem, self._folder)
            self._filesystem.invalidate_cache()
            return {path.rpartition("/")[2].removesuffix(_SUFFIX) for path in self._filesystem.find(self._folder)}

    def read(self, name: str) -> Any:
        return read_archive(self._filesystem, self._path(name))

    def write(self, name: str, value: object) -> None:
        write_archive(self._filesystem, self._path(name), value)

    def remove(self, names: Sequence[str]) -> None:
        for path in map(self._path, names):
            patiently(partial(self._remove, path), f"remove the checkpoint {path}")

    def _remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._filesystem.rm_file(path)

    def _path(self, name: str) -> str:
        return f"{self._folder}/{name}{_SUFFIX}"
