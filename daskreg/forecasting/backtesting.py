"""Evidence of skill: refit at rolling origins, and score what follows each beside the baselines."""

from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import clone

from daskreg.errors import InputError
from daskreg.estimators.settings import check_level, check_whole_number
from daskreg.forecasting.baselines import Baselines
from daskreg.forecasting.clock import show
from daskreg.forecasting.forecaster import Forecaster
from daskreg.forecasting.results import SYSTEMS, Backtest
from daskreg.forecasting.scoring import score
from daskreg.forecasting.series import Series
from daskreg.forecasting.training import Record
from daskreg.labels.arrays import Data
from daskreg.maths.lagged import complete_origins
from daskreg.maths.scores import SUMS

_USUAL_ORIGINS = 5


def backtest(
    forecaster: Forecaster,
    data: Data,
    *,
    origins: int | Sequence[Any] = _USUAL_ORIGINS,
    start: Any = None,
    every: int = 1,
    level: float = 0.9,
    cell_weight: Data | None = None,
) -> Backtest:
    """Fit a copy of `forecaster` to the data up to each origin, and forecast from every time until the next.

    Parameters
    ----------
    origins : how many fits to make, evenly spaced, or the last time that each may see.
    start : the first of the evenly spaced origins, such as "2010". By default the middle of the record.
    every : forecast from every so many times only, which is that much quicker.
    level : of the intervals whose coverage is scored.
    cell_weight : "coslat", a coordinate's name or an array. It weighs the cells in the fits and in the scores.
    """
    if not isinstance(forecaster, Forecaster):
        raise InputError(f"backtest needs a Forecaster, then the data; it got a {type(forecaster).__name__}.")
    check_level(level)
    check_whole_number(every, "every", 1)
    forecaster = clone(forecaster)
    if "model__checkpoint" in forecaster.get_params():
        forecaster.set_params(model__checkpoint=None)
    series, recipe = forecaster.prepare(data, cell_weight)
    stops = _stops(series, origins, start)
    window, schema = recipe.window, series.schema
    recipe.check(series.until(stops[0]), "That is all the first origin sees: start later, or lower lags or horizon.")

    series, usable = series.loaded_if_small(), complete_origins(series.steps, window.inputs)
    usable = usable[(usable >= stops[0] - 1) & (usable < len(series) - 1)][::every]
    sums, fits = np.zeros((len(SYSTEMS), SUMS, window.horizon, schema.target_cells)), []
    for record, ends in zip(Record.of_each(series, stops, recipe), pairwise([*stops, len(series)]), strict=True):
        fits.append(clone(forecaster).fit_record(record, recipe))
        if len(rows := usable[(usable >= ends[0] - 1) & (usable < ends[1] - 1)]):
            sums += score(fits[-1].fit_, Baselines.of(record, recipe), series, rows, level, recipe.missing == "raise")
    if not sums[0, 0].any():
        raise InputError(f"Nothing after the first origin, {show(series.times[stops[0] - 1])}, can be scored.")
    weights = np.ones(schema.target_cells) if recipe.root_weight is None else recipe.root_weight**2
    return Backtest(tuple(fits), series.times[np.array(stops) - 1], series.times[usable], level, sums, weights)


def _stops(series: Series, origins: int | Sequence[Any], start: Any) -> list[int]:
    """How many rows each fit sees."""
    index = xr.IndexVariable("time", series.times).to_index()

    def rows_until(time: Any) -> int:
        try:
            label = float(time) if series.times.dtype.kind in "iuf" else str(time) if isinstance(time, int) else time
            stop = int(index.slice_indexer(None, label).stop)
        except (KeyError, TypeError, ValueError):
            stop = 0
        if not 0 < stop < len(series):
            raise InputError(
                f"An origin must be a time from {show(series.times[0])} to before {show(series.times[-1])}, "
                f"not {time!r}."
            )
        return stop

    if isinstance(origins, Integral):
        check_whole_number(origins, "origins", 1)
        first = len(series) // 2 if start is None else rows_until(start)
        if int(origins) > max(len(series) - first, _USUAL_ORIGINS):
            raise InputError(
                f"origins={origins} asks for that many fits, but only {len(series) - first:,} steps follow the first. "
                f"To fit up to a time, give a list, as in origins=[{origins}]."
            )
        return sorted(set(np.linspace(first, len(series), int(origins) + 1).astype(int)[:-1].tolist()))
    if start is not None or isinstance(origins, str) or not np.size(origins):
        raise InputError("origins must be a number of fits, which begin at start, or else a list of times.")
    return sorted(
        set(map(rows_until, np.asarray(origins, object) if isinstance(origins, list) else np.asarray(origins)))
    )
