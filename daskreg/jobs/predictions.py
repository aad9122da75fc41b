"""A model's predictions, and their bounds, from a saved model to a file."""

import json
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from dask.tokenize import tokenize
from sklearn.utils.validation import check_is_fitted

import daskreg
from daskreg.errors import InputError
from daskreg.estimators.settings import check_level
from daskreg.jobs.provenance import data_fingerprint
from daskreg.labels.arrays import Labeled
from daskreg.labels.layout import Layout
from daskreg.storage.codec import Encoder
from daskreg.storage.outputs import write_data
from daskreg.storage.replacing import Location


def write_predictions(
    model: Any,
    X: Labeled,
    path: Location,
    *,
    interval: float | None = None,
    dtype: str = "float64",
    overwrite: bool = False,
) -> xr.Dataset:
    """Predict from `X`, or forecast from its end, into a .zarr, .nc, .csv or .parquet `path` or URL.

    The output cannot be opened until it is whole. If writing to Zarr is interrupted, the same call computes only
    the chunks that are missing. With an `interval`, such as 0.95, each variable is joined by NAME_lower and
    NAME_upper. Returns the predictions, which are lazy if `X` is.
    """
    result = labeled_predictions(model, X, interval, dtype)
    write_data(result, path, overwrite, prediction_identity(model, X, interval, dtype))
    return result


def labeled_predictions(model: Any, x: Labeled, interval: float | None, dtype: str) -> xr.Dataset:
    check_interval(model, interval)
    if not (isinstance(x, Labeled) and _is_labeled(model)):
        raise InputError("Predictions are written with their labels, so the model and X must be of xarray data.")
    verb = "forecast" if hasattr(model, "forecast") else "predict"
    bounds = None if interval is None else getattr(model, f"{verb}_interval")(x, level=interval)
    return with_bounds(getattr(model, verb)(x, dtype=dtype), bounds).astype(dtype)


def prediction_identity(model: Any, x: Labeled, interval: float | None, dtype: str) -> str:
    """A digest of all that the predictions depend on."""
    encoder = Encoder(frozenset({"moments_", "provenance_", "checkpoint", "posterior_"}))
    settings = json.dumps([daskreg.__version__, encoder.encode(model), interval, np.dtype(dtype).name])
    return tokenize(settings, encoder.arrays, data_fingerprint(x))


def check_interval(model: Any, interval: float | None) -> None:
    if interval is not None and not (hasattr(model, "predict_interval") or hasattr(model, "forecast_interval")):
        raise InputError(f"A {type(model).__name__} gives no intervals. Fit tucker-map or bayesian-tucker for them.")
    if interval is not None:
        check_level(interval)


def prediction_size(model: Any, x: xr.Dataset) -> int:
    """About how many bytes predicting from `x` reads and writes. Data that does not suit the model is refused."""
    arrays = [layout.read(x)[0] for layout in input_layouts(model)]
    if hasattr(model, "forecast"):
        return 0  # only the latest steps are read
    return int(x.nbytes + 8 * arrays[0].size // prod(model.x_layout_.shape) * prod(model.y_layout_.shape))


def load_predictor(path: str, forecasters: bool = False) -> Any:
    """A saved estimator, or if allowed a forecaster, that can be applied to files."""
    stored = daskreg.load(path, moments=False)
    if not (hasattr(stored, "predict") or (forecasters and hasattr(stored, "forecast"))):
        command = "forecast" if hasattr(stored, "forecast") else "refit"
        raise InputError(f"{path} holds a {type(stored).__name__}, which is for `daskreg {command}`.")
    if not _is_labeled(stored):
        raise InputError(f"{path} was fitted to arrays without labels, so it can be used only from Python.")
    return stored


def input_layouts(model: Any) -> Sequence[Layout]:
    return list(model.schema_.layouts) if hasattr(model, "forecast") else [model.x_layout_]


def _is_labeled(model: Any) -> bool:
    check_is_fitted(model)
    return all(layout.labeled for layout in [*input_layouts(model), *filter(None, [getattr(model, "y_layout_", None)])])


def with_bounds(mean: xr.Dataset | xr.DataArray, bounds: tuple[Any, Any] | None) -> xr.Dataset:
    def as_dataset(data: xr.Dataset | xr.DataArray) -> xr.Dataset:
        return data if isinstance(data, xr.Dataset) else data.to_dataset(name=data.name or "prediction")

    result = as_dataset(mean)
    for suffix, bound in zip(("lower", "upper"), bounds or (), strict=False):
        result = result.assign({f"{name}_{suffix}": array for name, array in as_dataset(bound).items()})
    return result
