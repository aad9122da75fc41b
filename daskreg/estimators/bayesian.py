"""Bayesian tensor-on-tensor regression with a Tucker coefficient, sampled by parallel chains."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.exceptions import ConvergenceWarning

from daskreg.engine.chains import run_chains
from daskreg.engine.threads import blas_threads
from daskreg.estimators.diagnostics import advice, choose_monitors, posterior_tree, rank_table, summarise
from daskreg.estimators.planning import Needs
from daskreg.estimators.priors import NoiseSetting, Prior
from daskreg.estimators.problem import Problem
from daskreg.estimators.settings import InputRank, Rank, check_whole_number
from daskreg.estimators.tucker import TuckerModel
from daskreg.estimators.tucker_settings import Settings, tucker_modes
from daskreg.estimators.tucker_space import TuckerSpace
from daskreg.labels.layout import Layout
from daskreg.maths.bayes.canonical import principal_form
from daskreg.maths.bayes.chain import Sampler
from daskreg.maths.bayes.model import State
from daskreg.maths.bayes.point_fit import pilot_fit
from daskreg.maths.bayes.units import Specification, Units, pose
from daskreg.maths.tensor import Tucker
from daskreg.storage.checkpoints import Checkpoint
from daskreg.storage.replacing import Location

# With smaller statistics than this, a sweep is mostly Python.
_THREADED_VALUES = 1 << 19


class BayesianTucker(TuckerModel):
    """Bayesian tensor-on-tensor regression with a Tucker coefficient (Wang and Xu).

    Parameters
    ----------
    rank : an entry for each mode of X and then of Y: a number, "auto", "full", a cap such as "<=8", or a range.
        In a mapping by dimension those left out are "auto", and a name that Y has too ends in "_in" for X.
    noise : "separable" estimates a covariance along each mode of Y, and "iid" takes the noise as independent
        and equal. Or give, for each mode or by name, a covariance matrix, variances, or None.
    prior : a `Prior`, to replace any of the unit-free defaults.
    chains, warmup, draws : the number of chains, and of sweeps that each discards and then keeps.
    random_state : the seed, which gives the same draws on any number of workers. None picks a new one.
    checkpoint : a folder or URL. Fitting again resumes from it, or extends it to more `draws` or `chains`.
    fit_intercept : whether to fit a constant term, with a flat prior.
    missing : for gaps in cells that are not empty throughout: "raise", "drop" those samples, or "impute".
    strategy : "auto", or one of "primal", "dual" and "projected".
    input_rank : project X's modes first: ranks as for `rank`, or the share of each mode's variance to keep.

    Attributes
    ----------
    coef_, intercept_, noise_std_ : posterior means, over all ranks, labeled like the data.
    rank_, rank_posterior_ : the most probable rank, and the probability of each.
    core_, factors_ : the higher-order SVD of the mean coefficient, at `rank_`.
    evidence_weight_ : what a value counted for, from 1 for independent noise down towards 0.
    posterior_, converged_ : the traces, in ArviZ's layout, and whether they pass the checks of `summary`.
    moments_ : what `fit_moments` works from.
    """

    posterior_: xr.DataTree
    advice_: str | None

    def __init__(
        self,
        rank: Rank = "auto",
        *,
        noise: NoiseSetting = "separable",
        prior: Prior | None = None,
        chains: int = 4,
        warmup: int = 500,
        draws: int = 1000,
        random_state: int | None = 0,
        fit_intercept: bool = True,
        missing: str = "raise",
        strategy: str = "auto",
        input_rank: InputRank = None,
        checkpoint: Location | None = None,
    ) -> None:
        self.rank, self.noise, self.prior, self.random_state = rank, noise, prior, random_state
        self.chains, self.warmup, self.draws, self.checkpoint = chains, warmup, draws, checkpoint
        self.fit_intercept, self.missing, self.strategy, self.input_rank = fit_intercept, missing, strategy, input_rank

    def _settings(self, x_layout: Layout, y_layout: Layout) -> Settings:
        for name, lowest in (("chains", 1), ("warmup", 0), ("draws", 4)):
            check_whole_number(getattr(self, name), name, lowest)
        return super()._settings(x_layout, y_layout)

    def _binding_settings(self) -> dict[str, object]:
        """Those that a checkpoint's draws depend on. The others change the data, or only how much is drawn."""
        return {name: getattr(self, name) for name in ("rank", "noise", "prior", "warmup", "random_state")}

    def fit_filling(self, problem: Problem, needs: Needs) -> Problem:
        if self.checkpoint is not None:
            Checkpoint(self.checkpoint).check_settings(self._binding_settings())
        return super().fit_filling(problem, needs)

    def _solve(self, space: TuckerSpace, specification: Specification) -> None:
        def start() -> tuple[int, Units, State]:
            seed = self._seed()
            pilot = pilot_fit(space.data, specification, np.random.default_rng(seed))
            return seed, pilot.units, pilot.state

        checkpoint = None if self.checkpoint is None else Checkpoint(self.checkpoint)
        with blas_threads():
            if checkpoint is None:
                seed, units, pilot = start()
            else:
                tolerance = max(1e-10, 20 * space.precision)
                seed, units, pilot = checkpoint.begin(self._binding_settings(), space.fingerprint(), tolerance, start)
            problem, (monitors, labels) = pose(space.data, specification, units), choose_monitors(space)
        sampler = Sampler(problem, units, pilot, monitors, seed, self.warmup, self.draws)
        spans = sampler.spans()
        finished = [checkpoint.finished(chain, spans) if checkpoint else [] for chain in range(self.chains)]
        holds_gil = problem.statistics.size < _THREADED_VALUES
        on_segment = None if checkpoint is None else checkpoint.add
        record = sampler.collect(run_chains(sampler, spans, finished, on_segment, holds_gil))

        inputs, outputs = tucker_modes(space.moments.x_layout, space.moments.y_layout)
        self.posterior_ = posterior_tree(record.trace, inputs.dims + outputs.dims, labels)
        variances = record.trace["noise_variance"][record.kept]
        predictive = space.predictive(record.draws, variances, specification.noise, units.worth)
        ranks, counts = np.unique(record.trace["rank"].reshape(-1, len(space.shape)), axis=0, return_counts=True)
        mean = record.draws.mean()
        principal = principal_form(Tucker(mean, ()), tuple(ranks[counts.argmax()].tolist()))
        self._adopt_fit(space, space.mean_regression(mean, record.draws), principal, predictive, units.worth)
        self.advice_ = advice(self.posterior_, self.draws, checkpoint is not None, problem.min_rank != problem.max_rank)
        if self.advice_ is not None:
            warnings.warn(self.advice_, ConvergenceWarning, stacklevel=5)

    def summary(self) -> pd.DataFrame:
        """The mean, Monte Carlo error, effective sample size and R-hat of each quantity in `posterior_`."""
        self._fitted()
        return summarise(self.posterior_)

    @property
    def rank_posterior_(self) -> pd.DataFrame:
        """Each rank that the chains visited, with its `probability` and the `mcse` of that, most probable first."""
        self._fitted()
        return rank_table(self.posterior_)

    @property
    def converged_(self) -> bool:
        self._fitted()
        return self.advice_ is None

    def describe(self) -> dict[str, Any]:
        facts, posterior = super().describe(), self.posterior_["posterior"]
        facts["rank_probability"] = float(np.equal(posterior["rank"].data, self.rank_).all(-1).mean())
        facts |= {"chains": posterior.sizes["chain"], "draws": posterior.sizes["draw"], "converged": self.converged_}
        return facts if self.converged_ else facts | {"advice": self.advice_}
