"""The record, kept in a saved model, of what made it. The model's own settings are stored beside it."""

import platform
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr
from dask.tokenize import tokenize

import daskreg
from daskreg.engine.scheduler import available_resources
from daskreg.engine.sources import fingerprint
from daskreg.labels.arrays import Labeled
from daskreg.labels.selection import show_label
from daskreg.redaction import redact

_PACKAGES = ("numpy", "scipy", "dask", "distributed", "xarray", "zarr")


def provenance(cluster: str, sources: Mapping[str, Any], timings: Mapping[str, float], **more: Any) -> dict[str, Any]:
    """Plain values without credentials. Call it while the cluster is up."""
    resources = available_resources()
    versions = {"daskreg": daskreg.__version__, "python": platform.python_version()}
    record: dict[str, Any] = _redacted(
        {
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            **sources,
            "cluster": {"kind": cluster, "workers": resources.workers, "threads": resources.threads},
            "timings": dict(timings),
            "versions": versions | {name: version(name) for name in _PACKAGES},
            **more,
        }
    )
    return record


def describe_source(path: str, data: Labeled) -> dict[str, Any]:
    arrays = list(data.data_vars.values()) if isinstance(data, xr.Dataset) else [data]
    indexes = {dim: data.indexes[dim] for dim in data.dims if dim in data.indexes and data.sizes[dim]}
    ranges = {str(dim): f"{show_label(index[0])} to {show_label(index[-1])}" for dim, index in indexes.items()}
    return {
        "path": path,
        "variables": [f"{array.name} ({array.dtype})" for array in arrays],
        "sizes": {str(dim): size for dim, size in data.sizes.items()},
        "labels": ranges,
        "bytes": int(data.nbytes),
    }


def data_fingerprint(*sides: Labeled) -> str:
    """A digest of the values and labels of `sides`, by which a rerun knows its own outputs."""
    datasets = [side if isinstance(side, xr.Dataset) else side.to_dataset(name=side.name or "") for side in sides]
    variables = [(str(name), variable) for data in datasets for name, variable in data.variables.items()]
    variables.sort(key=lambda entry: entry[0])
    # The bytes of an array of objects are addresses.
    values = [v.data if v.dtype.kind != "O" else np.asarray(v.to_numpy(), str) for _, v in variables]
    return tokenize([(name, variable.dims) for name, variable in variables], fingerprint(*values))


def _redacted(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _redacted(entry) for name, entry in value.items() if entry not in (None, (), [], {})}
    if isinstance(value, list | tuple):
        return list(map(_redacted, value))
    return redact(value) if isinstance(value, str) else value
