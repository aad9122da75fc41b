"""What `BayesianTucker` and `TuckerMAP` share: the pass over the data and the factored coefficient."""

from dataclasses import replace
from math import prod
from typing import Any, Self

import numpy as np

from daskreg.errors import InputError
from daskreg.estimators.labeled_moments import LabeledMoments, checked_moments
from daskreg.estimators.low_rank import ByMode
from daskreg.estimators.planning import Needs, check_strategy
from daskreg.estimators.prediction import Predictor
from daskreg.estimators.priors import NoiseSetting, Prior
from daskreg.estimators.problem import Problem
from daskreg.estimators.settings import InputRank, Rank, check_whole_number, input_projection
from daskreg.estimators.strategies import take_moments
from daskreg.estimators.tucker_gaps import impute, with_measured_noise
from daskreg.estimators.tucker_intervals import IntervalModel
from daskreg.estimators.tucker_settings import Settings, tucker_modes
from daskreg.estimators.tucker_space import LARGEST_DUAL, TuckerSpace
from daskreg.labels.arrays import Result
from daskreg.labels.layout import Layout
from daskreg.labels.pairing import Pair
from daskreg.maths.bayes.data import LONGEST_CORRELATED_MODE
from daskreg.maths.bayes.predictive import Predictive
from daskreg.maths.bayes.units import Specification
from daskreg.maths.regression import Regression, with_fixed_signs
from daskreg.maths.tensor import Shape, Tucker

# Every sweep reads XᵀX or X, so both limits are lower than those of a model that is solved once.
_LARGEST_EXACT, _SMALLEST_DUAL = 2048, 1024
_LONGEST_INPUT_MODE = 512
_LARGEST_FULL_OUTPUTS = 1024
# The long-run covariance of the noise is measured on this many blocks of consecutive samples.
_BLOCKS = 5


class TuckerModel(IntervalModel):
    """A subclass says how to `_solve` its space, and ends with `_adopt_fit`."""

    rank: Rank
    noise: NoiseSetting
    prior: Prior | None
    random_state: int | None
    strategy: str
    input_rank: InputRank

    tucker_: Tucker
    evidence_weight_: float

    def _settings(self, x_layout: Layout, y_layout: Layout) -> Settings:
        if self.random_state is not None:
            check_whole_number(self.random_state, "random_state", 0)
        return Settings.read(self.rank, self.noise, self.prior, x_layout, y_layout)

    def _needs(self, data: Pair) -> Needs:
        check_strategy(self.strategy, self.input_rank)
        settings = self._settings(data.x_layout, data.y_layout)
        x_shape, y_shape = data.x_layout.shape, data.y_layout.shape
        if settings.is_stated and (self.input_rank is not None or self.strategy == "projected"):
            raise InputError("A stated prior or noise covariance cannot be combined with a projection of X.")
        ranks, share = input_projection(self.input_rank, data.x_layout.dims, x_shape)
        inputs, outputs = prod(x_shape), prod(y_shape)
        too_long = len(x_shape) > 1 and max(x_shape) > _LONGEST_INPUT_MODE and not settings.is_stated
        return Needs(
            tuple(range(1, size + 1) if size <= LONGEST_CORRELATED_MODE else None for size in y_shape),
            self.fit_intercept,
            "projected" if too_long and self.strategy == "auto" else self.strategy,
            ranks,
            share,
            full_outputs=outputs <= _LARGEST_FULL_OUTPUTS and not self._noise_is("iid"),
            largest_exact=_LARGEST_EXACT,
            allow_dual=inputs > _SMALLEST_DUAL and inputs * max(len(data.x), outputs) <= LARGEST_DUAL,
        )

    def _folds(self, needs: Needs, data: Pair) -> tuple[int, int] | None:
        return (_BLOCKS, 0) if self._noise_is("separable") else None

    def _noise_is(self, name: str) -> bool:
        return isinstance(self.noise, str) and self.noise == name

    def _seed(self) -> int:
        return int(np.random.default_rng().integers(1 << 62) if self.random_state is None else self.random_state)

    def _solve(self, space: TuckerSpace, specification: Specification) -> None:
        raise NotImplementedError

    def _pose(self, moments: LabeledMoments) -> tuple[TuckerSpace, Specification]:
        settings = self._settings(moments.x_layout, moments.y_layout)
        space = TuckerSpace.of(moments, self.fit_intercept)
        return space, settings.for_features(space.shape, *space.variable_gains())

    def _fit(self, problem: Problem, needs: Needs) -> None:
        self.fit_filling(problem, needs)

    def fit_filling(self, problem: Problem, needs: Needs) -> Problem:
        """Fit a prepared problem, and return it with any gaps that were imputed filled in."""
        imputing = problem.missing == "impute"
        filled, fitted, filler = impute(problem, needs, self._pose) if imputing else (problem, problem, None)
        space, specification = self._pose(take_moments(fitted, needs))
        self._solve(space, specification)
        self.filler_ = filler
        if filler is not None or space.outputs.factors:
            gaps = replace(self.input_gaps(), missing="drop" if filler is None else "impute")
            self.predictive_ = with_measured_noise(self.predictive_, Predictor(self.regression_, gaps), problem, space)
        return filled

    def fit_moments(self, moments: LabeledMoments) -> Self:
        """Fit from moments alone: another model's `moments_`, or ones that were merged or loaded."""
        moments = checked_moments(moments)
        modes = moments.modes
        wanted = {axis for axis, size in enumerate(moments.y_layout.shape) if 1 < size <= LONGEST_CORRELATED_MODE}
        if self._noise_is("separable") and not wanted <= set(modes.axes):
            raise InputError(
                "These moments lack the Gram matrices of Y's modes, from which separable noise is estimated. "
                "Use those of HOLRR or of a Tucker model, or noise='iid'."
            )
        self._solve(*self._pose(moments))
        return self

    def _adopt_fit(
        self, space: TuckerSpace, regression: Regression, principal: Tucker, predictive: Predictive, worth: float
    ) -> None:
        self._adopt(space.moments, regression, space.variance_kept)
        self.tucker_ = with_fixed_signs(space.on_cells(principal))
        self.predictive_, self.evidence_weight_ = predictive, float(worth)

    @property
    def rank_(self) -> Shape:
        self._fitted()
        return self.tucker_.rank

    @property
    def mode_names_(self) -> tuple[str, ...]:
        """The modes of X and then of Y, as `rank` names them."""
        self._fitted()
        inputs, outputs = tucker_modes(self.x_layout_, self.y_layout_)
        return inputs.dims + outputs.dims

    def _ranks(self) -> dict[str, int]:
        return dict(zip(self.mode_names_, self.rank_, strict=True))

    @property
    def core_(self) -> Result:
        """The core, with a dimension `rank_<mode>` for each mode."""
        self._fitted()
        return self._label_core(self.tucker_.core)

    @property
    def factors_(self) -> ByMode[Result]:
        """Orthonormal factors, leading columns first, in the weighted and scaled units of the fit."""
        ranks = self._rank_axes()
        rows = [side.only(dim) for side in tucker_modes(self.x_layout_, self.y_layout_) for dim in side.dims]
        entries = zip(rows, ranks, self.tucker_.factors, strict=True)
        return ByMode.of(self.mode_names_, [(row + rank).label(factor, "factor") for row, rank, factor in entries])

    def describe(self) -> dict[str, Any]:
        return super().describe() | {
            "rank": self._ranks(),
            "noise": self.noise if isinstance(self.noise, str) else "given",
            "evidence_weight": self.evidence_weight_,
        }
