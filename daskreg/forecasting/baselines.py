"""The forecasts that a system has to beat, fitted to the same past as the system."""

from dataclasses import dataclass

import numpy as np

from daskreg.forecasting.recipe import Recipe
from daskreg.forecasting.spread import Spread
from daskreg.forecasting.terms import Terms
from daskreg.forecasting.training import Record, scanner
from daskreg.maths.cycle import fit_cycle
from daskreg.maths.persistence import autocorrelation
from daskreg.maths.smoothing import customary_smoothing
from daskreg.maths.tensor import Array

BASELINES = ("climatology", "persistence", "damped persistence")


@dataclass(frozen=True)
class Baselines:
    """Each is `climatology` plus w times the latest anomaly, for the (leads, cells) `weights` w = 0, 1 and the
    correlation ρ with the lead.

    Their errors are taken to be normal, with the variance σ² (1 − 2wρ + w²) that they had in the record.
    """

    climatology: Terms
    weights: list[Array]
    spreads: list[Spread]

    @classmethod
    def of(cls, record: Record, recipe: Recipe) -> "Baselines":
        series, window, cycle = record.series, recipe.window, recipe.cycle
        variable, targets = series.schema.variable, series.schema.target_cells
        smoothing = customary_smoothing(cycle, record.spans, variable, series.steps[-1] - series.steps[0] + 1)
        coefficients = fit_cycle(cycle, record.pasts[-1], smoothing, variable)
        changes = scanner(record, recipe, coefficients).scan(series).changes
        variance, correlation = autocorrelation(np.sum(list(changes.values()), 0))
        ahead = window.between(correlation[:, :targets], window.inputs[:1], window.leads)[0]
        weights = [np.zeros_like(ahead), np.ones_like(ahead), ahead]
        scales = [np.sqrt(variance[:targets] * np.maximum(1 - 2 * weight * ahead + weight**2, 0)) for weight in weights]
        climatology = Terms(window, cycle, coefficients, correlation, np.empty((0, *ahead.shape)))
        return cls(climatology, weights, list(map(Spread.normal, scales)))
