"""One step of forward validation: every term fitted to the past alone, and its forecasts of what followed."""

from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise

import numpy as np

from daskreg.forecasting.tensor_term import FittedModel
from daskreg.forecasting.terms import History, Terms
from daskreg.forecasting.training import Memory, Training
from daskreg.maths.persistence import persist
from daskreg.maths.tensor import Array

TERMS = ("own persistence", "pooled persistence", "tensor")


@dataclass(frozen=True)
class Trial:
    """The forecasts of the probes from `history` by a fit to the rows before it, which found this `memory`.

    `values` holds the (n, leads, cells) anomalies of each of `TERMS` and then those observed, and is zero where
    nothing was `seen`.
    """

    memory: Memory
    history: History
    values: Array
    seen: Array

    @classmethod
    def of(cls, training: Training, fitted: FittedModel | None, spans: int, origins: Array) -> "Trial":
        record, window = training.record, training.recipe.window
        probes, steps = record.schedule.probes, record.series.steps[origins]
        coefficients, whole = training.cycle(spans), training.memory(spans)
        memory = Memory(whole.variance[probes], whole.correlation[:, probes], whole.weights[..., probes])
        terms = Terms(window, training.recipe.cycle, coefficients[:, probes], memory.correlation, memory.weights[0])
        recent, observed = np.split(record.probed(steps[:, None] + window.offsets), [len(window.lags)], axis=1)
        history = terms.history(steps.repeat(record.series.member_count), recent)

        values = np.zeros((len(TERMS) + 1, *observed.shape), observed.dtype)
        values[0], values[1] = (persist(weights, history.anomalies) for weights in memory.weights)
        if fitted is not None and len((problem := training.problem(spans, coefficients, whole)).origins) > 1:
            features = problem.predict(fitted.refit(problem), origins).astype(values.dtype, copy=False)
            patterns = problem.compression.patterns.take(probes, 1)
            np.matmul(features.reshape(-1, len(patterns)), patterns, out=values[2].reshape(-1, len(probes)))
        np.subtract(observed, terms.climate(history.steps, values.dtype), out=values[-1])
        # A station that has only just opened says little about the others.
        counts = record.pasts[spans - 1].counts[probes]
        seen = np.isfinite(values[-1]) & (counts >= counts.max() / 10)
        if not seen.all():
            np.copyto(values, 0, where=~seen)
        return cls(memory, history, values, seen)

    def grams(self, most: int) -> Array:
        """The products of `values` in each stretch of time: (stretches, terms + 1, terms + 1, leads, cells).

        Forecasts less than a horizon apart verify on the same observations, so no stretch is shorter.
        """
        count, forecasts, horizon, cells = self.values.shape
        stretches = np.clip(np.ptp(self.history.steps) // horizon, 1, most)
        grams = np.empty((stretches, count, count, horizon, cells), self.values.dtype)
        edges = np.linspace(0, forecasts, stretches + 1).astype(int)
        for gram, (start, stop) in zip(grams, pairwise(edges), strict=True):
            values = self.values[:, start:stop]
            for left, right in combinations_with_replacement(range(count), 2):
                gram[left, right] = gram[right, left] = np.einsum("nhc,nhc->hc", values[left], values[right])
        return grams

    def errors(self, weights: Array) -> Array:
        """What was observed, less the terms with these (terms, leads, cells) `weights`."""
        return np.asarray(self.values[-1] - np.einsum("knhc,khc->nhc", self.values[:-1], weights))
