"""The problems of the matrix, and the models and peers that meet on them."""

from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from sklearn import linear_model
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline
from tensorly.regression import CPRegressor

import daskreg as dr
from benchmarks import forecasting
from benchmarks.harness import stored_pair
from benchmarks.peers.forecaster import Lagged
from benchmarks.peers.forecaster_on_dask import DaskLagged
from benchmarks.peers.linear import Flattened, PlainReducedRank, PlainRidge
from benchmarks.peers.on_dask import DaskLinear, DaskNystrom
from benchmarks.peers.tucker import PlainGibbs, PlainMAP
from benchmarks.plain import PlainHOLRR
from daskreg.jobs.models import build_model

# Samples, X, Y, and the series that is forecast.
SIZES = {
    "tiny": (120, (3, 5), (6, 4), (4, 3)),
    "usual": (5000, (9, 10), (30, 28, 3), (15, 17)),
    "large": (50_000, (9, 10), (30, 28, 3), (15, 17)),
}
_CHUNK, _LANDMARKS = 1250, 500


@dataclass(frozen=True)
class Entrant:
    """A model by its command-line name and settings, its peers, and the arithmetic that one sample needs."""

    name: str
    settings: dict[str, Any]
    peers: dict[str, Any]
    fit_flops: float
    predict_flops: float
    dask_peers: dict[str, Any] = field(default_factory=dict)

    def build(self):
        return dr.Forecaster(lags=3) if self.name == "forecaster" else build_model(self.name, self.settings)

    def options(self):
        texts = {k: ",".join(map(str, v)) if isinstance(v, tuple) else v for k, v in self.settings.items()}
        return ["--model", self.name, *[f"--set={name}={text}" for name, text in texts.items()]]


def entrants(size):
    samples, x_shape, y_shape, series_shape = SIZES[size]
    p, q, m, cells = prod(x_shape), prod(y_shape), min(samples, _LANDMARKS), prod(series_shape)
    rank = (8, *[min(4, length) for length in y_shape])
    tucker, cross, grams = (3,) * len(x_shape) + rank[1:], p * p + 2 * p * q, q * sum(y_shape)
    ridge_cv = linear_model.RidgeCV(np.logspace(0, 4, 5))
    nystrom = make_pipeline(Nystroem(gamma=1 / p, n_components=m), linear_model.Ridge())
    kernel = {"Nystroem": Flattened(nystrom)} if m < samples else {"KernelRidge": Flattened(KernelRidge(kernel="rbf"))}
    # TensorLy's design matrices have a row for each sample and output, which only the tiny problem can hold.
    cp = {"TensorLy": CPRegressor(8, verbose=0)} if size == "tiny" else {}
    sampling = {"rank": tucker, "chains": 2, "warmup": 100, "draws": 100}
    low_rank, dask_holrr = 2 * rank[0] * (p + q), {"Dask": DaskLinear(rank[0], rank[1:])}
    return {
        "HOLRR": Entrant(
            "holrr", {"rank": rank, "ridge": 1}, {"NumPy": PlainHOLRR(rank)}, cross + grams, low_rank, dask_holrr
        ),
        "HOLRR-auto": Entrant("holrr", {}, {"RidgeCV": Flattened(ridge_cv)}, cross + grams, low_rank, dask_holrr),
        "Ridge": Entrant(
            "ridge",
            {"ridge": 1},
            {"scikit-learn": Flattened(linear_model.Ridge()), "NumPy": Flattened(PlainRidge())},
            cross,
            2 * p * q,
            {"Dask": DaskLinear()},
        ),
        "ReducedRank": Entrant(
            "reduced-rank",
            {"rank": 8, "ridge": 1},
            {"NumPy": Flattened(PlainReducedRank(8, 1))},
            cross,
            low_rank,
            {"Dask": DaskLinear(8)},
        ),
        "KernelHOLRR": Entrant(
            "kernel-holrr",
            {"rank": rank, "ridge": 1, "gamma": 1 / p, "landmarks": m},
            kernel | {"NumPy": Flattened(PlainRidge(m))},
            m * (2 * p + m + 2 * q) + grams,
            2 * m * p + low_rank,
            {"Dask": DaskNystrom(DaskLinear(rank[0], rank[1:]), m)},
        ),
        "TuckerMAP": Entrant(
            "tucker-map",
            {"rank": tucker},
            {"NumPy": PlainMAP(tucker), **cp},
            cross + grams,
            low_rank,
            {"Dask": PlainMAP(tucker)},
        ),
        "BayesianTucker": Entrant(
            "bayesian-tucker",
            sampling,
            {"NumPy": PlainGibbs(**sampling)},
            cross + grams,
            low_rank,
            {"Dask": PlainGibbs(**sampling)},
        ),
        "Forecaster": Entrant(
            "forecaster",
            {},
            {"RidgeCV": Lagged(ridge_cv)},
            *forecasting.flops(cells),
            {"Dask": DaskLagged(ridge_cv.alphas)},
        ),
    }


def open_store(folder, size, forecaster):
    samples, x_shape, y_shape, series_shape = SIZES[size]
    path = folder / f"matrix-{size}{'-series' * forecaster}.zarr"
    if not forecaster:
        return path, stored_pair(path, samples, x_shape, y_shape, _CHUNK, "float64")
    if not path.exists():
        values, days = forecasting.field(samples, series_shape), forecasting.days(samples)
        series = xr.DataArray(values, {"time": days}, ("time", "lat", "lon"), "x")
        series.astype(float).chunk(time=_CHUNK).to_zarr(path, consolidated=False)
    return path, xr.open_zarr(path, consolidated=False)
