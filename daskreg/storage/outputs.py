"""Writing labeled results as Zarr, NetCDF or a table. An output appears whole, or not at all."""

import json
import tempfile
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import partial
from os import fspath
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from daskreg.engine.inlining import with_patient_reads
from daskreg.engine.retrying import patiently, storage_errors
from daskreg.errors import DaskregError, InputError, StorageError, import_extra
from daskreg.storage.datasets import open_data
from daskreg.storage.replacing import Location, is_half_moved, is_zarr, locate, replacing
from daskreg.storage.zarr_output import is_unfinished, write_zarr

OUTPUT_SUFFIXES = (".zarr", ".nc", ".csv", ".parquet")
_MOST_TABLE_VALUES = 50_000_000
_IDENTITY = "daskreg_fingerprint"


def check_output(path: Location, overwrite: bool, suffixes: tuple[str, ...] = OUTPUT_SUFFIXES) -> None:
    """Refuse, before any work is done, a path that is of an unknown kind or that is taken."""
    filesystem, target = locate(path)
    if suffixes and not target.lower().endswith(suffixes):
        raise InputError(f"The name of the output {target} must end in {' or '.join(suffixes)}.")
    if target.lower().endswith(".parquet"):
        import_extra("pyarrow", "parquet")
    with storage_errors(f"reach {target}"):
        if not filesystem.exists(target) or is_unfinished(filesystem, target) or is_half_moved(filesystem, target):
            return
        if not overwrite:
            raise StorageError(f"{target} exists. Choose another path, or use --overwrite to replace it.")
        if filesystem.isdir(target) and filesystem.ls(target) and not is_zarr(filesystem, target):
            raise StorageError(
                f"{target} is a folder that is not a Zarr store, so it is left alone. Choose another path."
            )


def write_data(
    result: xr.Dataset | xr.DataArray, path: Location, overwrite: bool = False, identity: str | None = None
) -> None:
    """Compute and write `result` in the format that `path` ends in.

    `identity` is a digest of what `result` is computed from. With it, an interrupted Zarr store is resumed.
    """
    check_output(path, overwrite)
    filesystem, target = locate(path)
    data = _storable(result if isinstance(result, xr.Dataset) else result.to_dataset(name=result.name or "prediction"))
    if identity is not None:
        data.attrs[_IDENTITY] = identity
    suffix = Path(target).suffix.lower()
    with storage_errors(f"write {target}"):
        if suffix == ".zarr":
            write_zarr(data, filesystem, target, identity)
            return
        lazy = {name: array for name, array in data.data_vars.items() if isinstance(array.data, da.Array)}
        data = data.assign({name: array.copy(data=with_patient_reads(array.data)) for name, array in lazy.items()})
        with replacing(filesystem, target) as staged:
            if suffix == ".nc":
                _write_netcdf(data, filesystem, staged)
            else:
                _write_table(data, filesystem, staged, suffix)


def written_identity(path: Location) -> str | None:
    """The `identity` that a whole Zarr store or NetCDF file was written with."""
    if fspath(path).rstrip("/").lower().endswith((".zarr", ".nc")):
        with suppress(DaskregError), open_data(path) as written:
            return written.attrs.get(_IDENTITY)
    return None


def _storable(data: xr.Dataset) -> xr.Dataset:
    """Without MultiIndexes, fixed-width text, inherited packing, or attributes that NetCDF cannot hold."""
    stacked = [dim for dim in data.dims if isinstance(data.indexes.get(dim), pd.MultiIndex)]
    data = data.reset_index(stacked).drop_encoding()
    data = data.assign({name: v.astype(object) for name, v in data.variables.items() if v.dtype.kind == "U"})
    data.attrs = _plain_attrs(data.attrs)
    for variable in data.variables.values():
        variable.attrs = _plain_attrs(variable.attrs)
    return data


def _plain_attrs(attrs: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    def is_plain(value: object) -> bool:
        values = np.asarray(value, object)
        return isinstance(value, str) or (
            values.ndim < 2 and all(np.asarray(entry).dtype.kind in "fiu" for entry in values.flat)
        )

    return {name: value if is_plain(value) else json.dumps(value, default=str) for name, value in attrs.items()}


def _write_netcdf(data: xr.Dataset, filesystem: AbstractFileSystem, path: str) -> None:
    # A NetCDF file takes one writer, on a local disk.
    with dask.config.set(scheduler="threads"), tempfile.TemporaryDirectory() as folder:
        file = path if isinstance(filesystem, LocalFileSystem) else f"{folder}/output.nc"
        try:
            data.to_netcdf(file, engine="netcdf4")
        except RuntimeError as error:
            if not str(error).startswith("NetCDF"):
                raise
            raise StorageError(f"Cannot write {file} ({error}). The usual cause is a full disk.") from None
        if file != path:
            patiently(partial(filesystem.put_file, file, path), f"write {path}")


def _write_table(data: xr.Dataset, filesystem: AbstractFileSystem, path: str, suffix: str) -> None:
    if (size := int(np.prod(list(data.sizes.values()), dtype=float)) * len(data.data_vars)) > _MOST_TABLE_VALUES:
        raise InputError(f"A table holds up to {_MOST_TABLE_VALUES:,} values, and this has {size:,}. Use .zarr or .nc.")
    table = data.compute().to_dataframe().reset_index().dropna(subset=list(data.data_vars), how="all")
    text = [name for name, column in table.items() if column.dtype.kind == "O"]
    with filesystem.open(path, "wb") as file:
        if suffix == ".parquet":
            table.astype(dict.fromkeys(text, str)).to_parquet(file, index=False)
        else:
            table[text] = table[text].map(_as_text)
            table.rename(columns=_as_text).to_csv(file, index=False)


def _as_text(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
