"""Writing a Zarr store that can be resumed, and that does not open until it is whole.

Chunks come first and metadata last. Every chunk gets a file, even one of NaN alone, so those that exist are the
record of what is done. A marker file says what they were computed from.
"""

import uuid
import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import dask.array as da
import xarray as xr
from dask.tokenize import tokenize
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from daskreg.engine.retrying import patiently
from daskreg.engine.writing import write_chunks
from daskreg.errors import StorageError
from daskreg.maths.tensor import Shape
from daskreg.storage.replacing import PARTIAL, is_half_moved, is_zarr, make_folder, put_in_place, remove
from daskreg.storage.zarr_arrays import METADATA
from daskreg.storage.zarr_chunks import ChunkFiles

_MARKER = ".unfinished"


def is_unfinished(filesystem: AbstractFileSystem, path: str) -> bool:
    return bool(filesystem.exists(f"{path}/{_MARKER}")) and not is_zarr(filesystem, path)


def write_zarr(data: xr.Dataset, filesystem: AbstractFileSystem, path: str, identity: str | None) -> None:
    """With an `identity`, a digest of what `data` is computed from, a failed write is kept and can be resumed."""
    # Moving a store within an object store means copying it, which only replacing another is worth.
    in_place = not isinstance(filesystem, LocalFileSystem) and (
        not filesystem.exists(path) or (is_unfinished(filesystem, path) and not is_half_moved(filesystem, path))
    )
    folder = path if in_place else path + PARTIAL
    try:
        _write(data, filesystem, folder, identity or uuid.uuid4().hex)
    except BaseException:
        if identity is None:
            with suppress(Exception):  # if the storage is out, the first error is the one to report
                remove(filesystem, folder)
        raise
    if not in_place:
        put_in_place(filesystem, path)
    filesystem.rm_file(f"{path}/{_MARKER}")


def _write(data: xr.Dataset, filesystem: AbstractFileSystem, folder: str, identity: str) -> None:
    lazy = {
        str(name): array.data.rechunk(array.data.chunksize)
        for name, array in data.data_vars.items()
        if isinstance(array.data, da.Array) and array.size and array.ndim and array.dtype.kind in "fiu"
    }
    targets = {name: ChunkFiles(filesystem, f"{folder}/{name}", array.chunksize) for name, array in lazy.items()}
    skeleton = _skeleton(data, lazy, targets)
    marker = tokenize(identity, [(name, array.chunks, array.dtype) for name, array in lazy.items()]).encode()
    if not filesystem.exists(f"{folder}/{_MARKER}") or filesystem.cat_file(f"{folder}/{_MARKER}") != marker:
        _start(filesystem, folder, marker)
    for target in targets.values():
        make_folder(filesystem, target.folder)

    def survey(name: str) -> tuple[set[Shape], list[str]]:
        return patiently(partial(targets[name].survey, lazy[name].numblocks), f"list {folder}")

    write_chunks(list(lazy.values()), list(targets.values()), [survey(name)[0] for name in lazy])
    for name, array in lazy.items():
        written, strays = survey(name)
        if absent := array.npartitions - len(written):
            raise StorageError(
                f"{absent:,} chunks that the workers wrote are not in {folder}. "
                "The output must be on storage that the workers share with this process."
            )
        for stray in strays:
            filesystem.rm_file(stray)
    files = {f"{folder}/{name}": buffer.to_bytes() for name, buffer in skeleton.items()}
    patiently(partial(_publish, filesystem, files, f"{folder}/{METADATA}"), f"write {folder}")


def _start(filesystem: AbstractFileSystem, folder: str, marker: bytes) -> None:
    """Clear out another run's chunks, with the folder marked as ours, and as no run's, throughout."""
    if filesystem.exists(folder):
        filesystem.pipe_file(f"{folder}/{_MARKER}", b"")
        if is_zarr(filesystem, folder):
            remove(filesystem, folder)
        else:
            for name in filesystem.ls(folder, detail=False):
                if not name.endswith(_MARKER):
                    remove(filesystem, name)
    make_folder(filesystem, folder)
    filesystem.pipe_file(f"{folder}/{_MARKER}", marker)


def _skeleton(data: xr.Dataset, lazy: dict[str, Any], targets: dict[str, ChunkFiles]) -> dict[str, Any]:
    """Every file of the store but the chunks of `lazy`, by name."""
    from zarr.errors import ZarrUserWarning
    from zarr.storage import MemoryStore

    eager = {name: variable.compute() for name, variable in data.variables.items() if name not in lazy}
    data = data.assign(eager | {name: data.variables[name].copy(data=values) for name, values in lazy.items()})
    encoding = {name: target.encoding() for name, target in targets.items()}
    files: dict[str, Any] = {}
    with warnings.catch_warnings(action="ignore", category=ZarrUserWarning):
        data.to_zarr(MemoryStore(files), encoding=encoding, compute=False, zarr_format=3)
    return files


def _publish(filesystem: AbstractFileSystem, files: dict[str, bytes], root: str) -> None:
    for parent in {filesystem._parent(name) for name in files}:
        make_folder(filesystem, parent)
    filesystem.pipe({name: content for name, content in files.items() if not name.endswith(METADATA)})
    filesystem.pipe({name: content for name, content in files.items() if name.endswith(METADATA) and name != root})
    filesystem.pipe_file(root, files[root])
