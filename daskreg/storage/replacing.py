"""Replacing a file or folder so that, at every moment, a whole old one or a whole new one exists."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike, fspath
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.local import LocalFileSystem

from daskreg.engine.retrying import storage_errors
from daskreg.errors import InputError, MissingExtraError, import_extra

Location = str | PathLike[str]

PREVIOUS, PARTIAL = ".previous", ".partial"
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray", ".zmetadata")


def locate(location: Location) -> tuple[AbstractFileSystem, str]:
    url = fspath(location)
    if url.startswith("s3://"):
        import_extra("s3fs", "s3")
    try:
        filesystem, path = url_to_fs(url)
    except ImportError as error:
        raise MissingExtraError(f"Cannot use {url}: {error}") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot use {url}: {error}") from None
    filesystem.invalidate_cache()
    return filesystem, path.rstrip("/")


def make_folder(filesystem: AbstractFileSystem, path: str) -> None:
    """Object stores need none, and would make a bucket out of a mistyped name."""
    if not filesystem.async_impl:
        filesystem.makedirs(path, exist_ok=True)


def check_writable(location: Location) -> None:
    """Find out now, not after a night's work, that nothing can be written beside `location`."""
    filesystem, path = locate(location)
    probe = f"{path}.{uuid.uuid4().hex}"
    with storage_errors(f"write to {path}"):
        make_folder(filesystem, filesystem._parent(path))
        filesystem.pipe_file(probe, b"probe")
        filesystem.rm_file(probe)


def zarr_store(filesystem: AbstractFileSystem, path: str, read_only: bool = False) -> Any:
    """A store that carries the file system's settings with it, to workers that have none of their own."""
    from zarr.storage import FsspecStore, LocalStore

    if isinstance(filesystem, LocalFileSystem):
        return LocalStore(path, read_only=read_only)
    # Given the file system itself, Zarr would open a second session, never close it, and warn of that at exit.
    return FsspecStore(AsyncFileSystemWrapper(filesystem, asynchronous=True), read_only, path)


def is_zarr(filesystem: AbstractFileSystem, path: str) -> bool:
    return any(filesystem.exists(f"{path}/{name}") for name in _ZARR_METADATA)


def is_half_moved(filesystem: AbstractFileSystem, path: str) -> bool:
    """Whether `path` is what a process left that was killed while it moved a store there, file by file."""
    return (
        filesystem.isdir(path)
        and not is_zarr(filesystem, path)
        and any(is_zarr(filesystem, path + suffix) for suffix in (PARTIAL, PREVIOUS))
    )


def remove(filesystem: AbstractFileSystem, path: str) -> None:
    """A store loses its metadata first, so that what a killed process leaves of it does not open."""
    filesystem.invalidate_cache()
    if filesystem.isdir(path):
        for name in _ZARR_METADATA:
            with suppress(FileNotFoundError):
                filesystem.rm_file(f"{path}/{name}")
    if filesystem.exists(path):
        filesystem.rm(path, recursive=True)


def put_in_place(filesystem: AbstractFileSystem, path: str) -> None:
    """Move `path` + ".partial" to `path`. What was there waits at `path` + ".previous" during the move."""
    previous = path + PREVIOUS
    if is_half_moved(filesystem, path):
        remove(filesystem, path)
    elif filesystem.exists(path):
        remove(filesystem, previous)
        _move(filesystem, path, previous)
    try:
        _move(filesystem, path + PARTIAL, path)
    except BaseException:
        if filesystem.exists(previous):
            remove(filesystem, path)
            _move(filesystem, previous, path)
        raise
    remove(filesystem, previous)


@contextmanager
def replacing(filesystem: AbstractFileSystem, path: str) -> Iterator[str]:
    """Yields a path beside `path` to write to, and moves it into place if the writing succeeds."""
    make_folder(filesystem, filesystem._parent(path))
    remove(filesystem, path + PARTIAL)
    try:
        yield path + PARTIAL
        put_in_place(filesystem, path)
    except BaseException:
        with suppress(Exception):  # if the storage is out, the first error is the one to report
            remove(filesystem, path + PARTIAL)
        raise


def _move(filesystem: AbstractFileSystem, source: str, target: str) -> None:
    filesystem.invalidate_cache()
    if isinstance(filesystem, LocalFileSystem) or not filesystem.isdir(source):
        filesystem.mv(source, target, recursive=True)
        return
    # An object store cannot rename, and a store with its metadata but not its chunks would open, full of NaN.
    copies = {name: target + name.removeprefix(source) for name in _metadata_last(filesystem.find(source))}
    for parent in {filesystem._parent(name) for name in copies.values()}:
        make_folder(filesystem, parent)
    if chunks := [name for name in copies if not name.endswith(_ZARR_METADATA)]:
        filesystem.copy(chunks, [copies.pop(name) for name in chunks])
    for name, copy in copies.items():
        filesystem.cp_file(name, copy)
    remove(filesystem, source)


def _metadata_last(names: list[str]) -> list[str]:
    """Chunks, then the arrays' metadata, then the group's."""
    return sorted(names, key=lambda name: (name.endswith(_ZARR_METADATA), -name.count("/")))
