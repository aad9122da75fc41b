"""Which rows of a series serve which purpose in a fit. Only its steps and its size decide."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from dask.utils import format_bytes

from daskreg.engine.scheduler import available_resources
from daskreg.errors import TooLargeError
from daskreg.forecasting.series import Series
from daskreg.maths.cycle import Cycle
from daskreg.maths.lagged import Window, complete_origins, rows_at
from daskreg.maths.tensor import Array, Shape

# The first half of the record is one span, and the second half is cut into this many.
_SPANS = 6
_SAMPLE_VALUES, _FEWEST_SAMPLE_ROWS, _MOST_SAMPLE_ROWS = 1 << 23, 256, 4096
_VALIDATION_VALUES, _FEWEST_ORIGINS, _MOST_ORIGINS = 1 << 20, 48, 4096
_MOST_PROBES, _FEWEST_PROBES = 1024, 64
_ALWAYS_FITS = 1 << 28
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Schedule:
    """Forward validation fits to the rows before an edge, and forecasts the `probes` from the `origins` after it.

    Attributes
    ----------
    edges : the first row of each span, and last the number of rows.
    sample : rows from all of the record, which give the scales and patterns of the cells.
    probes : the target cells or, of a large field, some cells from all over each variable.
    origins, windows : the rows from which the validation forecasts start, and all that they read or predict.
    """

    edges: Shape
    sample: Array
    probes: Array
    origins: Array
    windows: Array

    @classmethod
    def of(cls, series: Series, window: Window) -> "Schedule":
        steps, half, members = series.steps, len(series) // 2, series.member_count
        edges = tuple(sorted({0, *np.linspace(half, len(series), _SPANS + 1).astype(int).tolist()}))
        count = max(_SAMPLE_VALUES // series.row_values, _FEWEST_SAMPLE_ROWS // members, _FEWEST_ORIGINS)
        sample = _spread_out(np.arange(len(series)), min(count, _MOST_SAMPLE_ROWS))

        variable = series.schema.variable[: series.schema.target_cells]
        groups = [np.flatnonzero(variable == number) for number in range(variable.max() + 1)]
        shares = [max(_FEWEST_PROBES, _MOST_PROBES * len(cells) / len(variable)) for cells in groups]
        probes = np.sort(np.concatenate(list(map(_spread_out, groups, shares))))

        origins = complete_origins(steps, window.inputs)
        origins = origins[(origins >= half - 1) & (origins < len(series) - 1)]
        count = _VALIDATION_VALUES // (members * len(probes) * window.horizon)
        origins = _spread_out(origins, min(max(count, _FEWEST_ORIGINS), _MOST_ORIGINS))
        rows = rows_at(steps, steps[origins, None] + window.offsets)
        return cls(edges, sample, probes, origins, np.unique(rows[rows >= 0]))

    def folds(self, count: int) -> list[tuple[int, Array]]:
        """Up to `count` validation fits: the number of spans that each is fitted to, and its origins."""
        spans = len(self.edges) - 1
        firsts = np.unique(np.linspace(1, spans, count + 1).astype(int)).tolist()
        folds = [
            (first, self.origins[(self.origins >= self.edges[first] - 1) & (self.origins < self.edges[last] - 1)])
            for first, last in pairwise(firsts)
        ]
        return [fold for fold in folds if len(fold[1])]


def check_memory(series: Series, window: Window, cycle: Cycle, features: int) -> None:
    """Refuse a field for which the calling process could not hold the sample and each cell's moments and weights."""
    schedule, cells = Schedule.of(series, window), len(series.schema.variable)
    moments = 2 * len(schedule.edges) * (cycle.size + 2 * len(window.distances))
    weights = 6 * len(window.lags) * len(window.offsets) + 4 * features
    needed = 4 * len(schedule.sample) * series.row_values * series.dtype.itemsize + 8 * (moments + weights) * cells
    if needed > _ALWAYS_FITS and needed > (available := available_resources().client_memory):
        raise TooLargeError(
            f"A forecaster of {series.row_values:,} values a step needs about {format_bytes(needed)} in the calling "
            f"process, which has {format_bytes(available)}. Coarsen the field, lower horizon, or use more memory."
        )


def _spread_out(items: Array, count: float) -> Array:
    """About `count` of `items`, evenly but in step with no cycle."""
    return np.asarray(items[np.arange(len(items)) * _GOLDEN % 1 * len(items) < count])
