"""HOLRR, and its special cases: reduced-rank regression and ridge regression."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Self

from daskreg.errors import InputError
from daskreg.estimators.labeled_moments import LabeledMoments
from daskreg.estimators.low_rank import LowRankModel, mode_names
from daskreg.estimators.planning import Needs, check_strategy
from daskreg.estimators.problem import Problem
from daskreg.estimators.settings import InputRank, Penalty, Rank, RankEntry, input_projection, rank_range, rank_ranges
from daskreg.estimators.strategies import add_samples, take_moments
from daskreg.labels.arrays import Data
from daskreg.labels.layout import Layout
from daskreg.labels.pairing import Pair, SampleDim
from daskreg.maths.validation import Candidates
from daskreg.storage.replacing import Location

# A longer mode at full rank is left as it is: its factor would cost much and change nothing.
_LONGEST_ROTATED_MODE = 1024


def holrr_candidates(rank: Rank, inputs: int, x_layout: Layout, y_layout: Layout) -> Candidates:
    names = mode_names(y_layout)
    if isinstance(rank, Mapping) and len(x_layout.dims) == 1 and x_layout.dims[0] not in names:
        rank = {names[0] if name == x_layout.dims[0] else name: entry for name, entry in rank.items()}
    first, *outputs = rank_ranges(rank, names, (inputs, *y_layout.shape))
    return [
        first,
        *[
            None if ranks[0] == size > _LONGEST_ROTATED_MODE else ranks
            for ranks, size in zip(outputs, y_layout.shape, strict=True)
        ],
    ]


class LinearModel(LowRankModel):
    def __init__(
        self,
        ridge: Penalty = "auto",
        *,
        fit_intercept: bool = True,
        missing: str = "raise",
        cv: int = 5,
        gap: int = 0,
        strategy: str = "auto",
        input_rank: InputRank = None,
        checkpoint: Location | None = None,
    ) -> None:
        self.ridge, self.fit_intercept, self.missing = ridge, fit_intercept, missing
        self.cv, self.gap, self.strategy, self.input_rank = cv, gap, strategy, input_rank
        self.checkpoint = checkpoint

    def _needs(self, data: Pair) -> Needs:
        check_strategy(self.strategy, self.input_rank)
        _, *outputs = self._candidates(data.x_layout, data.y_layout, len(data.x))
        ranks, share = input_projection(self.input_rank, data.x_layout.dims, data.x_layout.shape)
        return Needs(tuple(outputs), self.fit_intercept, self.strategy, ranks, share)

    def _moments(self, problem: Problem, needs: Needs) -> LabeledMoments:
        return take_moments(problem, needs)

    def partial_fit(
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
        """Add samples to those already fitted, and solve again. The arguments are those of `fit`.

        The first call sets the cell weights and any projection. Each call's samples are divided among the folds.
        """
        if self.missing == "impute":
            raise InputError("Imputation revisits every sample, so it needs fit. Use missing='drop' with partial_fit.")
        earlier = self.moments_ if self.__sklearn_is_fitted__() else None
        if earlier is None and self.__sklearn_is_fitted__():
            raise InputError("This model was saved or loaded without its moments, so it cannot take more samples.")
        problem, needs = self.prepare(
            X, Y, sample_dim, earlier=earlier,
            sample_weight=sample_weight, cell_weight=cell_weight, input_weight=input_weight, groups=groups,
        )  # fmt: skip
        if earlier is None:
            self._solve(take_moments(problem, replace(needs, allow_dual=False)))
        else:
            self._solve(add_samples(earlier, problem))
        return self


class HOLRR(LinearModel):
    """Higher-order low-rank regression (Rabusseau and Kadri, 2016).

    Parameters
    ----------
    rank : (R0, R1, ..., Rp): X flattened, then each mode of Y. An entry is a number, "auto", "full", a cap
        such as "<=8", or a range. A mapping names Y's dimensions and "input"; those left out are "auto".
    ridge : the penalty, on scikit-learn's scale: a number, a list to choose from, or "auto".
    fit_intercept : whether to fit an unpenalised constant term.
    missing : for gaps in cells that are not empty throughout: "raise", "drop" those samples, or "impute".
    cv, gap : the number of contiguous folds, and of samples left out of cross-validation between them.
    strategy : "auto", or one of "primal", "dual" and "projected".
    input_rank : project X's modes first: ranks as for `rank`, or the share of each mode's variance to keep.
    checkpoint : a folder or URL that keeps the finished parts of a pass, so that a killed fit reads only the rest.

    Attributes
    ----------
    rank_, ridge_, cv_results_ : what was used, and the scores it was chosen by.
    core_, factors_, explained_variance_ratio_, coef_, intercept_ : the model, labeled like the data.
    strategy_, variance_kept_ : how it was fitted, and the share of X and Y that an approximation kept.
    moments_ : what `refit`, `fit_moments` and `partial_fit` work from.
    """

    def __init__(
        self,
        rank: Rank = "auto",
        ridge: Penalty = "auto",
        *,
        fit_intercept: bool = True,
        missing: str = "raise",
        cv: int = 5,
        gap: int = 0,
        strategy: str = "auto",
        input_rank: InputRank = None,
        checkpoint: Location | None = None,
    ) -> None:
        self.rank = rank
        super().__init__(
            ridge, fit_intercept=fit_intercept, missing=missing,
            cv=cv, gap=gap, strategy=strategy, input_rank=input_rank, checkpoint=checkpoint,
        )  # fmt: skip

    def _candidates(self, x_layout: Layout, y_layout: Layout, samples: int) -> Candidates:
        return holrr_candidates(self.rank, prod(x_layout.shape), x_layout, y_layout)


class ReducedRank(LinearModel):
    """Reduced-rank regression (Izenman, 1975): HOLRR with one `rank`, R0, and Y's modes unconstrained.

    The other parameters and the attributes are those of `HOLRR`.
    """

    def __init__(
        self,
        rank: RankEntry = "auto",
        ridge: Penalty = "auto",
        *,
        fit_intercept: bool = True,
        missing: str = "raise",
        cv: int = 5,
        gap: int = 0,
        strategy: str = "auto",
        input_rank: InputRank = None,
        checkpoint: Location | None = None,
    ) -> None:
        self.rank = rank
        super().__init__(
            ridge, fit_intercept=fit_intercept, missing=missing,
            cv=cv, gap=gap, strategy=strategy, input_rank=input_rank, checkpoint=checkpoint,
        )  # fmt: skip

    def _candidates(self, x_layout: Layout, y_layout: Layout, samples: int) -> Candidates:
        return [rank_range(self.rank, mode_names(y_layout)[0], prod(x_layout.shape)), *[None] * len(y_layout.shape)]

    @property
    def rank_(self) -> int:
        return self._fitted().tucker.rank[0]


class Ridge(LinearModel):
    """Ridge regression, and least squares (of least norm) at `ridge=0`. See `HOLRR` for the parameters."""

    def _candidates(self, x_layout: Layout, y_layout: Layout, samples: int) -> Candidates:
        return [None] * (1 + len(y_layout.shape))
