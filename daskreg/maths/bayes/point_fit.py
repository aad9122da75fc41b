"""The fast algorithm in full: Σ_E and the ranks in turn. It is also the sampler's pilot run."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from daskreg.maths.bayes.annealing import TEMPERATURES, anneal, paired_steps, single_steps
from daskreg.maths.bayes.ascent import converge
from daskreg.maths.bayes.data import Data, by_mode
from daskreg.maths.bayes.gibbs import sweep
from daskreg.maths.bayes.long_run import independent_cells, long_run_noise, sample_worth
from daskreg.maths.bayes.model import State, TuckerProblem
from daskreg.maths.bayes.noise import ModeCovariance, cell_variances, estimate_noise
from daskreg.maths.bayes.starts import generous_rank, spectral_start
from daskreg.maths.bayes.statistics import RESOLUTION
from daskreg.maths.bayes.units import Specification, Units, pose, standard_units
from daskreg.maths.tensor import Tucker

_SEARCH_ROUNDS, _NOISE_DRAWS = 2, 4
# A held-out error above both this share of the variance and this multiple of the training error is a failure.
_USELESS, _OVERFITTED = 0.8, 3.0


@dataclass(frozen=True)
class PointFit:
    problem: TuckerProblem
    units: Units
    state: State

    @property
    def coefficient(self) -> Tucker:
        return self.units.draws([self.state]).tucker(0)

    def in_units(self, units: Units, data: Data, specification: Specification) -> "PointFit":
        return PointFit(pose(data, specification, units), units, units.convert(self.state, self.units))

    def improved(self, tolerance: float, most_sweeps: int) -> "PointFit":
        return replace(self, state=converge(self.state, self.problem, tolerance, most_sweeps).state)

    def nearby_states(self, count: int, rng: Generator) -> list[State]:
        """A short chain at this rank. A sweep all but forgets the one before, so none is discarded."""
        problem, states = replace(self.problem, min_rank=self.state.rank, max_rank=self.state.rank), [self.state]
        for _ in range(count):
            states.append(sweep(states[-1], problem, rng)[0])
        return states[1:]


def pilot_fit(data: Data, specification: Specification, rng: Generator) -> PointFit:
    """Settle Σ_E and a rough rank.

    Signal that a fit misses would pass for noise, and whitening would then hide it for good. So the first
    search ignores correlations, which makes it overfit if anything, and its ranks are capped instead.
    """
    fit = _generous_fit(data, specification)
    caps = fit.state.rank
    searching = bool(single_steps(fit.problem))
    for _ in range(_SEARCH_ROUNDS if searching else 1):
        capped = replace(fit.problem, max_rank=caps)
        fit = replace(fit, state=anneal(fit.state, capped, single_steps(capped), (0.0,), rng))
        fit = _with_noise_of([fit.state], fit, data, specification, long_run=searching)
    if specification.noise is not None:
        return fit
    # A best fit leaves too little noise along its own directions. Posterior draws leave the right amount.
    fit = fit.improved(0.5, 4)
    fit = _with_noise_of(fit.nearby_states(_NOISE_DRAWS, rng), fit, data, specification)
    return _cautious_fit(fit, data, specification, rng) if _fits_the_noise(fit, data, specification) else fit


def map_fit(data: Data, specification: Specification, rng: Generator) -> PointFit:
    pilot = pilot_fit(data, specification, rng)
    problem = replace(pilot.problem, prior=replace(pilot.problem.prior, entry_cost=0.5))
    steps = single_steps(problem) + paired_steps(problem)
    state = anneal(pilot.state, problem, steps, TEMPERATURES, rng) if steps else pilot.state
    return PointFit(problem, pilot.units, state).improved(1e-2, 100)


def refit(data: Data, specification: Specification, fit: PointFit) -> PointFit:
    """The same rank and Σ_E, for `data` that differ a little from those of `fit`."""
    units = standard_units(data, fit.units.noise, fit.coefficient)
    return fit.in_units(units, data, specification).improved(1e-3, 20)


def _generous_fit(data: Data, specification: Specification) -> PointFit:
    """Cells may be in any units, which a Σ_E of variances alone evens out: first Y's, then the residuals'.

    A stated Σ_E says itself which components matter most, and so which a low rank should keep.
    """
    stated = specification.noise and tuple(ModeCovariance(mode.scales) for mode in specification.noise)
    units = standard_units(data, stated or estimate_noise(by_mode(data.cell_squares), data.observations))
    problem = pose(data, specification, units)
    fit = PointFit(problem, units, spectral_start(problem, generous_rank(problem))).improved(0.5, 4)
    noise = specification.noise or estimate_noise(by_mode(data.residual_squares(fit.coefficient)), data.observations)
    return fit.in_units(standard_units(data, noise, fit.coefficient), data, specification)


def _fits_the_noise(fit: PointFit, data: Data, specification: Specification) -> bool:
    """Whether such a fit, though close, predicts a held-out block little better than the mean does.

    Input factors with more entries than there are samples can match any one pattern of Y. If the noise lies in
    a few patterns they do, and leave residuals that say nothing of it.
    """
    inputs = len(data.statistics.input_shape)
    if data.split is None or 2 * sum(factor.size for factor in fit.state.factors[:inputs]) < data.samples:
        return False
    training, held_out = data.split()
    if not training.observations:
        return False
    units = replace(standard_units(training, fit.units.noise, fit.coefficient), worth=fit.units.worth)
    problem = pose(training, specification, units)
    start = spectral_start(problem, fit.state.rank)
    coefficient = PointFit(problem, units, start).improved(0.5, 15).coefficient
    weights = 1 / cell_variances(fit.units.noise)
    error, spread = (np.vdot(weights, part) for part in (held_out.residual_squares(coefficient), held_out.cell_squares))
    claimed = np.vdot(weights, data.residual_squares(fit.coefficient)) * held_out.samples / data.samples
    return bool(error > _USELESS * spread and error > _OVERFITTED * claimed)


def _cautious_fit(fit: PointFit, data: Data, specification: Specification, rng: Generator) -> PointFit:
    """Take for noise all that X's leading components do not explain, and count only its independent values."""
    nothing = replace(fit.state, core=np.zeros_like(fit.state.core))
    units, scores = _with_noise_of([nothing], fit, data, specification).units, data.scores(fit.units.draws([nothing]))
    share = independent_cells(scores, units.noise, data.contrast_freedom) * data.samples / data.observations
    units = replace(units, worth=min(units.worth, share))
    problem = pose(data, specification, units)
    start = spectral_start(problem, problem.min_rank)
    return PointFit(problem, units, anneal(start, problem, single_steps(problem), (0.0,), rng))


def _with_noise_of(
    states: list[State], fit: PointFit, data: Data, specification: Specification, long_run: bool = True
) -> PointFit:
    """`fit`, posed with the Σ_E that the residuals of `states` suggest.

    The `long_run` corrections weigh the evidence, so a provisional fit needs them only to choose ranks.
    """
    draws = fit.units.draws(states)
    last, used = draws.tucker(-1), specification.noise or data.residual_noise(draws)[1]
    if specification.noise is not None or data.contrasts is None or not long_run:
        return fit.in_units(standard_units(data, used, last), data, specification)
    noise, scores, freedom = used, data.scores(draws), data.contrast_freedom
    used = long_run_noise(noise, scores, freedom, data.output_grams)
    units = standard_units(data, used, last)
    variance = max(units.y_scale**2 - data.whitened_gain(used, last) / data.observations, RESOLUTION * units.y_scale**2)
    worth = sample_worth(noise, used, scores, freedom, variance)
    return fit.in_units(replace(units, worth=worth), data, specification)
