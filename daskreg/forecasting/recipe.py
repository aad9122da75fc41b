"""A forecaster's settings, checked against the data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from daskreg.errors import InputError
from daskreg.estimators.base import Estimator
from daskreg.forecasting.compression import Plan
from daskreg.forecasting.series import Schema, Series
from daskreg.forecasting.tensor_term import prepare, window_layouts
from daskreg.maths.cycle import Cycle
from daskreg.maths.lagged import Window, complete_origins
from daskreg.maths.tensor import Array

FEWEST_WINDOWS = 10
_USUAL_LAGS = 3


@dataclass(frozen=True)
class Recipe:
    """Without a `model` there is no tensor term."""

    window: Window
    cycle: Cycle
    seasonal: bool
    trend: bool
    persistence: bool
    model: Estimator | None
    plan: Plan
    missing: str
    root_weight: Array | None

    def check(self, series: Series, advice: str = "Lower lags or horizon, or give a longer record.") -> None:
        """Refuse a series with too few stretches of lags and leads to learn from, or settings that do not suit it."""
        count = len(complete_origins(series.steps, self.window.offsets))
        if count < 2 or count * series.member_count < FEWEST_WINDOWS:
            raise InputError(
                f"Of {len(series):,} times at steps of {series.schema.clock.describe()}, only {count} have the lags "
                f"{self.window.lags} before them and {self.window.horizon} steps after them, and a fit needs "
                f"{FEWEST_WINDOWS}. {advice}"
            )
        # The fit makes the same check of the model, and only lazy data keeps it waiting.
        if self.model is not None and series.lazy:
            layouts = window_layouts(self.window, *self.plan.largest(series.schema))
            prepare(self.model, layouts, count * series.member_count)


def checked_window(lags: int | str | Sequence[int], horizon: int, series: Series) -> Window:
    for name, count in (("lags", lags), ("horizon", horizon)):
        if isinstance(count, Integral) and int(count) >= len(series):
            raise InputError(f"{name} is {count:,}, but the data has only {len(series):,} steps.")
    if isinstance(lags, str) and lags == "auto":
        windows = [Window(tuple(range(1, count + 1)), int(horizon)) for count in range(_USUAL_LAGS, 0, -1)]
        counts = [len(complete_origins(series.steps, window.offsets)) for window in windows]
        # Fewer lags where the runs of steps are so short that more would cost half the samples.
        enough = min(max(counts[-1] / 2 + 1, FEWEST_WINDOWS), counts[-1])
        return next(window for window, count in zip(windows, counts, strict=True) if count >= enough)
    given: Any = range(1, int(lags) + 1) if isinstance(lags, Integral) else lags
    listed = list(given) if isinstance(given, Iterable) else []
    if not listed or not all(isinstance(lag, Integral) and int(lag) > 0 for lag in listed):
        raise InputError(f"lags must be 'auto', a count or a list such as (1, 2, 12), from 1 up, not {lags!r}.")
    return Window(tuple(sorted(set(map(int, listed)))), int(horizon))


def checked_cycle(seasonal: bool | float | Sequence[float], schema: Schema) -> Cycle:
    """Even where the forecaster leaves out the cycle, the baselines of a backtest have it."""
    if isinstance(seasonal, bool):
        return Cycle(schema.clock.periods)
    periods = list(seasonal) if isinstance(seasonal, Iterable) else [seasonal]
    if not all(isinstance(period, Real) and 2 <= float(period) < np.inf for period in periods):
        raise InputError(f"seasonal must be True, False, or periods of at least 2 steps, not {seasonal!r}.")
    if not schema.dated:
        raise InputError("A seasonal cycle needs each step's place in it. Give the data a coordinate of time.")
    return Cycle(tuple(map(float, periods)))
