"""Forward validation: forecasts from fits to the past alone set the weight of each term, and the intervals."""

from dataclasses import dataclass, replace

import numpy as np

from daskreg.errors import InputError
from daskreg.estimators.base import Estimator
from daskreg.estimators.low_rank import LowRankModel
from daskreg.forecasting.recipe import FEWEST_WINDOWS
from daskreg.forecasting.residuals import fit_spread
from daskreg.forecasting.spread import Spread
from daskreg.forecasting.terms import TensorTerm, Terms
from daskreg.forecasting.training import Training
from daskreg.forecasting.trials import Trial
from daskreg.maths.blending import blend
from daskreg.maths.cycle import Seasons
from daskreg.maths.lagged import direct_broadcasts
from daskreg.maths.tensor import Array

_PRIOR_WEIGHTS = np.array([0.5, 0.5, 0.25])
_FOLDS, _STRETCHES = 3, 12


@dataclass(frozen=True)
class Fit:
    """`weights` is (terms, leads, variables), and `smoothing` that of the cycle, by variable."""

    terms: Terms
    spread: Spread
    weights: Array
    smoothing: Array
    seasons: Seasons


@direct_broadcasts()
def calibrate(training: Training) -> tuple[Fit, Estimator | None]:
    """Fit every term to the whole record, and weigh it by how it did out of sample."""
    record, recipe = training.record, training.recipe
    schema, spans = record.series.schema, len(record.spans)
    variable = schema.variable[: schema.target_cells]
    memory, model, fitted = training.memory(spans), None, None
    if recipe.model is not None and training.compression is not None:
        if (windows := len(training.origins) * record.series.member_count) < FEWEST_WINDOWS:
            raise InputError(
                f"Only {windows} forecasts have no gap among their lags and leads, too few to fit the model to. "
                "Use missing='impute'."
            )
        fitted = training.problem(spans, training.coefficients, memory).fit(recipe.model)
        model = fitted.model

    # A model that is found by search or by sampling is too slow to fit several times.
    folds = record.schedule.folds(_FOLDS if model is None or isinstance(model, LowRankModel) else 1)
    trials = [Trial.of(training, fitted, *fold) for fold in folds]
    membership = np.eye(variable.max() + 1)[variable[record.schedule.probes]]
    if recipe.root_weight is not None:
        membership *= recipe.root_weight[record.schedule.probes, None] ** 2
    grams = [gram @ membership for trial in trials for gram in trial.grams(_STRETCHES // len(trials))]
    prior = _PRIOR_WEIGHTS * [recipe.persistence, recipe.persistence, model is not None]
    weights = blend(np.array(grams).reshape(-1, 4, 4, recipe.window.horizon, membership.shape[1]), prior)

    by_cell = weights.take(variable, 2).astype(memory.weights.dtype)
    persistence = (memory.weights * by_cell[:2, None]).sum(0)
    terms = Terms(recipe.window, recipe.cycle, training.coefficients, memory.correlation, persistence)
    if fitted is not None:
        weight = by_cell[2] if variable.any() else by_cell[2, :, :1]
        terms = replace(terms, tensor=TensorTerm(fitted.problem.compression, fitted.model.regression_, weight))
    spread = fit_spread(training, terms, memory, trials, by_cell, fitted)
    seasons = Seasons.of(recipe.cycle.periods if recipe.seasonal else (), record.series.steps)
    return Fit(terms, spread, weights, training.smoothing, seasons), model
