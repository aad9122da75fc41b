"""Table 1 and the posterior predictive plots of Wang and Xu's poster, "Bayesian Tensor on Tensor Regression".

    python examples/reproduce_poster.py [--sets 20] [--cp-sets 20] [--figure poster_predictive.png]

The CP column needs TensorLy (`pip install tensorly`). It all takes about a quarter of an hour.
"""

import argparse
import time
import warnings
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning

import daskreg as dr

INPUTS, OUTPUTS, RANK = (15, 20), (5, 10), (6, 6, 2, 2)
# (N, SNR): the poster's mean RPE for its Tucker, CP and OLS models.
PUBLISHED = {(150, 5): (0.198, 0.252, 0.750), (150, 50): (0.023, 0.083, 0.530), (500, 50): (0.020, 0.034, 0.049)}
MODELS = ("Tucker", "Tucker MAP", "CP", "OLS")
CP_RANK = 12
# By SNR: the best power of ten on a data set that the table does not use.
CP_PENALTIES = {5: 1e4, 50: 1e3}


class Simulation(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    x_new: np.ndarray
    y_new: np.ndarray
    coefficient: np.ndarray


def simulate(samples: int, snr: float, seed: int) -> Simulation:
    """Normal X and factors, a uniform core, and noise with ‖XB‖² / ‖E‖² = `snr` in training and in testing."""
    rng = np.random.default_rng(seed)
    factors = [rng.standard_normal(shape) for shape in zip(INPUTS + OUTPUTS, RANK, strict=True)]
    coefficient = np.einsum("abcd,ia,jb,kc,ld->ijkl", rng.random(RANK), *factors, optimize=True)
    arrays = []
    for count in (samples, 1000):
        x, noise = rng.standard_normal((count, *INPUTS)), rng.standard_normal((count, *OUTPUTS))
        signal = np.tensordot(x, coefficient, 2)
        arrays += [x, signal + noise * np.linalg.norm(signal) / np.linalg.norm(noise) / np.sqrt(snr)]
    return Simulation(*arrays, coefficient)


def make_model(name: str, snr: float) -> Any:
    if name == "CP":
        from tensorly.regression import CPRegressor

        return CPRegressor(CP_RANK, reg_W=CP_PENALTIES[snr], random_state=0, verbose=0)
    if name == "OLS":
        return dr.Ridge(ridge=0.0, fit_intercept=False)
    return dr.BayesianTucker() if name == "Tucker" else dr.TuckerMAP()


def evaluate(name: str, samples: int, snr: float, seed: int) -> dict[str, object]:
    data, model = simulate(samples, snr, seed), make_model(name, snr)
    began = time.perf_counter()
    model.fit(data.x, data.y)
    result = {"N": samples, "SNR": snr, "model": name, "seconds": time.perf_counter() - began}
    result["rpe"] = ((model.predict(data.x_new) - data.y_new) ** 2).sum() / (data.y_new**2).sum()
    if name.startswith("Tucker"):
        lower, upper = model.predict_interval(data.x_new, level=0.95)
        result["coverage"] = np.mean((lower <= data.y_new) & (data.y_new <= upper))
        result["true_rank"] = int(model.rank_ == RANK)
    if name == "Tucker":
        lower, upper = model.coef_interval(level=0.95)
        result["coef_coverage"] = np.mean((lower <= data.coefficient) & (data.coefficient <= upper))
        result["converged"] = int(model.converged_)
    return result


def table(results: list[dict[str, object]]) -> pd.DataFrame:
    """Means over the data sets; `true_rank` and `converged` are shares of them."""
    groups = pd.DataFrame(results).groupby(["N", "SNR", "model"], sort=False)
    means = groups.mean()
    columns = {"Tucker": 0, "CP": 1, "OLS": 2}
    published = [PUBLISHED[n, snr][columns[name]] if name in columns else np.nan for n, snr, name in means.index]
    means.insert(2, "sd", groups.rpe.std())
    means.insert(3, "poster", published)
    return means


def predictive_figure() -> Figure:
    """As in the poster's Figure 1: the posterior predictive distributions of four outputs, for one new input."""
    data = simulate(150, 5, seed=0)
    model = dr.BayesianTucker().fit(data.x, data.y)
    draws = model.sample_predictive(data.x_new[:1], draws=4000)[:, 0]
    lower, upper = (bound[0] for bound in model.predict_interval(data.x_new[:1]))
    figure = Figure(figsize=(10, 2.9), layout="constrained")
    for axes, cell in zip(figure.subplots(1, 4), [(0, 0), (1, 3), (3, 6), (4, 9)], strict=True):
        axes.axvspan(lower[cell], upper[cell], color="0.92", label="95% interval")
        axes.hist(draws[:, *cell], bins=40, density=True, color="tab:blue", label="posterior predictive")
        axes.axvline(data.y_new[0][cell], color="black", label="observed")
        axes.set(xlabel=f"output {cell}", yticks=[])
        axes.spines[["left", "top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", type=int, default=20, help="data sets for each row of the table")
    parser.add_argument("--cp-sets", type=int, default=20, help="the same for CP; 0 leaves it out")
    parser.add_argument("--figure", default="poster_predictive.png")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # the table counts these
    dask.config.set({"daskreg.progress": False})

    sets = dict.fromkeys(MODELS, options.sets) | {"CP": options.cp_sets}
    cases = [(name, *setting, seed) for setting in PUBLISHED for name in MODELS for seed in range(sets[name])]
    results = table([evaluate(*case) for case in cases])
    print(results.to_string(float_format="{:.4f}".format, na_rep=""))
    seconds = results.seconds.groupby("model").sum()
    print(f"\nThe MAP algorithm saves {1 - seconds['Tucker MAP'] / seconds['Tucker']:.0%} of the sampler's time.")
    predictive_figure().savefig(options.figure, dpi=110)


if __name__ == "__main__":
    main()
