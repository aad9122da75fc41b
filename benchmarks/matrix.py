"""Every model, operation, interface and size, beside the fastest peer and the floor set by reading and BLAS.

python -m benchmarks.matrix [--sizes ...] [--interfaces ...] [--models ...]
"""

import argparse
import compileall
import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import xarray as xr
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline
from tensorly.regression import CPRegressor

import daskreg as dr
from benchmarks import forecasting
from benchmarks.harness import engine_read, local_cluster, print_table, race, scratch, stored_pair
from benchmarks.peers.forecaster import Lagged
from benchmarks.peers.forecaster_on_dask import DaskLagged
from benchmarks.peers.linear import Flattened, PlainReducedRank, PlainRidge
from benchmarks.peers.on_dask import DaskLinear, DaskNystrom, dask_read
from benchmarks.peers.tucker import PlainGibbs, PlainMAP
from benchmarks.plain import PlainHOLRR
from daskreg.jobs.models import build_model
from daskreg.storage.codec import Encoder
from daskreg.storage.outputs import write_data

# Samples, X, Y, and the series that is forecast.
SIZES = {
    "tiny": (150, (4, 3), (5, 6), (3, 4)),
    "usual": (4000, (12, 8), (24, 40, 3), (12, 20)),
    "large": (40_000, (12, 8), (24, 40, 3), (12, 20)),
}
INTERFACES = ("numpy", "xarray", "cluster", "command")
_CHUNK, _LANDMARKS, _SIDE = 1000, 500, 1500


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


@dataclass(frozen=True)
class Cell:
    """The floor is the time of `moving` the data, plus `flops` at the peak rate of a matrix product."""

    operation: str
    ours: Callable[[], object]
    peers: dict[str, Callable[[], object]]
    moving: Callable[[], object]
    flops: float = 0.0


def calls(peers, method, *arguments):
    return {name: partial(getattr(peer, method), *arguments) for name, peer in peers.items() if hasattr(peer, method)}


def in_memory(entrant, data, folder, labeled) -> Iterator[Cell]:
    data, model = data[sorted(data)].compute(), entrant.build()
    plain = [array.values for array in data.values()]
    given, samples = list(data.values()) if labeled else plain, len(plain[0])
    forecaster = entrant.name == "forecaster"

    by_peer = partial(calls, entrant.peers)

    def touch():
        return [np.ones(len(array)) @ array.reshape(len(array), -1) for array in plain]

    yield Cell("fit", partial(model.fit, *given), by_peer("fit", *plain), touch, samples * entrant.fit_flops)
    predict = partial(model.hindcast if forecaster else model.predict, given[0])
    writing = partial(np.ones, predict().shape)
    yield Cell("predict", predict, by_peer("predict", plain[0]), writing, samples * entrant.predict_flops)
    if intervals := getattr(model, "hindcast_interval" if forecaster else "predict_interval", None):
        peers = by_peer("predict_interval", plain[0])
        yield Cell("intervals", partial(intervals, given[0]), peers, lambda: (writing(), writing()))
    if forecaster:
        yield Cell("backtest", partial(dr.backtest, model, *given), by_peer("backtest", *plain), touch)
    if labeled:
        saved = folder / "model.zarr"
        model.save(saved)
        content = np.ones(sum(file.stat().st_size for file in saved.rglob("*") if file.is_file()), np.uint8)
        (encoder := Encoder()).encode(model)
        archive = folder / "arrays.npz"
        peers = {"NumPy": partial(np.savez, archive, **encoder.arrays)}
        yield Cell("save", partial(model.save, saved), peers, partial(content.tofile, folder / "bytes"))
        peers = {"NumPy": lambda: dict(np.load(archive))}
        yield Cell("load", partial(dr.load, saved), peers, partial(np.fromfile, folder / "bytes", np.uint8))


def on_cluster(entrant, data, folder) -> Iterator[Cell]:
    model, given, output = entrant.build(), [data[name] for name in sorted(data)], folder / "predicted.zarr"
    arrays, forecaster = [array.data for array in given], entrant.name == "forecaster"
    by_peer, reading, samples = partial(calls, entrant.dask_peers), partial(engine_read, *arrays), len(arrays[0])
    yield Cell("fit", partial(model.fit, *given), by_peer("fit", *arrays), reading, samples * entrant.fit_flops)

    def write(result):
        write_data(result, output, overwrite=True)

    def write_plainly(predict):
        xr.DataArray(predict(), name="y").to_zarr(folder / "peer.zarr", mode="w", consolidated=False)

    def compute(intervals):
        dask_read(*[getattr(bound, "data", bound) for bound in intervals()])

    predict = partial(model.hindcast if forecaster else model.predict, given[0])
    peers = {name: partial(write_plainly, call) for name, call in by_peer("predict", arrays[0]).items()}
    writing = partial(np.ones(predict().nbytes, np.uint8).tofile, folder / "bytes")
    yield Cell("predict", lambda: write(predict()), peers, writing, samples * entrant.predict_flops)
    if intervals := getattr(model, "hindcast_interval" if forecaster else "predict_interval", None):
        peers = {name: partial(compute, call) for name, call in by_peer("predict_interval", arrays[0]).items()}
        yield Cell("intervals", partial(compute, partial(intervals, given[0])), peers, writing)
    if forecaster:
        yield Cell("backtest", partial(dr.backtest, model, *given), by_peer("backtest", *arrays), reading)


def by_command(entrant, store, folder) -> Iterator[Cell]:
    def python(*arguments):
        return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True)

    def scripts(operation, output):
        return {
            name: python("-m", "benchmarks.peers", operation, folder / name, store, output or folder / name)
            for name in entrant.peers
        }

    for package in (Path(dr.__file__).parent, Path(__file__).parent):
        compileall.compile_dir(package, quiet=1)  # as an installer does
    for name, peer in entrant.peers.items():
        joblib.dump(peer, folder / name)
    ours, model, output = partial(python, "-m", "daskreg"), folder / "model.zarr", folder / "predicted.zarr"
    reading = python("-c", f"import xarray; xarray.open_zarr({str(store)!r}, consolidated=False).load()")
    if entrant.name == "forecaster":
        fit = ours("forecast", store, "--lags=3", "--save", model, "--overwrite")
        predict = ours("forecast", store, "--load", model, "--hindcast", "-o", output, "--overwrite")
    else:
        fit = ours("fit", store, "--x-var=x", "--y-var=y", *entrant.options(), "-o", model, "--overwrite")
        predict = ours("predict", model, store, "-o", output, "--overwrite")
    yield Cell("fit", fit, scripts("fit", None), reading)
    yield Cell("predict", predict, scripts("predict", folder / "peer.zarr"), reading)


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


def measure(cell, rounds):
    times = race({"ours": cell.ours, **cell.peers, "moving": cell.moving}, rounds, patience=1.0)
    # The machine's speed drifts, so the peak is taken again for each cell.
    left, right, product = np.ones((3, _SIDE, _SIDE))
    peak = 2 * _SIDE**3 / race({"peak": partial(np.matmul, left, right, out=product)})["peak"]
    ours, floor = times.pop("ours"), times.pop("moving") + cell.flops / peak
    peer = min(times, key=times.get, default=None)
    return [cell.operation, ours, *((peer, times[peer] / ours) if peer else ("", "")), ours / floor]


def run(size, interface, models):
    rows = []
    with scratch() as stores, local_cluster() if interface == "cluster" else nullcontext():
        for label, entrant in entrants(size).items():
            if models and label not in models:
                continue
            store, data = open_store(stores, size, entrant.name == "forecaster")
            (folder := stores / "matrix-work").mkdir(exist_ok=True)
            if interface == "cluster":
                cells = on_cluster(entrant, data, folder)
            elif interface == "command":
                cells = by_command(entrant, store, folder)
            else:
                cells = in_memory(entrant, data, folder, labeled=interface == "xarray")
            rows += [[label, *measure(cell, 20 if size == "tiny" else 3)] for cell in cells]
            shutil.rmtree(folder)
    print_table(
        f"{size}, {interface}", ["model", "operation", "s", "fastest peer", "peer / ours", "ours / floor"], rows
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices in (("sizes", SIZES), ("interfaces", INTERFACES), ("models", entrants("tiny"))):
        parser.add_argument(f"--{name}", nargs="+", choices=list(choices), default=list(choices))
    chosen = parser.parse_args(arguments)
    warnings.simplefilter("ignore", ConvergenceWarning)
    for size in chosen.sizes:
        for interface in chosen.interfaces:
            run(size, interface, chosen.models)


if __name__ == "__main__":
    main()
