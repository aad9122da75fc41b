"""Kernel HOLRR: HOLRR on kernel features, exact or by Nyström's method."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from daskreg.engine.reduction import gather_rows
from daskreg.engine.threads import thread_map
from daskreg.errors import InputError
from daskreg.estimators.fit_space import SampleBasis
from daskreg.estimators.labeled_moments import LabeledMoments
from daskreg.estimators.linear import holrr_candidates
from daskreg.estimators.low_rank import LowRankModel
from daskreg.estimators.planning import Needs, choose_route
from daskreg.estimators.problem import Problem
from daskreg.estimators.settings import Penalty, Rank, candidate_values, check_choice, check_whole_number
from daskreg.estimators.strategies import checked_tally, output_modes
from daskreg.estimators.survey import side_modes, survey
from daskreg.labels.layout import Layout
from daskreg.labels.pairing import Pair
from daskreg.maths.bandwidth import choose_gamma
from daskreg.maths.encoding import Encoding, unit_variance_gain
from daskreg.maths.kernels import KERNEL_NAMES, Kernel, KernelFunction, Landmarks, gram_features, nystrom_residual
from daskreg.maths.moments import cell_gain, map_inputs, training_moments
from daskreg.maths.tally import Batch
from daskreg.maths.tensor import Array
from daskreg.maths.validation import Candidates
from daskreg.storage.replacing import Location

_LARGEST_EXACT, _LANDMARKS = 3000, 1000
_TUNING_ROWS, _TUNING_BYTES = 4000, 256 << 20
# Nyström's moments are whitened after they are summed, which squares the condition number.
_NYSTROM_TOLERANCE = 1e-9


class KernelHOLRR(LowRankModel):
    """HOLRR in the feature space of a kernel. At full rank it is kernel ridge regression.

    Parameters
    ----------
    kernel : "rbf", "polynomial", "linear", or a function of (n, P) and (m, P) rows that returns (n, m) values.
    gamma : the kernel's scale, as in scikit-learn: a number, a list to choose from, or "auto".
    degree, coef0 : of the polynomial kernel, (gamma a·b + coef0)^degree.
    landmarks : how many samples span the features. "auto" takes all of up to 3,000, which is exact, and
        otherwise 1,000 at random (Nyström). "all" is always exact.
    random_state : seeds the choice of landmarks.

    The other parameters and the attributes are those of `HOLRR`, with `gamma_` and without `coef_`.
    """

    def __init__(
        self,
        rank: Rank = "auto",
        ridge: Penalty = "auto",
        *,
        kernel: str | KernelFunction = "rbf",
        gamma: Penalty = "auto",
        degree: int = 3,
        coef0: float = 1.0,
        landmarks: int | str = "auto",
        random_state: int | None = 0,
        fit_intercept: bool = True,
        missing: str = "raise",
        cv: int = 5,
        gap: int = 0,
        checkpoint: Location | None = None,
    ) -> None:
        self.rank, self.ridge = rank, ridge
        self.kernel, self.gamma, self.degree, self.coef0 = kernel, gamma, degree, coef0
        self.landmarks, self.random_state = landmarks, random_state
        self.fit_intercept, self.missing, self.cv, self.gap = fit_intercept, missing, cv, gap
        self.checkpoint = checkpoint

    def _landmark_count(self, samples: int) -> int:
        if isinstance(self.landmarks, str):
            check_choice(self.landmarks, "landmarks", ("auto", "all"))
            return samples if self.landmarks == "all" or samples <= _LARGEST_EXACT else _LANDMARKS
        check_whole_number(self.landmarks, "landmarks", 1)
        return min(self.landmarks, samples)

    def _candidates(self, x_layout: Layout, y_layout: Layout, samples: int) -> Candidates:
        return holrr_candidates(self.rank, self._landmark_count(samples), x_layout, y_layout)

    def _needs(self, data: Pair) -> Needs:
        if not callable(self.kernel):
            check_choice(self.kernel, "kernel", KERNEL_NAMES)
        check_whole_number(self.degree, "degree", 1)
        candidate_values(self.gamma, "gamma")
        _, *outputs = self._candidates(data.x_layout, data.y_layout, len(data.x))
        return Needs(tuple(outputs), self.fit_intercept, "primal", landmarks=self._landmark_count(len(data.x)))

    def _is_tuned(self, data: Pair) -> bool:
        return super()._is_tuned(data) or self._tunes_gamma(self.gamma)

    def _tunes_gamma(self, gamma: Penalty) -> bool:
        values = candidate_values(gamma, "gamma")
        return self.kernel in ("rbf", "polynomial") and (values is None or len(values) > 1)

    def _moments_again(self, problem: Problem, needs: Needs) -> LabeledMoments:
        return self._moments(problem, needs, self.gamma_)

    def _moments(self, problem: Problem, needs: Needs, gamma: float | None = None) -> LabeledMoments:
        route, data = choose_route(problem, needs), problem.data
        assert needs.landmarks is not None
        exact = needs.landmarks == len(data.x)
        # Only the RBF kernel is unchanged by a shift, and it loses less to rounding near the origin.
        inputs = survey(problem, "X", side_modes(problem, "X"), centred=self.kernel == "rbf").encoding
        tuned = self._tunes_gamma(self.gamma) and gamma is None
        sample = _Sample.draw(problem, inputs, needs.landmarks, self.random_state, with_outputs=tuned)
        gammas = candidate_values(self.gamma if gamma is None else gamma, "gamma")
        kernel = Kernel(self.kernel, gammas[0] if gammas else 1.0, self.degree, self.coef0)
        if tuned:
            kernel = choose_gamma(kernel, gammas, sample.tuning_batch(problem), self.fit_intercept, thread_map)

        points = sample.x if exact else sample.x[sample.shuffle[: needs.landmarks]]
        complete = np.asarray(np.isfinite(points).all(1))
        landmarks = Landmarks(kernel, np.where(complete[:, None], points, 0))
        gram = landmarks(points)
        if gram.shape != (len(points),) * 2 or not np.isfinite(gram[complete]).all():
            raise InputError(
                f"The kernel of {len(points)} rows must be a finite square matrix; got shape {gram.shape}."
            )
        features, mapping = gram_features(gram, None if exact else _NYSTROM_TOLERANCE)
        modes, outputs = output_modes(problem, needs, route)
        if exact:
            tally = checked_tally(problem.with_arrays(x=features), modes, None, outputs)
        else:
            tally = checked_tally(problem, modes, None, outputs, _KernelValues(inputs, landmarks), len(points))
            tally = replace(tally, folds={fold: map_inputs(part, mapping) for fold, part in tally.folds.items()})
            total = training_moments(list(tally.folds.values()), self.fit_intercept)
            lost = nystrom_residual(landmarks, mapping, sample.x[sample.shuffle[needs.landmarks :]])
            inputs = replace(inputs, variance=float(total.sxx.trace()) / total.weight + lost)
        strategy, basis = needs.name(route, len(data.x)), SampleBasis(mapping, landmarks)
        return LabeledMoments(
            data.x_layout, data.y_layout, tally, strategy, problem.x_root_weight, inputs, basis, outputs
        )

    @property
    def gamma_(self) -> float:
        landmarks = self._fitted().landmarks
        assert landmarks is not None
        return landmarks.kernel.gamma

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({"gamma": self.gamma_} if self.kernel in ("rbf", "polynomial") else {})


@dataclass(frozen=True)
class _KernelValues:
    inputs: Encoding
    landmarks: Landmarks

    def __call__(self, rows: Array) -> Array:
        return self.landmarks(self.inputs.encode(rows))


@dataclass(frozen=True)
class _Sample:
    """Random `rows` in their own order, for landmarks and for tuning. `shuffle` puts them in the order drawn."""

    rows: Array
    shuffle: Array
    x: Array
    y: Array

    @classmethod
    def draw(cls, problem: Problem, inputs: Encoding, least: int, seed: int | None, with_outputs: bool) -> "_Sample":
        data = problem.data
        affordable = _TUNING_BYTES // (8 * (prod(data.x.shape[1:]) + prod(data.y.shape[1:])))
        count = min(len(data.x), max(least, min(_TUNING_ROWS, max(affordable, 100))))
        drawn = np.random.default_rng(seed).choice(len(data.x), count, replace=False)
        if data.order is not None:
            drawn = np.argsort(data.order)[drawn]  # the same samples for any chunking
        rows = np.sort(drawn)
        x, y = gather_rows([data.x, data.y if with_outputs else np.empty((len(data.x), 0))], rows)
        return cls(rows, np.searchsorted(rows, drawn), inputs.encode(x), y)

    def tuning_batch(self, problem: Problem) -> Batch:
        """The first rows drawn, with Y weighted and scaled as in the fit."""
        assert problem.folds is not None
        picked = self.shuffle[:_TUNING_ROWS]
        rows, layout, y = self.rows[picked], problem.data.y_layout, self.y[picked].reshape(len(picked), -1)
        present = np.isfinite(y)
        variances = np.ma.array(y, float, mask=~present).var(0).filled(0)
        channel_gain = unit_variance_gain(variances, np.asarray(~present.any(0)), layout.widths)
        gain = cell_gain(layout.shape, problem.y_root_weight, channel_gain)
        folds = problem.folds.of(rows) if problem.folds.by_row is None else problem.folds.by_row[rows]
        weights = None if problem.weights is None else problem.weights[rows]
        return Batch(self.x[picked], y if gain is None else y * gain, rows, weights, folds)
