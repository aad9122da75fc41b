"""How much to smooth each variable's cycle and to shrink its trend, by forecasting each span from those before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from daskreg.maths.blending import shrunk_weight
from daskreg.maths.cycle import LONGEST_EXACT_PERIOD, OFF, Cycle, CycleMoments, cell_groups, penalised_inverse
from daskreg.maths.tensor import Array

# From the simplest model to the freest, so that a tie goes to the simpler.
_STIFFNESSES = np.r_[OFF, 10 ** np.arange(5, -3.1, -0.5), 1e-6]
_GROUPS_TO_VALIDATE = 16
_BATCH_VALUES = 1 << 17


@dataclass(frozen=True)
class _Trials:
    """Fits to the past, each scored on the span that follows. One entry for each span and group of cells."""

    variable: Array
    span: Array
    longest: Array
    past: Array  # DᵀD
    future: Array  # DᵀD
    past_past: Array  # Σ Dᵀx xᵀD over the group's cells
    past_future: Array

    def errors(self, cycle: Cycle, smoothing: Array, column: int, candidates: Array) -> Array:
        """The squared error less a constant, Σ βᵀ (DᵀD β − 2 Dᵀx), with each of `candidates` in a `column` of
        `smoothing`: (candidates, spans, variables).
        """
        smoothings = np.tile(smoothing[self.variable], (len(candidates), 1, 1))
        smoothings[..., column] = candidates[:, None]
        totals, step = np.zeros((len(candidates), self.span.max() + 1, len(smoothing))), _BATCH_VALUES // self.past.size
        for start in range(0, len(candidates), step + 1):
            batch = slice(start, start + step + 1)
            inverse = penalised_inverse(self.past, cycle.penalty(smoothings[batch], self.past, self.longest))
            errors = (inverse * (self.future @ inverse @ self.past_past - 2 * self.past_future.mT)).sum((2, 3))
            np.add.at(totals[batch].transpose(1, 2, 0), (self.span, self.variable), errors.T)
        return totals


def _trials(spans: Sequence[CycleMoments], variable: Array) -> _Trials | None:
    pasts = list(accumulate(spans))
    counts, centre = pasts[-1].counts, pasts[-1].means
    longests = [past.longest for past in pasts]
    by_variable: dict[int, list[Array]] = {}
    for cells in cell_groups(variable, pasts[-1].pattern):
        by_variable.setdefault(variable[cells[0]], []).append(cells)
    entries = []
    for index, groups in by_variable.items():
        groups = sorted(groups, key=lambda cells: -len(cells) * counts[cells[0]])[:_GROUPS_TO_VALIDATE]
        for span, (past, future, longest) in enumerate(zip(pasts[:-1], spans[1:], longests, strict=False)):
            grams = past.grams[[past.pattern[cells[0]] for cells in groups]]
            # A record that has hardly begun says little about how to treat a long one.
            fewest = grams[:, 0, 0].max() / 4
            for cells, gram in zip(groups, grams, strict=True):
                if gram[0, 0] > fewest:
                    before, after = past.centred_cross(cells, centre), future.centred_cross(cells, centre)
                    following = future.grams[future.pattern[cells[0]]]
                    entries.append((index, span, longest, gram, following, before @ before.T, before @ after.T))
    return _Trials(*map(np.array, zip(*entries, strict=True))) if entries else None


def _switched_off(cycle: Cycle, variable: Array) -> Array:
    return np.tile([0, *[OFF] * len(cycle.periods)], (variable.max() + 1, 1)).astype(float)


def choose_smoothing(
    cycle: Cycle, spans: Sequence[CycleMoments], variable: Array, seasonal: bool, trend: bool, longest: float = np.inf
) -> Array:
    """For each variable, the smoothing that best predicts each of `spans` from all those before it.

    Periods above `longest` stay switched off.
    """
    smoothing = _switched_off(cycle, variable)
    columns = [1 + index for index in np.argsort(cycle.periods) if seasonal and cycle.periods[index] <= longest]
    if not (columns or trend) or (trials := _trials(spans, variable)) is None:
        return smoothing
    for column in columns:
        smoothing[:, column] = _STIFFNESSES[trials.errors(cycle, smoothing, column, _STIFFNESSES).sum(1).argmin(0)]
    if trend:
        errors = trials.errors(cycle, smoothing, 0, np.array([0, 0.5, 1]))
        smoothing[:, 0] = [shrunk_weight(*by_span) for by_span in errors.transpose(2, 0, 1)]
    return smoothing


def customary_smoothing(cycle: Cycle, spans: Sequence[CycleMoments], variable: Array, length: int) -> Array:
    """The smoothing of a climatology as people compute it, for a record that spans `length` steps.

    There is no trend. Months or hours that were seen often enough get their plain means, and the rest is smoothed.
    """
    plain = [1 + index for index, period in enumerate(cycle.periods) if period <= min(LONGEST_EXACT_PERIOD, length / 3)]
    smoothing = choose_smoothing(cycle, spans, variable, seasonal=len(plain) < len(cycle.periods), trend=False)
    smoothing[:, plain] = _STIFFNESSES[-1]
    return smoothing
