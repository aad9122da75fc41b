"""One step of forward validation: every term fitted to the past alone, and its forecasts of what followed."""

from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise

import numpy as np

from daskreg.forecasting.tensor_term import FittedModel
from daskreg.forecasting.terms import History, Terms
from daskreg.forecasting.training import Memory, Training
from daskreg.maths.buffers import scratch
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
    values: list[Array]
    seen: Array

    @classmethod
    def of(cls, training: Training, fitted: FittedModel | None, spans: int, origins: Array) -> "Trial":
        record, window = training.record, training.recipe.window
        coefficients, whole, probes = training.cycle(spans), training.memory(spans), record.schedule.probes
        memory = Memory(*(part.take(probes, -1) for part in (whole.variance, whole.correlation, whole.weights)))
        terms = Terms(
            window, training.recipe.cycle, coefficients.take(probes, 1), memory.correlation, memory.weights[0]
        )
        windows = record.probed(record.series.steps[origins], window.offsets)
        anomalies = terms.anomalies(windows)
        history, observed = terms.history(windows, anomalies), terms.observed(windows, anomalies)

        recent, tensor = history.anomalies, scratch(observed.shape, observed.dtype)
        if fitted is not None and len((problem := training.problem(spans, coefficients, whole)).origins) > 1:
            features = problem.predict(fitted.refit(problem), origins).astype(tensor.dtype, copy=False)
            patterns = problem.compression.patterns.take(probes, 1)
            np.matmul(features.reshape(-1, len(patterns)), patterns, out=tensor.reshape(-1, len(probes)))
        else:
            tensor.fill(0)
        values = [*(persist(weights, recent) for weights in memory.weights), tensor]
        # A station that has only just opened says little about the others.
        counts = record.pasts[spans - 1].counts[probes]
        seen = np.isfinite(observed) & (counts >= counts.max() / 10)
        if not seen.all():
            observed, unseen = np.where(seen, observed, 0), ~seen
            for term in values:
                np.copyto(term, 0, where=unseen)
        return cls(memory, history, [*values, observed], seen)

    def grams(self, most: int) -> Array:
        """The products of `values` in each stretch of time: (stretches, terms + 1, terms + 1, leads, cells).

        Forecasts less than a horizon apart verify on the same observations, so no stretch is shorter.
        """
        count, (forecasts, horizon, cells) = len(self.values), self.seen.shape
        stretches = np.clip(np.ptp(self.history.steps) // horizon, 1, most)
        grams = np.empty((stretches, count, count, horizon, cells), self.values[0].dtype)
        edges = np.linspace(0, forecasts, stretches + 1).astype(int)
        for gram, (start, stop) in zip(grams, pairwise(edges), strict=True):
            values = [term[start:stop] for term in self.values]
            for left, right in combinations_with_replacement(range(count), 2):
                gram[right, left] = np.einsum("nhc,nhc->hc", values[left], values[right], out=gram[left, right])
        return grams

    def errors(self, weights: Array) -> Array:
        """What was observed, less the terms with these (terms, leads, cells) `weights`."""
        errors, term = (scratch(self.seen.shape, self.values[0].dtype) for _ in range(2))
        left = self.values[-1]
        for values, weight in zip(self.values, weights, strict=False):
            left = np.subtract(left, np.multiply(values, weight, out=term), out=errors)
        return errors
