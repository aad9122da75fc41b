"""Saving and loading: one Zarr group, with a checksum for every file. docs/storage.md gives the layout."""

import json
from collections.abc import Callable
from functools import cache, partial
from os import fspath
from typing import Any

import google_crc32c
import numpy as np
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

import daskreg
from daskreg.engine.retrying import patiently, storage_errors
from daskreg.errors import StorageError
from daskreg.storage.codec import Decoder, Encoder, Json, array_names
from daskreg.storage.replacing import PREVIOUS, Location, is_half_moved, locate, make_folder, replacing
from daskreg.storage.zarr_arrays import METADATA, array_metadata, chunk_files, from_files, group_metadata

FORMAT_VERSION = 1


class Storable:
    """Gives `save` to a dataclass, or to an estimator whose fitted attributes end in an underscore."""

    def save(self, path: Location, *, moments: bool | None = None) -> None:
        """Store this at `path`, a folder or URL. A model already there is replaced once the new one is whole.

        `moments` says whether to keep what `refit` and `partial_fit` need. By default they are kept, unless they
        hold the training samples themselves, as in the dual form.
        """
        if not getattr(self, "__sklearn_is_fitted__", lambda: True)():
            raise StorageError(f"This {type(self).__name__} is not fitted, so there is nothing to save.")
        if moments is None:
            moments = getattr(getattr(getattr(self, "moments_", None), "basis", None), "rows", None) is None
        check_model_path(path, overwrite=True)
        filesystem, folder = locate(path)
        files = _to_files(self, _omitted(moments))
        patiently(partial(_write, filesystem, folder, files), f"save {folder}")


def load(path: Location, *, moments: bool = True, kernel: Callable[..., Any] | None = None) -> Any:
    """Open what `save` stored, after checking that it is whole.

    `moments=False` skips the moments, which only `refit` and `partial_fit` need. A model with a `kernel` of
    your own needs that function again.
    """
    filesystem, folder = locate(path)
    try:
        with storage_errors(f"load {folder}"):
            return _read(filesystem, folder, _omitted(moments), kernel)
    except _Damaged as damage:
        if filesystem.exists(f"{folder}{PREVIOUS}/{METADATA}"):  # a save was killed while it swapped the two
            return load(fspath(path).rstrip("/") + PREVIOUS, moments=moments, kernel=kernel)
        raise StorageError(f"Cannot load {folder}: {damage}.") from None


def check_model_path(path: Location, overwrite: bool) -> None:
    """Refuse a path that holds anything but a model, or a model unless it may be overwritten."""
    filesystem, folder = locate(path)
    with storage_errors(f"reach {folder}"):
        if not filesystem.exists(folder) or is_half_moved(filesystem, folder):
            return
        replaceable = is_model(filesystem, folder) or (filesystem.isdir(folder) and not filesystem.ls(folder))
    if not replaceable:
        raise StorageError(f"{folder} exists and is not a daskreg model, so it is left alone. Choose another path.")
    if not overwrite:
        raise StorageError(f"{folder} exists. Choose another path, or use --overwrite to replace it.")


class _Damaged(Exception):
    pass


def _write(filesystem: AbstractFileSystem, folder: str, files: dict[str, bytes | memoryview]) -> None:
    with replacing(filesystem, folder) as staged:
        for parent in {name.rpartition("/")[0] for name in files}:
            make_folder(filesystem, f"{staged}/{parent}")
        # S3 takes no memory views, and a local disk is spared the copy.
        as_given = isinstance(filesystem, LocalFileSystem)
        members = {f"{staged}/{name}": data for name, data in files.items() if name != METADATA}
        filesystem.pipe(members if as_given else {path: bytes(data) for path, data in members.items()})
        filesystem.pipe_file(f"{staged}/{METADATA}", files[METADATA])


def _omitted(moments: bool) -> frozenset[str]:
    return frozenset(() if moments else ("moments_",))


def is_model(filesystem: AbstractFileSystem, folder: str) -> bool:
    """Whether `folder` was written by `save`, even if it has been damaged since."""
    root = f"{folder}/{METADATA}"
    return bool(filesystem.isfile(root)) and b'"daskreg_format"' in filesystem.cat_file(root)


def _checksum(content: bytes | memoryview) -> str:
    return f"{len(content)}:{google_crc32c.value(np.frombuffer(content, np.uint8)):08x}"


def _description_checksum(attributes: dict[str, Json]) -> str:
    return _checksum(json.dumps([attributes["content"], attributes["files"]], sort_keys=True).encode())


def _to_files(value: object, omit: frozenset[str]) -> dict[str, bytes | memoryview]:
    encoder = Encoder(omit)
    content = encoder.encode(value)
    members: dict[str, Json] = {}
    files: dict[str, bytes | memoryview] = {}
    for name, array in encoder.arrays.items():
        if group := name.rpartition("/")[0]:
            members[group] = group_metadata()
        dims = encoder.dims.get(name) or [f"{name}.axis{axis}" for axis in range(array.ndim)]
        members[name] = array_metadata(array, dims)
        files |= {f"{name}/{key}": chunk for key, chunk in chunk_files(array, members[name]).items()}
    files |= {f"{name}/{METADATA}": json.dumps(metadata).encode() for name, metadata in members.items()}
    attributes = {
        "daskreg_format": FORMAT_VERSION,
        "daskreg_version": daskreg.__version__,
        "content": content,
        "files": {name: _checksum(data) for name, data in sorted(files.items())},
    }
    attributes["checksum"] = _description_checksum(attributes)
    return files | {METADATA: json.dumps(group_metadata(members) | {"attributes": attributes}).encode()}


def _read_description(filesystem: AbstractFileSystem, folder: str) -> dict[str, Json]:
    if not filesystem.exists(folder):
        raise _Damaged("there is no such folder")
    if not filesystem.isfile(f"{folder}/{METADATA}"):
        raise _Damaged(f"it has no {METADATA}, so it is not a daskreg model or is incomplete")
    try:
        attributes: dict[str, Json] = json.loads(filesystem.cat_file(f"{folder}/{METADATA}"))["attributes"]
        if "daskreg_format" not in attributes:
            raise _Damaged("it is a Zarr store, but not a daskreg model")
        if attributes["daskreg_format"] > FORMAT_VERSION:
            raise StorageError(
                f"Cannot load {folder}: it has format {attributes['daskreg_format']}, from the newer daskreg "
                f"{attributes.get('daskreg_version')}, and this version reads up to format {FORMAT_VERSION}. "
                "Upgrade daskreg."
            )
        if attributes["checksum"] == _description_checksum(attributes):
            return attributes
    except (ValueError, KeyError, TypeError):
        pass
    raise _Damaged(f"its {METADATA} is truncated or damaged")


def _read(filesystem: AbstractFileSystem, folder: str, omit: frozenset[str], kernel: Callable[..., Any] | None) -> Any:
    description = _read_description(filesystem, folder)
    arrays: dict[str, dict[str, bytes]] = {name: {} for name in array_names(description["content"], omit)}
    nodes = {*arrays, *(name.rpartition("/")[0] for name in arrays)}
    names = [name for name in description["files"] if name.rpartition("/")[0] in nodes]
    contents = filesystem.cat_ranges([f"{folder}/{name}" for name in names], None, None)  # at once, from a server
    for name in reversed(names):
        if isinstance(content := contents.pop(), FileNotFoundError):
            raise _Damaged(f"its file {name} is missing")
        if isinstance(content, Exception):
            raise content
        if _checksum(content) != description["files"][name]:
            raise _Damaged(f"its file {name} is truncated or damaged")
        node, _, key = name.rpartition("/")
        arrays.get(node, {})[key] = content
    return Decoder(cache(lambda name: from_files(arrays.pop(name))), kernel, omit).decode(description["content"])
