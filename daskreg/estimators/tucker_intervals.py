"""Intervals and simulations from a model's predictive distribution, labeled and lazy like its predictions."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from daskreg.engine.mapping import map_rows
from daskreg.estimators.base import Estimator
from daskreg.estimators.prediction import InputGaps, Predictor
from daskreg.estimators.settings import check_level, check_whole_number
from daskreg.labels.arrays import Data, Result
from daskreg.labels.axes import Axes
from daskreg.maths.bayes.predictive import Predictive
from daskreg.maths.buffers import scratch
from daskreg.maths.tensor import Array, Shape

# With more, computing the prediction twice costs more than adding to it and taking from it.
_FEW_COMPONENTS = 48


class IntervalModel(Estimator):
    """A model whose fit leaves a predictive distribution."""

    predictive_: Predictive

    def predict_std(self, X: Data, *, noise: bool = True, dtype: np.dtype | type = np.float64) -> Result:
        """The standard deviation of new outputs at `X` or, without `noise`, of their mean. Lazy if `X` is."""
        function = partial(_std, self.input_gaps(), self.predictive_, noise)
        x, samples = self.x_layout_.read(X)
        return self.y_layout_.wrap(self._map(function, [x], samples, (), dtype, self.predictive_.row_bytes), samples)

    def predict_interval(
        self, X: Data, level: float = 0.95, *, noise: bool = True, dtype: np.dtype | type = np.float64
    ) -> tuple[Result, Result]:
        """The bounds that a new output lies between with probability `level`, each labeled like `predict`.

        Without `noise` they are a credible interval for the prediction itself. Lazy if `X` is.
        """
        regression, predictive = self._fitted(), self.predictive_
        predictor, times = Predictor(regression, self.input_gaps()), predictive.quantile(check_level(level))
        x, samples = self.x_layout_.read(X)
        if not noise or predictive.series is None or len(regression.tucker.core) > _FEW_COMPONENTS:
            function = partial(_bounds, predictor, predictive, times, noise)
            return self._label_bounds(self._map(function, [x], samples, (2,), dtype, predictive.row_bytes), samples)

        half_width = times * predictive.series.weights

        def bound(offset: Array) -> Result:
            function = partial(_bound, predictor, predictive, np.concatenate([regression.affine, offset]))
            return self.y_layout_.wrap(self._map(function, [x], samples, (), dtype, predictor.row_bytes), samples)

        return bound(-half_width), bound(half_width)

    def _label_bounds(self, bounds: Any, leading: Axes) -> tuple[Result, Result]:
        every = (slice(None),) * len(leading.dims)
        return self.y_layout_.wrap(bounds[*every, 0], leading), self.y_layout_.wrap(bounds[*every, 1], leading)

    def sample_predictive(
        self, X: Data, draws: int = 100, random_state: int = 0, *, dtype: np.dtype | type = np.float64
    ) -> Result:
        """Simulated outputs at `X`, along a first dimension `draw`. Lazy if `X` is, and the same for any chunks."""
        check_whole_number(draws, "draws", 1)
        check_whole_number(random_state, "random_state", 0)
        function = partial(_sample, self.input_gaps(), self.predictive_, draws, random_state)
        x, samples = self.x_layout_.read(X)
        numbers = np.arange(prod(samples.shape)).reshape(samples.shape)
        values = self._map(function, [x, numbers], samples, (draws,), dtype, self.predictive_.row_bytes)
        return self.y_layout_.wrap(np.moveaxis(values, len(samples.dims), 0), Axes.numbered("draw", draws) + samples)

    def _map(
        self, function: Any, arrays: list[Any], samples: Axes, extra: Shape, dtype: np.dtype | type, row_bytes: int
    ) -> Any:
        shape, axes = extra + self.y_layout_.shape, len(samples.dims)
        return map_rows(
            function, arrays, shape, sample_axes=axes, dtype=dtype, row_bytes=row_bytes, in_place=len(arrays) == 1
        )

    def coef_interval(self, level: float = 0.95) -> tuple[Result, Result]:
        """Credible bounds for each coefficient, labeled like `coef_`. For labeled data they are lazy."""
        import dask.array as da

        self._fitted()
        axes, predictive = self.input_axes(), self.predictive_
        cells = np.arange(prod(axes.shape)).reshape(axes.shape)
        bounds: Any = map_rows(
            partial(predictive.coefficient_interval, level=check_level(level)),
            [da.from_array(cells, -1) if self.y_layout_.labeled and axes.coords is not None else cells],
            (2, *self.y_layout_.shape),
            sample_axes=len(axes.dims),
            row_bytes=8 * predictive.quantile_draws * len(predictive.noise_std),
        )
        return self._label_bounds(bounds, axes)

    @property
    def noise_std_(self) -> Result:
        """The standard deviation of the noise, labeled like one sample of Y."""
        self._fitted()
        layout = self.y_layout_
        return layout.wrap(self.predictive_.noise_std.reshape(layout.shape), Axes.none(layout.labeled))


def _std(gaps: InputGaps, predictive: Predictive, noise: bool, x: Array, out: Array | None = None) -> Array:
    return predictive.std(gaps(x), noise, out=out)


def _bounds(
    predictor: Predictor, predictive: Predictive, times: float, noise: bool, x: Array, out: Array | None = None
) -> Array:
    """(n, 2, Q) bounds, which are `times` the standard deviation either side."""
    shape = len(x), len(predictive.noise_std)
    bounds = np.empty((len(x), 2, shape[1])) if out is None else out.reshape(len(x), 2, -1)
    half_width = predictive.std(predictor.gaps(x), noise, times, scratch(shape, float))
    centre = predictor(x, bounds[:, 1])
    np.subtract(centre, half_width, out=bounds[:, 0])
    centre += half_width
    return bounds


def _bound(predictor: Predictor, predictive: Predictive, matrix: Array, x: Array, out: Array | None = None) -> Array:
    """One bound, as a product that writes each value once. `matrix` has the prediction's rows, then the series'."""
    x = predictor.gaps(x)
    terms = np.concatenate([predictor.regression.transform(x), np.ones((len(x), 1)), predictive.series_terms(x)], 1)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.matmul(terms, matrix, out=out))


def _sample(gaps: InputGaps, predictive: Predictive, draws: int, seed: int, x: Array, rows: Array) -> Array:
    return predictive.sample(gaps(x), rows, draws, seed)
