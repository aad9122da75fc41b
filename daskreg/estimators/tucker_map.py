"""The fast algorithm: the most probable Tucker coefficient and ranks."""

import numpy as np

from daskreg.engine.threads import blas_threads
from daskreg.estimators.priors import NoiseSetting, Prior
from daskreg.estimators.settings import InputRank, Rank
from daskreg.estimators.tucker import TuckerModel
from daskreg.estimators.tucker_space import TuckerSpace
from daskreg.maths.bayes.canonical import identified_rank, principal_form
from daskreg.maths.bayes.point_fit import map_fit
from daskreg.maths.bayes.units import Specification
from daskreg.storage.replacing import Location

_INTERVAL_DRAWS = 40


class TuckerMAP(TuckerModel):
    """Tensor-on-tensor regression with a Tucker coefficient, by maximum a posteriori (Wang and Xu).

    The model, parameters and attributes are those of `BayesianTucker`, without the chains and their
    diagnostics. Ranks are searched by annealing. Intervals come from a few sweeps of the sampler at the chosen
    rank, so they leave out the uncertainty in the rank, and those of coefficients are rough.
    """

    def __init__(
        self,
        rank: Rank = "auto",
        *,
        noise: NoiseSetting = "separable",
        prior: Prior | None = None,
        random_state: int | None = 0,
        fit_intercept: bool = True,
        missing: str = "raise",
        strategy: str = "auto",
        input_rank: InputRank = None,
        checkpoint: Location | None = None,
    ) -> None:
        self.rank, self.noise, self.prior, self.random_state = rank, noise, prior, random_state
        self.fit_intercept, self.missing, self.strategy, self.input_rank = fit_intercept, missing, strategy, input_rank
        self.checkpoint = checkpoint

    def _solve(self, space: TuckerSpace, specification: Specification) -> None:
        rng = np.random.default_rng(self._seed())
        with blas_threads():
            fit = map_fit(space.data, specification, rng)
            states = fit.nearby_states(_INTERVAL_DRAWS, rng)
            variances = np.array([state.noise_variance for state in states]) * fit.units.y_scale**2
            predictive = space.predictive(fit.units.draws(states), variances, specification.noise, fit.units.worth)
            coefficient, rank = fit.coefficient, identified_rank(np.array(fit.state.rank), specification.min_rank)
            principal = principal_form(coefficient, tuple(rank.tolist()))
            self._adopt_fit(space, space.regression(coefficient), principal, predictive, fit.units.worth)
