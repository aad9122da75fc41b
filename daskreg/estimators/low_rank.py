"""The models whose coefficients are one Tucker tensor, with rank and ridge chosen by cross-validation."""

from collections.abc import Sequence
from typing import Any, Generic, Self, SupportsIndex, TypeVar

import numpy as np
import xarray as xr
from sklearn.base import TransformerMixin

from daskreg.engine.mapping import map_rows
from daskreg.errors import InputError
from daskreg.estimators.base import Estimator
from daskreg.estimators.imputing import fit_with_gaps
from daskreg.estimators.labeled_moments import LabeledMoments, checked_moments
from daskreg.estimators.planning import Needs
from daskreg.estimators.prediction import Predictor
from daskreg.estimators.problem import Problem
from daskreg.estimators.settings import Penalty, candidate_values, check_whole_number
from daskreg.estimators.tuning import Choice, choose, variance_kept
from daskreg.labels.arrays import Data, Result
from daskreg.labels.axes import Axes
from daskreg.labels.layout import Layout
from daskreg.labels.pairing import Pair
from daskreg.maths.holrr import solve_holrr
from daskreg.maths.moments import training_moments
from daskreg.maths.regression import Regression
from daskreg.maths.tensor import Array
from daskreg.maths.validation import Candidates, is_searched

Item = TypeVar("Item")
INPUT_MODE = "input"


class ByMode(tuple[Item, ...], Generic[Item]):
    """A tuple with an entry for each mode, which can also be looked up by the mode's name."""

    names: tuple[str, ...]

    @classmethod
    def of(cls, names: Sequence[str], items: Sequence[Item]) -> "ByMode[Item]":
        entries = cls(items)
        entries.names = tuple(names)
        return entries

    def __getitem__(self, key: str | SupportsIndex | slice) -> Any:
        if isinstance(key, str):
            return dict(zip(self.names, self, strict=True))[key]
        return super().__getitem__(key)


def mode_names(y_layout: Layout) -> tuple[str, ...]:
    return (INPUT_MODE + "s" * (INPUT_MODE in y_layout.dims), *y_layout.dims)


class LowRankModel(TransformerMixin, Estimator, auto_wrap_output_keys=None):  # type: ignore[misc,call-arg]
    """A subclass gives its rank `_candidates` and the `_moments` to solve from."""

    ridge: Penalty
    cv: int
    gap: int

    choice_: Choice
    explained_: tuple[Array | None, ...]

    def _candidates(self, x_layout: Layout, y_layout: Layout, samples: int) -> Candidates:
        raise NotImplementedError

    def _moments(self, problem: Problem, needs: Needs) -> LabeledMoments:
        raise NotImplementedError

    def _folds(self, needs: Needs, data: Pair) -> tuple[int, int] | None:
        check_whole_number(self.cv, "cv", 2)
        check_whole_number(self.gap, "gap", 0)
        return (self.cv, self.gap) if self._is_tuned(data) else None

    def _is_tuned(self, data: Pair) -> bool:
        ridges = candidate_values(self.ridge, "ridge")
        ranks = self._candidates(data.x_layout, data.y_layout, len(data.x))
        return ridges is None or len(ridges) > 1 or any(map(is_searched, ranks))

    def _fit(self, problem: Problem, needs: Needs) -> None:
        self.fit_filling(problem, needs)

    def fit_filling(self, problem: Problem, needs: Needs) -> Problem:
        """Fit a prepared problem, and return it with any gaps that were imputed filled in."""
        if problem.missing != "impute":
            self._solve(self._moments(problem, needs))
            return problem

        def reduce(filled: Problem, tune: bool) -> LabeledMoments:
            return self._moments(filled, needs) if tune else self._moments_again(filled, needs)

        def solve(moments: LabeledMoments, choice: Choice | None) -> tuple[Regression, Choice]:
            self._solve(moments, choice)
            return self.regression_, self.choice_

        filled, self.filler_ = fit_with_gaps(problem, reduce, solve)
        return filled

    def _moments_again(self, problem: Problem, needs: Needs) -> LabeledMoments:
        """The moments of refilled data, with whatever was tuned on the way to them left as it is."""
        return self._moments(problem, needs)

    def _solve(self, moments: LabeledMoments, choice: Choice | None = None) -> None:
        space = moments.standardise(self.fit_intercept)
        total = training_moments(list(space.folds.values()), self.fit_intercept)
        if choice is None:
            candidates = self._candidates(moments.x_layout, moments.y_layout, moments.count)
            choice = choose(space, total, candidates, candidate_values(self.ridge, "ridge"), self.fit_intercept)
        solution = solve_holrr(total, choice.rank, choice.ridge)
        self._adopt(moments, space.regression(solution.tucker, total.x_mean, total.y_mean), variance_kept(space, total))
        self.choice_ = choice
        of_whole = 1.0 if space.outputs.variance is None else self.variance_kept_["Y"]
        self.explained_ = tuple(share if share is None else share * of_whole for share in solution.explained)

    def fit_moments(self, moments: LabeledMoments | None) -> Self:
        """Fit from moments alone: another model's `moments_`, or ones that were merged or loaded."""
        moments = checked_moments(moments)
        filler = getattr(self, "filler_", None) if moments is getattr(self, "moments_", None) else None
        self._solve(moments)
        self.filler_ = filler
        return self

    def refit(self, **settings: Any) -> Self:
        """Change `rank` or `ridge` and solve again from the moments of the last fit, without reading the data."""
        self._fitted()
        if others := sorted(set(settings) - {"rank", "ridge"}):
            raise InputError(f"Only rank and ridge can change without a new fit, not {others[0]}.")
        before = {name: getattr(self, name, None) for name in settings}
        self.set_params(**settings)
        try:
            return self.fit_moments(self.moments_)
        except InputError:
            self.set_params(**before)
            raise

    def transform(self, X: Data) -> Result:
        """The scores of the R0 input components, along the samples of `X`. Lazy if `X` is."""
        predictor = Predictor(self._fitted(), self.input_gaps())
        x, samples = self.x_layout_.read(X)
        shape = self.regression_.tucker.rank[:1]
        scores = map_rows(predictor.transform, [x], shape, sample_axes=len(samples.dims), row_bytes=predictor.row_bytes)
        return (samples + Axes.numbered("component", shape[0])).label(scores, "scores")

    @property
    def rank_(self) -> Any:
        return self._fitted().tucker.rank

    @property
    def ridge_(self) -> float:
        self._fitted()
        return self.choice_.ridge

    def _ranks(self) -> dict[str, int]:
        rank = self._fitted().tucker.rank
        return dict(zip(mode_names(self.y_layout_), rank, strict=True))

    @property
    def core_(self) -> Result:
        """The core, with a dimension `rank_<mode>` for each mode."""
        return self._label_core(self._fitted().tucker.core)

    @property
    def factors_(self) -> ByMode[Result]:
        """The factors, in the weighted and scaled units of the fit. The first has the shape (*X's modes, R0)."""
        regression = self._fitted()
        first = self.x_layout_.modes
        if regression.landmarks is not None:
            first = Axes.numbered("landmark", len(regression.landmarks.points), self.x_layout_.labeled)
        rows = [first, *map(self.y_layout_.modes.only, self.y_layout_.dims)]
        factors = [
            np.eye(rank) if factor is None else factor
            for factor, rank in zip(regression.tucker.factors, self._fitted().tucker.rank, strict=True)
        ]
        if regression.landmarks is None and regression.inputs.mask is not None:
            factors[0] = np.where(regression.inputs.mask[:, None], np.nan, factors[0])
        labeled = [
            (row + rank).label(factor, "factor")
            for row, rank, factor in zip(rows, self._rank_axes(), factors, strict=True)
        ]
        return ByMode.of(mode_names(self.y_layout_), labeled)

    @property
    def explained_variance_ratio_(self) -> ByMode[Result]:
        """The share of Y's variance along each column of each factor; None for an unconstrained mode."""
        shares = [
            None if share is None else axes.label(share, "explained_variance_ratio")
            for axes, share in zip(self._rank_axes(), self.explained_, strict=True)
        ]
        return ByMode.of(mode_names(self.y_layout_), shares)

    @property
    def cv_results_(self) -> xr.Dataset:
        """`mse` by ridge and by the rank of each mode, and the `best_mse` and `best_rank` at each ridge."""
        full = self._fitted().tucker.rank
        found = self.choice_.search
        if found is None:
            raise AttributeError("Nothing was cross-validated, because the rank and the ridge were both given.")
        names = mode_names(self.y_layout_)
        grids = {
            f"rank_{n}": np.where(grid > 0, grid, size) for n, grid, size in zip(names, found.grids, full, strict=True)
        }
        return xr.Dataset(
            {
                "mse": (("ridge", *grids), found.errors, {"long_name": "held-out mean squared error"}),
                "best_mse": ("ridge", found.best_errors),
                "best_rank": (("ridge", "mode"), np.where(found.best_ranks > 0, found.best_ranks, full)),
            },
            {"ridge": found.ridges, "mode": list(names), **grids},
        )

    def describe(self) -> dict[str, Any]:
        facts = super().describe() | {"rank": self._ranks(), "ridge": self.ridge_}
        if self.choice_.search is not None:
            facts["held_out_mse"] = self.choice_.search.error
        return facts
