"""What is timed for one model through each interface."""

import compileall
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import xarray as xr

import daskreg as dr
from benchmarks.harness import engine_read
from benchmarks.peers.on_dask import dask_read
from daskreg.storage.codec import Encoder
from daskreg.storage.outputs import write_data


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
            for name, peer in entrant.peers.items()
            if hasattr(peer, operation)
        }

    for package in (Path(dr.__file__).parent, Path(__file__).parents[1]):
        compileall.compile_dir(package, quiet=1)  # as an installer does
    for name, peer in entrant.peers.items():
        joblib.dump(peer, folder / name)
    ours, model, output = partial(python, "-m", "daskreg"), folder / "model.zarr", folder / "predicted.zarr"
    reading = python("-c", f"import xarray; xarray.open_zarr({str(store)!r}, consolidated=False).load()")
    if entrant.name == "forecaster":
        fit = ours("forecast", store, "--lags=3", "--save", model, "--overwrite")
        predict = partial(ours, "forecast", store, "--load", model, "--hindcast", "-o", output, "--overwrite")
    else:
        fit = ours("fit", store, "--x-var=x", "--y-var=y", *entrant.options(), "-o", model, "--overwrite")
        predict = partial(ours, "predict", model, store, "-o", output, "--overwrite")
    yield Cell("fit", fit, scripts("fit", None), reading)
    yield Cell("predict", predict(), scripts("predict", folder / "peer.zarr"), reading)
    if hasattr(entrant.build(), "predict_interval") or entrant.name == "forecaster":
        yield Cell("intervals", predict("--interval=0.95"), scripts("predict_interval", folder / "peer.zarr"), reading)
    if entrant.name == "forecaster":
        yield Cell("backtest", ours("backtest", store, "--lags=3"), scripts("backtest", None), reading)
