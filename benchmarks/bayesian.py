"""The sampler against the poster's equations as written, the fast algorithm against both, and real data.

    python -m benchmarks.bayesian [sweep] [fast] [workers]
    python -m benchmarks.bayesian meteo sst periods --data FOLDER

The folder holds meteo_uk.nc and global_sst_monthly.nc; docs/bayesian.md describes them.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import dask
import numpy as np
import xarray as xr
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import daskreg as dr
from benchmarks import literal_gibbs
from benchmarks.harness import local_cluster, print_table, race
from daskreg.estimators.strategies import take_moments
from daskreg.estimators.tucker_space import TuckerSpace
from daskreg.maths.bayes.convergence import bulk_ess
from daskreg.maths.bayes.gibbs import sweep
from daskreg.maths.bayes.noise import independent_noise
from daskreg.maths.bayes.point_fit import PointFit
from daskreg.maths.bayes.starts import spectral_start
from daskreg.maths.bayes.units import Specification, pose, standard_units
from daskreg.maths.tensor import Array, Shape, Tucker
from examples.reproduce_poster import PUBLISHED, RANK, make_model, simulate

FACES_SHAPE, FACES_RANK = (90, 90, 3, 73), (6, 6, 2, 6)
_GAP = 8  # Samples this close in time share a step among their lags and leads.


def faces_sized() -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    factors = tuple(rng.standard_normal(shape) for shape in zip(FACES_SHAPE, FACES_RANK, strict=True))
    x = rng.standard_normal((1000, *FACES_SHAPE[:3]))
    y = np.tensordot(x, Tucker(rng.random(FACES_RANK), factors).expand(), 3)
    return x, y + 0.3 * y.std() * rng.standard_normal(y.shape)


def compare_sweeps(x: Array, y: Array, rank: Shape, ours: int, literal: int, traced: int) -> list[object]:
    """Times of `ours` and of `literal` sweeps in a row, and the median ESS of 50 coefficients over `traced` sweeps."""
    rng, specification = np.random.default_rng(0), Specification(rank, rank)
    data = TuckerSpace.of(take_moments(*dr.TuckerMAP(rank, noise="iid").prepare(x, y)), centred=True).data
    units = standard_units(data, independent_noise(y.shape[1:]))
    problem = pose(data, specification, units)
    fit = PointFit(problem, units, spectral_start(problem, rank)).improved(0.5, 30)
    state, scaled = fit.state, y / units.y_scale
    seconds = race(
        {
            "ours": lambda: [sweep(state, problem, rng) for _ in range(ours)],
            "literal": lambda: [
                literal_gibbs.sweep(x, scaled, state.core, list(state.factors), state.noise_variance, rng)
                for _ in range(literal)
            ],
        },
        rounds=5,
        patience=5,
    )
    each, theirs = seconds["ours"] / ours, seconds["literal"] / literal
    draws = units.draws(fit.nearby_states(traced, rng))
    entries = draws.rows(rng.integers(x[0].size, size=50), x.ndim - 1)[:, range(50), rng.integers(y[0].size, size=50)]
    share = float(np.median(bulk_ess(entries.T[:, None]))) / traced
    return [1e3 * each, 1e3 * theirs, theirs / each, share, share / each]


def sweeps() -> None:
    with threadpool_limits(1):
        rows = [
            ["500 x 15 x 20 to 5 x 10", RANK, *compare_sweeps(*simulate(500, 50, 0)[:2], RANK, 200, 3, 2000)],
            ["1,000 x 90 x 90 x 3 to 73", FACES_RANK, *compare_sweeps(*faces_sized(), FACES_RANK, 5, 1, 150)],
        ]
    header = ["problem", "rank", "sweep, ms", "literal, ms", "ratio", "ESS a sweep", "ESS a second"]
    print_table("One sweep at a fixed rank, on one core", header, rows)


def fast_algorithm() -> None:
    rows = []
    for samples, snr in PUBLISHED:
        x, y, *_ = simulate(samples, snr, 0)
        fits = {name: make_model(name, snr).fit for name in ("Tucker MAP", "Tucker", "CP")}
        seconds = race({name: lambda fit=fit, x=x, y=y: fit(x, y) for name, fit in fits.items()}, patience=2)
        fast, sampler, cp = seconds.values()
        rows.append([samples, snr, fast, sampler, f"{1 - fast / sampler:.0%}", cp, cp / fast])
    header = ["N", "SNR", "TuckerMAP, s", "BayesianTucker, s", "time saved", "CPRegressor, s", "ratio to MAP"]
    print_table("Whole fits, with default settings and no cluster", header, rows)


def workers() -> None:
    x, y, *_ = simulate(500, 50, 0)
    seconds = []
    for count in (1, 2):
        with local_cluster(count):
            dr.BayesianTucker(warmup=0, draws=200).fit(x, y)  # loads the package on every worker
            seconds.append(race({"fit": lambda: dr.BayesianTucker().fit(x, y)}, rounds=2)["fit"])
    print_table("Four chains", ["one worker, s", "two workers, s", "ratio"], [[*seconds, seconds[0] / seconds[1]]])


def lagged(series: Array, training: int, leads: int) -> tuple[Array, Array, Array, Array]:
    """Three lags and `leads` leads. Every training output is among the first `training` steps, and no test one."""
    times = np.arange(2, len(series) - leads)
    x, y = series[times[:, None] - np.arange(3)], series[times[:, None] + np.arange(1, leads + 1)]
    train, test = times + leads < training, times + 1 >= training
    return x[train], y[train], x[test], y[test]


def meteo(folder: Path) -> tuple[str, tuple[Array, ...], list[str]]:
    data = xr.load_dataset(folder / "meteo_uk.nc")
    series = data.to_dataarray().transpose("time", "station", "variable").values.astype(float)
    standard = (series - series[:432].mean(0)) / series[:432].std(0)
    return "METEO-UK, trained on 1960-1995", lagged(standard, 432, 5), list(map(str, data.data_vars))


def sst(folder: Path) -> tuple[str, tuple[Array, ...], list[str]]:
    [field] = xr.load_dataset(folder / "global_sst_monthly.nc").data_vars.values()
    years = field.transpose("time", ...).values.astype(float).reshape(-1, 12, 9, 18)
    anomalies = (years - years[:32].mean(0)).reshape(-1, 9, 18)
    return "SST anomalies, trained on 1979-2010", lagged(anomalies, 384, 6), ["sst"]


def coverage(model: dr.TuckerMAP | dr.BayesianTucker, x: Array, y: Array, variables: int = 1) -> list[float]:
    lower, upper = model.predict_interval(x)
    inside = np.where(np.isnan(y), np.nan, (lower <= y) & (y <= upper))
    return np.nanmean(inside.reshape(-1, variables), 0).tolist()


def real_data(title: str, split: tuple[Array, ...], variables: list[str]) -> None:
    x, y, x_new, y_new = split
    models = {"BayesianTucker": dr.BayesianTucker(), "TuckerMAP": dr.TuckerMAP(), "HOLRR": dr.HOLRR()}
    rows = []
    with local_cluster(2):
        for name, model in models.items():
            began = time.perf_counter()
            model.fit(x, y)
            seconds = time.perf_counter() - began
            covered = [""] * len(variables) if name == "HOLRR" else coverage(model, x_new, y_new, len(variables))
            error = float(np.sqrt(np.nanmean((model.predict(x_new) - y_new) ** 2)))
            rows.append([name, error, *covered, model.rank_, seconds])
    print_table(title, ["model", "RMSE", *(f"{name} coverage" for name in variables), "rank", "seconds"], rows)
    print(models["BayesianTucker"].describe().get("advice", "The chains have converged."))


def periods(folder: Path) -> None:
    """How the coverage of `TuckerMAP` depends on the period that it is tested on."""
    rows = []
    for title, (x, y, x_new, y_new), _ in meteo(folder), sst(folder):
        model, times, blocks = dr.TuckerMAP().fit(x, y), np.arange(len(x)), []
        for block in np.array_split(times, 5):
            apart = (times < block[0] - _GAP) | (times > block[-1] + _GAP)
            blocks += coverage(dr.TuckerMAP().fit(x[apart], y[apart]), x[block], y[block])
        rows.append([title, *coverage(model, x, y), min(blocks), max(blocks), *coverage(model, x_new, y_new)])
    print_table("Coverage of 95% intervals", ["data", "training", "worst fifth held out", "best", "test"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["sweep", "fast", "workers"])
    parser.add_argument("--data", type=Path, default=Path())
    options = parser.parse_args()
    parts: dict[str, Callable[[], None]] = {"sweep": sweeps, "fast": fast_algorithm, "workers": workers}
    parts |= {"meteo": lambda: real_data(*meteo(options.data)), "sst": lambda: real_data(*sst(options.data))}
    parts["periods"] = lambda: periods(options.data)
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    warnings.simplefilter("ignore", ConvergenceWarning)
    dask.config.set({"daskreg.progress": False})
    for name in options.parts:
        parts[name]()


if __name__ == "__main__":
    main()
