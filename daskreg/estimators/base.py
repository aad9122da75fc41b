"""What every model shares: labels in, predictions and scores out."""

import warnings
from math import prod
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.exceptions import NotFittedError

from daskreg.engine.mapping import map_rows
from daskreg.estimators.describing import Described
from daskreg.estimators.folds import make_folds
from daskreg.estimators.labeled_moments import LabeledMoments, describe_data
from daskreg.estimators.planning import Needs
from daskreg.estimators.prediction import InputGaps, Predictor, r2_score
from daskreg.estimators.problem import MISSING_CHOICES, Problem
from daskreg.estimators.settings import check_choice
from daskreg.labels.arrays import Data, Result
from daskreg.labels.axes import Axes
from daskreg.labels.layout import Layout
from daskreg.labels.pairing import Pair, SampleDim, pair
from daskreg.labels.weights import root_cell_weights, sample_weights
from daskreg.maths.imputation import Filler
from daskreg.maths.regression import Regression
from daskreg.maths.tensor import Array
from daskreg.storage.archives import PassCheckpoints
from daskreg.storage.replacing import Location
from daskreg.storage.store import Storable

_POOR_PROJECTION = 0.5


class Estimator(RegressorMixin, Described, Storable):  # type: ignore[misc]
    """A subclass says what it `_needs` of the data and how to `_fit` it, and ends with `_adopt`.

    Attributes whose names end in an underscore are the fitted state, and are what `save` stores.
    """

    fit_intercept: bool
    missing: str
    checkpoint: Location | None

    x_layout_: Layout
    y_layout_: Layout
    regression_: Regression
    moments_: LabeledMoments | None
    filler_: Filler | None
    strategy_: str
    variance_kept_: dict[str, float]
    n_samples_: int

    def _needs(self, data: Pair) -> Needs:
        """Check the settings against the shapes of `data`, and say which moments the model is fitted from."""
        raise NotImplementedError

    def _folds(self, needs: Needs, data: Pair) -> tuple[int, int] | None:
        """The number of cross-validation folds and the gap between them, if any are needed."""
        return None

    def _fit(self, problem: Problem, needs: Needs) -> None:
        raise NotImplementedError

    def _adopt(self, moments: LabeledMoments, regression: Regression, variance_kept: dict[str, float]) -> None:
        self.x_layout_, self.y_layout_ = moments.x_layout, moments.y_layout
        self.moments_, self.regression_, self.filler_ = moments, regression, None
        self.strategy_, self.n_samples_ = moments.strategy, moments.count
        self.__dict__.pop("provenance_", None)  # a job's record describes the fit that this one replaces
        self.variance_kept_, kept = variance_kept, variance_kept["X"]
        projected = moments.inputs is not None and moments.inputs.factors
        if projected and kept < _POOR_PROJECTION and not getattr(self, "input_rank", None):
            message = f"X is too wide to fit exactly, and its projection keeps only {kept:.0%} of its variance."
            warnings.warn(f"{message} Set input_rank to keep more.", stacklevel=2)

    def fit(
        self,
        X: Data,
        Y: Data,
        sample_dim: SampleDim = None,
        *,
        sample_weight: Data | None = None,
        cell_weight: Data | None = None,
        input_weight: Data | None = None,
        groups: Data | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X, Y : NumPy or Dask arrays with samples first, or DataArrays or Datasets, of any order.
        sample_dim : the dimension, or dimensions, that count samples. Inferred where that is unambiguous.
        sample_weight : a weight for each sample, or the name of a coordinate that holds them.
        cell_weight, input_weight : a weight for each cell of Y, and of X: an array that broadcasts against
            one sample, the name of a coordinate (such as an area), or "coslat".
        groups : a label for each sample, or a name such as "time.year". Cross-validation keeps groups whole.
        """
        self._fit(
            *self.prepare(
                X, Y, sample_dim,
                sample_weight=sample_weight, cell_weight=cell_weight, input_weight=input_weight, groups=groups,
            )
        )  # fmt: skip
        if (
            self.missing == "drop"
            and self.moments_
            and 2 * self.n_samples_ < (given := self.moments_.tally.y_gaps.rows)
        ):
            message = f"missing='drop' leaves {self.n_samples_:,} of {given:,} samples."
            warnings.warn(f"{message} missing='impute' would use them all.", stacklevel=2)
        return self

    def prepare(
        self,
        X: Data,
        Y: Data,
        sample_dim: SampleDim = None,
        *,
        sample_weight: Data | None = None,
        cell_weight: Data | None = None,
        input_weight: Data | None = None,
        groups: Data | None = None,
        earlier: LabeledMoments | None = None,
    ) -> tuple[Problem, Needs]:
        """Check the arguments of `fit` and line up the samples, without reading any values."""
        check_choice(self.missing, "missing", MISSING_CHOICES)
        data = pair(X, Y, sample_dim, (earlier.x_layout, earlier.y_layout) if earlier else None)
        needs = self._needs(data)
        folds = self._folds(needs, data)
        return Problem(
            data,
            sample_weights(sample_weight, data),
            root_cell_weights(input_weight, data.x_layout, "input_weight"),
            root_cell_weights(cell_weight, data.y_layout, "cell_weight"),
            folds and make_folds(data, *folds, groups, seen=earlier.count if earlier else 0),
            self.missing,
            None if self.checkpoint is None else PassCheckpoints(self.checkpoint),
        ), needs

    def __sklearn_is_fitted__(self) -> bool:
        return "regression_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = self.missing != "raise"
        return tags

    def _fitted(self) -> Regression:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.regression_

    def input_gaps(self) -> InputGaps:
        """What checks new inputs for gaps, and fills them if `missing` says so."""
        return InputGaps(self._fitted().inputs.mask, self.missing, self.filler_, self.x_layout_)

    def predict(self, X: Data, *, dtype: np.dtype | type = np.float64) -> Result:
        """Predictions labeled like Y, along the samples of `X`. Lazy if `X` is."""
        regression = self._fitted()
        x, samples = self.x_layout_.read(X)
        predictor = Predictor(regression, self.input_gaps())
        values = map_rows(
            predictor,
            [x],
            self.y_layout_.shape,
            sample_axes=len(samples.dims),
            dtype=dtype,
            row_bytes=predictor.row_bytes,
            in_place=True,
        )
        return self.y_layout_.wrap(values, samples)

    def score(
        self, X: Data, Y: Data | None = None, sample_weight: Data | None = None, *, y: Data | None = None
    ) -> float:
        """R², averaged over the cells of Y as in scikit-learn, which passes it as `y`. Gaps in Y are skipped."""
        predictor = Predictor(self._fitted(), self.input_gaps())
        data = pair(X, y if Y is None else Y, like=(self.x_layout_, self.y_layout_))  # type: ignore[arg-type]
        return r2_score(predictor, data, sample_weights(sample_weight, data))

    @property
    def n_features_in_(self) -> int:
        return prod(self._fitted().inputs.shape)

    @property
    def variables_(self) -> dict[str, tuple[str, ...]]:
        """The variables of X and of Y that the model uses."""
        self._fitted()
        return {"X": self.x_layout_.variables, "Y": self.y_layout_.variables}

    @property
    def intercept_(self) -> Result:
        """The constant term, labeled like one sample of Y."""
        values = self._fitted().intercept().reshape(self.y_layout_.shape)
        return self.y_layout_.wrap(values, Axes.none(self.y_layout_.labeled))

    @property
    def coef_(self) -> Result:
        """The coefficients, with X's modes and then Y's. A name that both have gets "_in" on X's side.

        They are expanded from the factors each time they are asked for, and can be large.
        """
        regression = self._fitted()
        if regression.landmarks is not None:
            raise AttributeError("A kernel model has no coefficients on the cells of X.")
        values = regression.coefficients().reshape(self.x_layout_.shape + self.y_layout_.shape)
        return self.y_layout_.wrap(values, self.input_axes())

    def _ranks(self) -> dict[str, int]:
        """The fitted rank of each mode, by name."""
        raise NotImplementedError

    def _rank_axes(self) -> list[Axes]:
        ranks = self._ranks()
        labeled = self.y_layout_.labeled or self.x_layout_.labeled
        return [Axes.numbered(f"rank_{name}", rank, labeled) for name, rank in ranks.items()]

    def _label_core(self, core: Array) -> Result:
        first, *others = self._rank_axes()
        return sum(others, first).label(core, "core")

    def input_axes(self) -> Axes:
        """X's modes, named so that they can stand beside Y's."""
        taken = self.y_layout_.cells.names() | self.y_layout_.modes.names() | set(self.y_layout_.variables)
        return self.x_layout_.modes.renamed(taken, "_in")

    def describe(self) -> dict[str, Any]:
        """The main facts of the fitted model, as plain values."""
        self._fitted()
        facts = describe_data(self.n_samples_, self.x_layout_, self.y_layout_) | {"strategy": self.strategy_}
        return facts | ({"variance_kept": self.variance_kept_} if min(self.variance_kept_.values()) < 1 else {})
