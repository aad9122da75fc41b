"""Opening users' data lazily: a Zarr store, NetCDF files or a table, cut to some variables and labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from glob import has_magic
from itertools import chain
from math import prod
from typing import Any

import xarray as xr
from dask.tokenize import tokenize
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from daskreg.engine.retrying import storage_errors
from daskreg.engine.segments import LARGEST_SLAB
from daskreg.errors import InputError, StorageError, import_extra
from daskreg.labels.arrays import Labeled
from daskreg.labels.layout import usable_variables
from daskreg.labels.pairing import is_time
from daskreg.labels.selection import select_labels, select_variables, selected_dim
from daskreg.labels.table_files import TABLE_SUFFIXES
from daskreg.labels.tables import read_table
from daskreg.storage.replacing import Location, is_zarr, locate, zarr_store
from daskreg.storage.store import is_model

_CHUNK_BYTES = 32 << 20
_Files = Sequence[tuple[object, xr.Dataset]]
"""What identifies each file as it is now, and its contents."""


def open_data(
    paths: Location | Sequence[str],
    variables: Sequence[str] = (),
    select: Sequence[str] = (),
    sample_dims: Sequence[str] = (),
    table: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Open one or several paths, URLs or globs as one Dataset, in chunks of whole samples where that is cheap.

    `select` holds texts such as "time=1979:2010". `table` holds arguments for `read_table`.
    """
    files = _open_files(paths, _only(variables, table))
    data = _join(files, variables, sample_dims, _widest_sample(files, variables, sample_dims))
    return select_labels(select_variables(data, variables), select)


def holds_data(location: str) -> bool:
    """Whether `location` is for `open_data`, and not a saved model, whole or damaged."""
    filesystem, path = locate(location)
    with storage_errors(f"read {path}"):
        if not filesystem.isdir(path):
            return has_magic(path) or bool(filesystem.exists(path))
        return is_zarr(filesystem, path) and not is_model(filesystem, path)


def _only(variables: Sequence[str], table: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """`read_table`'s arguments, such that a flaw in a column that is not wanted does no harm."""
    return table if table and "columns" in table else {"variables": variables, **(table or {})}


def _open_files(paths: Location | Sequence[str], table: Mapping[str, Any]) -> _Files:
    files = []
    for pattern in [paths] if isinstance(paths, str) or not isinstance(paths, Sequence) else paths:
        filesystem, path = locate(pattern)
        with storage_errors(f"read {path}"):
            found = [path] if filesystem.exists(path) else sorted(filesystem.glob(path)) if has_magic(path) else []
            if not found:
                raise StorageError(f"No file matches {path}." if has_magic(path) else f"{path} does not exist.")
            files += [((match, filesystem.ukey(match)), _open(filesystem, match, table)) for match in found]
    return files


def _open(filesystem: AbstractFileSystem, path: str, table: Mapping[str, Any]) -> xr.Dataset:
    local = isinstance(filesystem, LocalFileSystem)
    location = path if local else filesystem.unstrip_protocol(path)
    if path.lower().endswith(TABLE_SUFFIXES):
        return read_table(location, **table)
    is_store = filesystem.isdir(path)
    try:
        if is_store:
            return _open_zarr(zarr_store(filesystem, path, read_only=True))
        if local:
            return xr.open_dataset(path, engine="netcdf4", decode_timedelta=False, cache=False)
        import_extra("h5netcdf", "s3")
        return xr.open_dataset(filesystem.open(path), engine="h5netcdf", decode_timedelta=False, cache=False)
    except (OSError, ValueError, KeyError) as error:
        kind = "a Zarr store that xarray can open" if is_store else "a NetCDF file"
        raise StorageError(f"Cannot read {path} as {kind}: {error}") from None


def _open_zarr(store: Any) -> xr.Dataset:
    # Consolidated metadata can be stale.
    raw = xr.open_dataset(store, engine="zarr", consolidated=False, decode_cf=False, cache=False)
    if "daskreg_format" in raw.attrs:
        raise InputError("it is a saved model, not data.")
    for variable in raw.variables.values():
        # Zarr's format 2 writes a fill value of 0 unless told otherwise, and xarray would take every zero for a gap.
        if (
            variable.dtype.kind in "fiu"
            and variable.attrs.get("_FillValue") == 0
            and "add_offset" not in variable.attrs
        ):
            del variable.attrs["_FillValue"]
    data = xr.decode_cf(raw, decode_timedelta=False)
    # A store lists its arrays in a different order each time.
    return data.drop_vars(list(data.data_vars)).assign({name: data[name] for name in sorted(data.data_vars, key=str)})


def _join(files: _Files, variables: Sequence[str], sample_dims: Sequence[str], widest: int) -> xr.Dataset:
    parts = [_in_chunks(data, origin, variables, sample_dims, widest) for origin, data in files]
    return parts[0] if len(parts) == 1 else _combine(parts)


def _stored_arrays(
    data: xr.Dataset, variables: Sequence[str], sample_dims: Sequence[str]
) -> Iterator[tuple[xr.DataArray, list[str], int]]:
    """Each of the `variables` that is not in memory, the dimensions that count its samples, and a sample's bytes."""
    for name, array in data.data_vars.items():
        if array.ndim and array.size and not array.variable._in_memory and (name in variables or not variables):
            dims = list(map(str, array.dims))
            counted = [d for d in dims if d in sample_dims] or [d for d in dims if is_time(data, d)] or dims[:1]
            yield array, counted, array.nbytes // prod(array.sizes[dim] for dim in counted)


def _widest_sample(files: _Files, variables: Sequence[str], sample_dims: Sequence[str]) -> int:
    return max((size for _, data in files for *_, size in _stored_arrays(data, variables, sample_dims)), default=1)


def _in_chunks(
    data: xr.Dataset, origin: object, variables: Sequence[str], sample_dims: Sequence[str], widest: int
) -> xr.Dataset:
    """Join small stored chunks, and split a contiguous file, into Dask chunks of whole samples.

    All are sized for samples of `widest` bytes, so that they line up and no worker needs another's chunks.
    """
    chunked = {}
    for array, counted, size in _stored_arrays(data, variables, sample_dims):
        name, dims = array.name, list(map(str, array.dims))
        along = max(counted, key=array.sizes.__getitem__)
        stored = array.encoding.get("preferred_chunks", {})
        chunks = {dim: stored.get(dim, 1) if dim in counted else array.sizes[dim] for dim in dims}
        samples = prod(chunks[dim] for dim in counted)
        chunks[along] *= max(1, _CHUNK_BYTES // (samples * widest))
        # Stored as long series of a few cells: whole samples would mean reading each chunk many times.
        chunks = stored if stored and samples * size > LARGEST_SLAB else chunks
        # Named after the file, as Dask's own name differs from run to run and a checkpoint would not know it again.
        chunked[name] = array.variable.chunk(chunks, name=f"read-{tokenize(origin, name, chunks)}")
    return data.assign(chunked)


def _combine(parts: list[xr.Dataset]) -> xr.Dataset:
    units: dict[object, object] = {}
    for part in parts:
        for name, array in part.data_vars.items():
            if units.setdefault(name, own := array.attrs.get("units")) != own:
                raise InputError(f"The files give {name!r} in different units: {units[name]!r} and {own!r}.")
    try:
        combined = xr.combine_by_coords(
            parts, data_vars="minimal", coords="minimal", compat="equals", join="exact", combine_attrs="override"
        )
    except ValueError as error:
        raise InputError(f"The {len(parts)} files do not tile one data set: {error}") from error
    assert isinstance(combined, xr.Dataset)
    for dim, index in combined.indexes.items():
        if not index.is_unique and all(part.indexes[dim].is_unique for part in parts):
            raise InputError(f"The files overlap: two of them have {dim}={index[index.duplicated()][0]}.")
    return combined


@dataclass(frozen=True)
class Source:
    """Where X or Y is, and which part of it to take. No `variables` means all."""

    paths: tuple[str, ...]
    variables: Sequence[str] = ()
    select: Sequence[str] = ()


def open_pair(
    x: Source,
    y: Source,
    select: Sequence[str] = (),
    sample_dims: Sequence[str] = (),
    coords: Sequence[str] = (),
    table: Mapping[str, Any] | None = None,
) -> tuple[Labeled, Labeled]:
    """Open X and Y, with `select` applied to whichever has its dimension.

    Variables named in `coords`, such as cell areas, become coordinates. Where one file holds both, X is by default
    every variable but Y's.
    """
    shared = x.paths == y.paths
    if shared and not y.variables and (x.variables or x.select == y.select):
        raise InputError("X and Y come from the same data, so name the variables of Y with y_var.")
    files = {}
    for paths in dict.fromkeys([x.paths, y.paths]):
        wanted = [source.variables for source in (x, y) if source.paths == paths]
        files[paths] = _open_files(paths, _only([*chain(*wanted)] if all(wanted) and not coords else (), table))
    widest = max(_widest_sample(files[source.paths], source.variables, sample_dims) for source in (x, y))
    opened = {paths: _join(found, (), sample_dims, widest) for paths, found in files.items()}
    sides = []
    for source in (x, y):
        data = opened[source.paths]
        data = select_variables(data.set_coords([name for name in coords if name in data]), source.variables)
        if shared and not source.variables and not (data := data.drop_vars(y.variables, errors="ignore")):
            raise InputError("The data has no variable but Y's, so name the variables of X with x_var.")
        sides.append(select_labels(data, source.select))
    for selection in select:
        having = [side for side, data in enumerate(sides) if selected_dim(selection) in data.dims]
        for side in having or [0]:  # which refuses, and lists its dimensions
            sides[side] = select_labels(sides[side], [selection])
    return as_field(sides[0], x.variables), as_field(sides[1], y.variables)


def as_field(data: xr.Dataset, variables: Sequence[str] = ()) -> Labeled:
    """One variable as a DataArray, which is not rescaled and has no `variable` mode. Several stay a Dataset."""
    usable = usable_variables(data, (), "The data")
    timed = [array for array in usable if any(is_time(data, str(dim)) for dim in array.dims)]
    usable = usable if variables else timed or usable
    return usable[0] if len(usable) == 1 else data
