"""Whatever the user passes, as a NumPy or Dask array of real numbers."""

from os import PathLike
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import scipy.sparse
import xarray as xr
from numpy.typing import ArrayLike

from daskreg.engine.segments import AnyArray, plain
from daskreg.errors import InputError

Labeled: TypeAlias = xr.DataArray | xr.Dataset
Data: TypeAlias = Labeled | da.Array | ArrayLike
Result: TypeAlias = Any
"""An array of the same kind as the input: NumPy, Dask, DataArray or Dataset."""

_LOAD_WHOLE_BYTES = 256 << 20


def is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "fiub"


def as_array(data: Any, name: str) -> AnyArray:
    """The values of `data`, which are neither copied nor loaded unless they have to be."""
    if isinstance(data, xr.DataArray | xr.Variable):
        variable = data if isinstance(data, xr.Variable) else data.variable
        if variable.nbytes > _LOAD_WHOLE_BYTES and variable.chunks is None and not variable._in_memory:
            variable = variable.chunk({dim: "auto" if not axis else -1 for axis, dim in enumerate(variable.dims)})
        data = variable.data
    if isinstance(data, da.Array):
        array = data.copy().compute_chunk_sizes() if np.isnan(data.shape).any() else data
    elif data is None:
        raise InputError(f"Regression requires y to be passed, but the target y is None (as {name}).")
    elif isinstance(data, str | PathLike):
        raise InputError(f"{name} is a path, not data. Open it first, with xarray or daskreg.read_table.")
    elif scipy.sparse.issparse(data):
        raise InputError(f"{name} is a sparse matrix; sparse input is not supported. Pass {name}.toarray().")
    else:
        array = plain(data)
    if array.dtype == object:
        array = array.astype(float)
    if array.dtype.kind == "c":
        raise InputError(f"Complex data not supported: give {name}'s real and imaginary parts as a mode.")
    if not is_numeric(array.dtype):
        raise InputError(f"{name} holds {array.dtype} values, not numbers.")
    return array


def join_last_axis(parts: list[AnyArray]) -> AnyArray:
    if len(parts) == 1:
        return parts[0]
    lazy = any(isinstance(part, da.Array) for part in parts)
    joined: AnyArray = (da.concatenate if lazy else np.concatenate)(parts, axis=-1)
    return joined
