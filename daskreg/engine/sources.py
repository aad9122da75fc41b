"""The stored arrays behind a Dask array: where they are, and whether they have changed."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import dask.array as da
from dask.base import compute
from dask.delayed import delayed
from dask.tokenize import tokenize
from dask.typing import Key

from daskreg.engine.retrying import patiently, storage_errors
from daskreg.engine.segments import AnyArray

_CHANGE_MARKS = ("size", "ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "created")


def is_source(key: Key) -> bool:
    """Whether `key` holds what `dask.array.from_array` reads from."""
    return isinstance(key, str) and key.startswith("original-")


def describe_source(source: object) -> str:
    if (array := _zarr_array(source)) is not None:
        return f"{getattr(array.store, 'path', None) or array.store}/{array.path}".removeprefix("file://").rstrip("/")
    *_, inner = _unwrapped(source)
    if hasattr(inner, "datastore"):
        return f"{inner.variable_name!r} in {getattr(inner.datastore, '_filename', 'its file')}"
    return f"a {type(inner).__name__}"


def fingerprint(*arrays: AnyArray) -> str:
    """A digest that changes with the values of `arrays`, without reading them all.

    A Dask array's name covers how it is computed, but not a store that was rewritten. So this adds the size and
    date of each file of a Zarr source or, where there are sources of other kinds, the first and last chunk.
    """
    listings: dict[str, str | None] = {}
    ends = []
    for array in arrays:
        if isinstance(array, da.Array):
            roots = sorted(name for name, needs in array.dask.dependencies.items() if not needs)
            for name in roots:
                if name not in listings:
                    listings[name] = _listing(array.dask.layers[name][name]) if is_source(name) else None
            if not all(map(listings.get, roots)):
                ends += [delayed(tokenize)(array.blocks[(end,) * array.ndim]) for end in (0, -1)]
    with storage_errors("read the data"):
        return tokenize(arrays, listings, compute(*ends))


def _unwrapped(source: Any) -> Iterator[Any]:
    """`source`, and in turn what each of xarray's wrappers, and our reader, stands for."""
    while source is not None:
        yield source
        inner = (getattr(source, name, None) for name in ("source", "array", "_array"))
        source = next((entry for entry in inner if hasattr(entry, "__getitem__")), None)


def _zarr_array(source: object) -> Any:
    import zarr

    return next((inner for inner in _unwrapped(source) if isinstance(inner, zarr.Array)), None)


def _listing(source: object) -> str | None:
    if (array := _zarr_array(source)) is None:
        return None
    files = patiently(partial(_stored_files, array), f"list the chunks of {describe_source(source)}")
    return tokenize(repr(sorted(files.items()))) if files else None


def _stored_files(array: Any) -> dict[str, tuple[Any, ...]]:
    """The size, then any other marks of change, of each file of a Zarr array. Empty if its store has no files."""
    from zarr.core.sync import sync
    from zarr.storage import FsspecStore, LocalStore

    if isinstance(array.store, LocalStore):
        return dict(_local_files(str(array.store.root / array.path), ""))
    if not isinstance(array.store, FsspecStore):
        return {}
    folder = f"{array.store.path}/{array.path}".rstrip("/")
    array.store.fs.invalidate_cache()
    found = sync(array.store.fs._find(folder, detail=True))
    return {
        path.removeprefix(f"{folder}/"): tuple(info.get(mark) for mark in _CHANGE_MARKS) for path, info in found.items()
    }


def _local_files(folder: str, prefix: str) -> Iterator[tuple[str, tuple[int, int]]]:
    """Several times as fast as fsspec's `find`, which matters at 100,000 chunks."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _local_files(entry.path, f"{prefix}{entry.name}/")
            else:
                status = entry.stat()
                yield prefix + entry.name, (status.st_size, status.st_mtime_ns)
