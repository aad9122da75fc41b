"""Fitting an estimator to what persistence leaves of the features, from their lags."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np
import xarray as xr
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from daskreg.engine.mapping import CHUNK_BYTES, map_rows
from daskreg.engine.segments import AnyArray
from daskreg.estimators.base import Estimator
from daskreg.estimators.folds import Folds
from daskreg.estimators.kernel import KernelHOLRR
from daskreg.estimators.labeled_moments import LabeledMoments
from daskreg.estimators.linear import HOLRR, LinearModel, ReducedRank
from daskreg.estimators.low_rank import LowRankModel
from daskreg.estimators.planning import Needs
from daskreg.estimators.problem import Problem
from daskreg.forecasting.compression import Compression
from daskreg.forecasting.series import LAG, LEAD
from daskreg.labels.axes import Axes
from daskreg.labels.layout import Field, Layout
from daskreg.maths.accumulator import Accumulator
from daskreg.maths.gaps import Gaps
from daskreg.maths.grams import Modes
from daskreg.maths.holrr import solve_holrr
from daskreg.maths.lagged import Window, regression_moments, rows_at, window_products
from daskreg.maths.moments import Moments, training_moments
from daskreg.maths.search import search
from daskreg.maths.tally import Tally
from daskreg.maths.tensor import Array

_SAMPLE, _FEATURE = "window", "feature"
# Past this many values in a window, the estimator's own strategies need less memory than all their products.
_WIDEST_WINDOW = 3072
_FEW_WINDOWS = 512
_VALIDATION_SWEEPS = 150
# In mean eigenvalues. Where full rank finds no skill, a larger ridge would hide any that a low rank can find.
_STIFFEST = 10


@dataclass(frozen=True)
class LaggedProblem:
    """X is the lags of the (rows, members, features) `features` at each of `origins`. Y is the targets' leads,
    less X @ `known`.
    """

    features: Array
    steps: Array
    origins: Array
    window: Window
    compression: Compression
    known: Array

    @property
    def samples(self) -> int:
        return int(len(self.origins) * self.features.shape[1])

    def fit(self, model: Estimator) -> "FittedModel":
        """A copy of `model`, fitted. No step is on both sides of its cross-validation, if the record allows."""
        model = clone(model)
        model.missing, members = "raise", self.features.shape[1]
        if isinstance(model, LowRankModel):
            model.gap = max(model.gap, min(self.window.reach, len(self.origins) // (4 * max(model.cv, 1))))
        layouts = window_layouts(self.window, self.compression.modes, self.features.shape[2])
        groups = self.origins.repeat(members) if members > 1 else None
        problem, needs = prepare(model, layouts, self.samples, groups)
        modes = None
        if self._suits_moments(needs):
            modes = Modes(layouts[1].shape, needs.gram_axes, full=needs.full_outputs)
            _fit_moments(model, LabeledMoments(*layouts, self._tally(problem.folds, modes)))
        else:
            model.fit(self._windows(layouts[0], 0), self._windows(layouts[1], 1), _SAMPLE, groups=groups)
        model.moments_ = None
        return FittedModel(self, model, modes)

    def _suits_moments(self, needs: Needs) -> bool:
        exact = needs.strategy in ("auto", "primal") and needs.input_ranks is None and needs.landmarks is None
        return exact and len(self.window.offsets) * self.features.shape[2] <= _WIDEST_WINDOW

    def _tally(self, folds: Folds | None, modes: Modes) -> Tally:
        fold = np.zeros(len(self.origins), int) if folds is None else folds.of(np.arange(len(self.origins)))
        parts = {int(number): self.moments(self.origins[fold == number], modes) for number in np.unique(fold)}
        return Tally(parts, *[_masked(unused, self.samples) for unused in self._unused()])

    def moments(self, origins: Array, modes: Modes) -> Moments:
        """The moments of X and Y at some of the origins. The lag structure pays where they are many, in long runs."""
        (_, members, count), targets = self.features.shape, len(self.compression.patterns)
        spare = origins[-1] - origins[0] + 2 * self.window.reach - len(origins)
        spare += self.window.reach * np.count_nonzero(np.diff(self.steps[origins]) > np.diff(origins))
        if (len(origins) - 3 * spare) * members < _FEW_WINDOWS:
            accumulator, samples = Accumulator(modes, None, None), (origins[:, None] * members + range(members)).ravel()
            for start in range(0, len(samples), _FEW_WINDOWS):
                accumulator.add(*self._rows(samples[start : start + _FEW_WINDOWS]), None)
            return accumulator.finish()
        mean, products = window_products(self.features, self.steps, origins, self.window.offsets)
        if targets < count:
            wanted = np.r_[np.ones(len(self.known), bool), np.tile(np.arange(count) < targets, self.window.horizon)]
            mean, products = mean[wanted], products[np.ix_(wanted, wanted)]
        return regression_moments(mean, products, len(origins) * members, self.known, modes)

    def _unused(self) -> tuple[Array, Array]:
        """The cells of X and of Y that are always zero."""
        unused, targets = self.compression.unused, len(self.compression.patterns)
        return np.tile(unused, len(self.window.lags)), np.tile(unused[:targets], self.window.horizon)

    def _rows(self, samples: Array) -> tuple[Array, Array]:
        """X and Y, where `samples` counts the members of every row."""
        origin, member = np.divmod(samples[:, None], self.features.shape[1])
        rows, lags = rows_at(self.steps, self.steps[origin] + self.window.offsets), len(self.window.lags)
        x = self.features[rows[:, :lags], member].reshape(len(samples), -1)
        y = self.features[rows[:, lags:], member, : len(self.compression.patterns)].reshape(len(samples), -1)
        y -= x @ self.known
        return x, y

    def _windows(self, layout: Layout, side: int) -> xr.DataArray:
        """X or Y itself. Unless it is small, each piece is formed when it is needed."""
        members, row_bytes = self.features.shape[1], 8 * len(self.window.offsets) * self.features.shape[2]
        samples: AnyArray = (self.origins[:, None] * members + range(members)).ravel()
        if len(samples) * row_bytes > CHUNK_BYTES:
            import dask.array as da

            samples = da.from_array(samples, CHUNK_BYTES // 4 // row_bytes + 1)
        return _labeled(map_rows(partial(self._side, side), [samples], layout.shape, row_bytes=row_bytes), layout)

    def _side(self, side: int, samples: Array) -> Array:
        return np.where(self._unused()[side], np.nan, self._rows(samples.ravel())[side])

    def predict(self, function: Callable[[Array], Array], origins: Array) -> Array:
        """What a `function` of X forecasts of the target features, as (origins × members, leads, features)."""
        lags = self.features[rows_at(self.steps, self.steps[origins, None] + self.window.inputs)].swapaxes(1, 2)
        forecasts = function(lags.reshape(-1, lags.shape[2] * lags.shape[3]))
        return np.where(np.isnan(forecasts), 0, forecasts).reshape(len(forecasts), self.window.horizon, -1)


class FittedModel(NamedTuple):
    """`modes` are those of the moments that `model` was fitted from, or None if it took X and Y themselves."""

    problem: LaggedProblem
    model: Estimator
    modes: Modes | None

    def refit(self, problem: LaggedProblem) -> Callable[[Array], Array]:
        """Y from X, by a fit for validation: with what the model chose by cross-validation, or from one short chain."""
        model = self.model
        if isinstance(model, LinearModel) and self.modes is not None:
            moments = training_moments([problem.moments(problem.origins, self.modes)], model.fit_intercept)
            coefficients = solve_holrr(moments, model.choice_.rank, model.ridge_).tucker.expand()
            return lambda x: (x - moments.x_mean) @ coefficients.reshape(len(coefficients), -1) + moments.y_mean
        settings = model.get_params(deep=False)
        chosen: dict[str, object] = {"checkpoint": None, "chains": 1}
        chosen |= {name: min(settings[name], _VALIDATION_SWEEPS) for name in ("warmup", "draws") if name in settings}
        if isinstance(model, LowRankModel):
            rank = list(model.regression_.tucker.rank)
            if isinstance(model, KernelHOLRR):
                rank[0] = min(rank[0], problem.samples)
                chosen |= {"gamma": model.gamma_}
            chosen |= {"ridge": model.ridge_, "rank": rank[0] if isinstance(model, ReducedRank) else tuple(rank)}
        model = clone(model).set_params(**{name: chosen[name] for name in chosen if name in settings})
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # only its mean is used
            return problem.fit(model).model.regression_.predict


def _fit_moments(model: Estimator, moments: LabeledMoments) -> None:
    """Where both are free, the ridge is chosen at full rank and the ranks at that ridge.

    That forecasts as well as a search over every pair, which costs an eigenproblem for each ridge and fold.
    """
    if isinstance(model, HOLRR | ReducedRank) and str(model.rank) == str(model.ridge) == "auto":
        flat = Modes((prod(moments.modes.shape),))
        folds = {fold: replace(part, grams={}, modes=flat) for fold, part in moments.tally.folds.items()}
        directions = min(prod(moments.x_layout.shape), moments.count)
        scale = sum(float(part.sxx.trace()) for part in folds.values()) / directions or 1.0
        found = search(folds, [None, None], None, ridge_scale=scale, fit_intercept=model.fit_intercept, cells=1)
        model.ridge = min(found.ridge, _STIFFEST * scale)
    model.fit_moments(moments)


def window_layouts(window: Window, modes: Axes, features: int) -> tuple[Layout, Layout]:
    """The layouts of X and Y, where the targets' features have the axes `modes` and may be followed by others."""
    inputs = modes if features == prod(modes.shape) else Axes.numbered(_FEATURE, features)
    return _layout(LAG, np.array(window.lags), inputs), _layout(LEAD, window.leads, modes)


def prepare(
    model: Estimator, layouts: tuple[Layout, Layout], samples: int, groups: Array | None = None
) -> tuple[Problem, Needs]:
    """Have `model` check its settings against X and Y, which need not exist for that."""
    x, y = (_labeled(np.broadcast_to(0.0, (samples, *layout.shape)), layout) for layout in layouts)
    return model.prepare(x, y, _SAMPLE, groups=groups)


def _layout(dim: str, labels: Array, modes: Axes) -> Layout:
    assert modes.coords is not None
    cells = Axes((dim, *modes.dims), (len(labels), *modes.shape), modes.coords.assign_coords({dim: labels}))
    return Layout("DataArray", cells, (_SAMPLE,), (Field(None, (_SAMPLE, *cells.dims), {}),))


def _labeled(values: AnyArray, layout: Layout) -> xr.DataArray:
    assert layout.cells.coords is not None
    return xr.DataArray(values, layout.cells.coords.coords, (_SAMPLE, *layout.dims))


def _masked(mask: Array, samples: int) -> Gaps:
    return Gaps(samples, mask * samples, np.zeros(len(mask), int), np.zeros_like(mask)) if mask.any() else Gaps(samples)
