"""The forecaster's skill on real series, its speed beside RidgeCV, and its speed beside reading.

python -m benchmarks.forecasting [splits] [backtests] [ridge] [store] [--data FOLDER] [--steps N] [--grid N N]
"""

import argparse
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter
from sklearn.linear_model import RidgeCV

import daskreg as dr
from benchmarks.harness import engine_read, local_cluster, peak_memory, print_table, race, scratch

LAGS, LEADS, LEVEL = 3, 6, 0.9
_OSCILLATIONS = 12


def field(steps: int, shape: tuple[int, ...], rows: slice = slice(None)) -> np.ndarray:
    """Some `rows` of a daily field: a seasonal cycle, slow oscillations, and noise that lingers in each cell."""
    fixed = np.random.default_rng(0)
    poles = fixed.uniform(0.8, 0.97, _OSCILLATIONS) * np.exp(2j * np.pi / fixed.uniform(10, 60, _OSCILLATIONS))
    series = np.array([lfilter([1], [1, -pole], fixed.standard_normal(steps)).real for pole in poles]).T
    drivers = np.column_stack([series / series.std(0), 10 * np.cos(2 * np.pi * np.arange(steps) / 365.25)])[rows]
    patterns = fixed.standard_normal((drivers.shape[1], np.prod(shape)), np.float32) / _OSCILLATIONS**0.5
    values = np.random.default_rng([1, rows.start or 0]).standard_normal((len(drivers), patterns.shape[1]), np.float32)
    memory = fixed.uniform(0, 0.8, patterns.shape[1]).astype(np.float32)
    for step in range(1, len(values)):
        values[step] += memory * values[step - 1]
    return (values + (drivers @ patterns + 285).astype(np.float32)).reshape(-1, *shape)


def flops(cells: int) -> tuple[int, int]:
    """The arithmetic that one step of a daily field needs at the least: in a fit, and in a hindcast.

    A fit takes the cycle's moments, subtracts the cycle, projects on the patterns, and sums each cell's and each pair
    of patterns' products at every distance. A hindcast has the cycle, each cell's lags, and the patterns both ways.
    """
    waves, patterns, distances = 14, min(cells, 32), LAGS + LEADS
    projected = patterns * (cells > patterns)
    fit = 2 * cells * (2 * waves + projected + distances) + 2 * distances * patterns**2
    return fit, 2 * cells * (waves + LAGS * LEADS + projected * (1 + LEADS)) + 2 * LAGS * LEADS * patterns**2


def days(steps: int) -> pd.DatetimeIndex:
    return pd.date_range("1970-01-01", periods=steps)


def real_splits(folder: Path) -> dict[str, tuple[xr.DataArray, int, int]]:
    """Each series, with its number of training steps and its horizon."""
    meteo, sst = xr.load_dataset(folder / "meteo_uk.nc"), xr.load_dataset(folder / "global_sst_monthly.nc").sst
    train = meteo.sel(time=slice("1995"))
    standard = (meteo - train.mean("time")) / train.std("time")
    return {"METEO-UK": (standard, train.sizes["time"], 5), "SST": (sst, sst.sel(time=slice("2010")).sizes["time"], 6)}


def held_out_scores(forecaster: dr.Forecaster, data: xr.DataArray | xr.Dataset, train: int) -> tuple[float, float]:
    """RMSE and coverage, over the forecasts whose leads all lie in the test period."""
    recent = data.isel(time=slice(train - LAGS, -forecaster.horizon))
    forecast, (lower, upper) = forecaster.hindcast(recent), forecaster.hindcast_interval(recent, LEVEL)
    observed = data.sel(time=forecast.valid_time).drop_vars("time")
    means = (forecast - observed) ** 2, ((lower <= observed) & (observed <= upper)).where(observed.notnull())
    squared, covered = (float((x.to_dataarray() if isinstance(x, xr.Dataset) else x).mean()) for x in means)
    return squared**0.5, covered


def splits(folder: Path) -> None:
    variants = {"default": {}, "tensor=False": {"tensor": False}, "trend=False": {"trend": False}}
    variants |= {name: {"model": getattr(dr, name)()} for name in ("Ridge", "KernelHOLRR", "TuckerMAP")}
    variants["BayesianTucker, 2 x 400 sweeps"] = {"model": dr.BayesianTucker(chains=2, warmup=200, draws=200)}
    rows = []
    for name, settings in variants.items():
        rows.append([name])
        for data, train, horizon in real_splits(folder).values():
            began = time.perf_counter()
            forecaster = dr.Forecaster(lags=LAGS, horizon=horizon, **settings).fit(data.isel(time=slice(train)))
            seconds = time.perf_counter() - began
            rows[-1] += [*held_out_scores(forecaster, data, train), seconds]
    header = [f"{name} {score}" for name in ("METEO-UK", "SST") for score in ("RMSE", "coverage", "seconds")]
    print_table("One fit, scored on the test period", ["forecaster", *header], rows)


def backtests(folder: Path) -> None:
    rows = []
    for path in sorted([*folder.glob("*.nc"), *folder.glob("*.csv")]):
        data = dr.read_table(path) if path.suffix == ".csv" else xr.load_dataset(path)
        summary = dr.backtest(dr.Forecaster(missing="impute"), data).summary()
        rmse, crps = (
            scores.forecaster / scores.drop(columns="forecaster").min(axis=1)
            for scores in (summary.rmse.unstack(), summary.crps.unstack())
        )
        coverage = summary.coverage.unstack().forecaster.mean()
        rows.append([path.name, *(f"{value:.3f}" for value in (rmse.mean(), rmse.max(), crps.mean(), coverage))])
    header = ["data", "RMSE", "RMSE of the worst variable", "CRPS", "coverage"]
    print_table("Default backtests, relative to the best baseline", header, rows)


def stacked(values: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    windows = np.lib.stride_tricks.sliding_window_view(values, LAGS + horizon, axis=0)
    return windows[..., :LAGS].reshape(len(windows), -1), windows[..., LAGS:].reshape(len(windows), -1)


def against_ridge(name: str, data: xr.DataArray | xr.Dataset, train: int, horizon: int) -> list[object]:
    """RidgeCV is timed on three penalties about its best one, which it is told for free."""
    array = data.to_dataarray() if isinstance(data, xr.Dataset) else data
    values = array.transpose("time", ...).to_numpy().reshape(array.sizes["time"], -1)
    values = values[:, np.isfinite(values[0])]
    best = RidgeCV(np.logspace(0, 6, 7)).fit(*stacked(values[:train], horizon))
    x, y = stacked(values[train - LAGS :], horizon)
    forecaster, past = dr.Forecaster(lags=LAGS, horizon=horizon), data.isel(time=slice(train))
    seconds = race(
        {
            "ridge": lambda: RidgeCV(best.alpha_ * np.logspace(-1, 1, 3)).fit(*stacked(values[:train], horizon)),
            "ours": lambda: forecaster.fit(past),
        },
        patience=5,
    )
    errors = float(np.sqrt(np.mean((best.predict(x) - y) ** 2))), held_out_scores(forecaster, data, train)[0]
    return [name, f"{train:,} x {values.shape[1]:,}", *seconds.values(), seconds["ridge"] / seconds["ours"], *errors]


def ridge(folder: Path) -> None:
    rows = [against_ridge(name, *split) for name, split in (real_splits(folder) if folder.is_dir() else {}).items()]
    for steps, shape in (1000, (10, 20)), (1000, (20, 40)), (2000, (30, 60)), (20_000, (4, 5)), (10_000, (15, 30)):
        data = xr.DataArray(field(steps + 300, shape), {"time": days(steps + 300)}, ("time", "lat", "lon"))
        rows.append(against_ridge("simulated", data, steps, LEADS))
    header = ["data", "steps x cells", "RidgeCV, s", "Forecaster, s", "speed-up", "RidgeCV RMSE", "Forecaster RMSE"]
    print_table("Beside RidgeCV on stacked lags", header, rows)


def stored_field(path: Path, steps: int, shape: tuple[int, int] = (90, 180)) -> xr.Dataset:
    """Two variables in a Zarr store with default settings, in chunks of 16 MB."""
    chunk = max(1, 4_050_000 // (shape[0] * shape[1]))
    if not path.exists():
        pieces = [slice(start, min(start + chunk, steps)) for start in range(0, steps, chunk)]
        values = da.concatenate(
            [
                da.from_delayed(
                    dask.delayed(field)(steps, (2, *shape), rows), (rows.stop - rows.start, 2, *shape), "f4"
                )
                for rows in pieces
            ]
        )
        variables = {name: (("time", "lat", "lon"), values[:, index]) for index, name in enumerate("uv")}
        xr.Dataset(variables, {"time": days(steps)}).to_zarr(path.with_suffix(".partial"), mode="w", consolidated=False)
        path.with_suffix(".partial").rename(path)
    return xr.open_zarr(path, consolidated=False)


def store(steps: int, grid: tuple[int, int]) -> None:
    with scratch() as folder, local_cluster(2, "4GB") as client:
        data = stored_field(folder / f"forecasting-{steps}-{grid[0]}-{grid[1]}.zarr", steps, grid)
        forecaster = dr.Forecaster(lags=LAGS, horizon=LEADS)
        with peak_memory(client) as peaks:
            seconds = race(
                {
                    "xarray's sum": lambda: data.sum(skipna=False).compute(),
                    "daskreg's own reader": lambda: engine_read(data.u.data, data.v.data),
                    "Forecaster.fit": lambda: forecaster.fit(data),
                },
                patience=20,
            )
    rows = [[name, taken, seconds["Forecaster.fit"] / taken] for name, taken in seconds.items()]
    print_table(
        f"{steps:,} x {grid[0]} x {grid[1]} x 2 in Zarr, on two workers of 4 GB", ["", "seconds", "the fit takes"], rows
    )
    print(f"\nPeak memory: {peaks['worker'] / 1e9:.2f} GB in a worker, {peaks['client'] / 1e9:.2f} GB in the client.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help="any of splits, backtests, ridge and store; by default all")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the folder of real series")
    parser.add_argument("--steps", type=int, default=20_000, help="the length of the stored field")
    parser.add_argument("--grid", type=int, nargs=2, default=(90, 180), help="its latitudes and longitudes")
    arguments = parser.parse_args()
    real = {"splits": splits, "backtests": backtests} if arguments.data.is_dir() else {}
    studies = real | {"ridge": ridge, "store": lambda _: store(arguments.steps, tuple(arguments.grid))}
    for name in arguments.studies or studies:
        if name not in studies:
            parser.error(f"{name} is not one of {', '.join(studies)}; the real series are looked for in --data")
        studies[name](arguments.data)


if __name__ == "__main__":
    main()
