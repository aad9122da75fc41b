"""Choosing the rank and the ridge by blocked cross-validation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, TypeVar

import numpy as np

from daskreg.maths.moments import Moments
from daskreg.maths.tally import BETWEEN_FOLDS
from daskreg.maths.tensor import Array, Shape
from daskreg.maths.validation import Candidates, HeldOutFold, held_out_errors, held_out_fold

Map = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

# The ridge path, as powers of ten times the mean eigenvalue of Sxx.
_FIRST_POWERS = (-3.0, -2.0, -1.0, 0.0)
_LOWEST_POWER, _HIGHEST_POWER = -13.0, 7.0
_WORTHWHILE_GAIN = 1e-4
# Errors closer than this share of the held-out sum of squares differ by rounding alone.
_TIE = 1e-12
# Above this many multiplications a fold, input ranks are tried in growing stages.
_STAGED_WORK, _FIRST_STAGE = 2e9, 128
_KEPT_SCORES = 1 << 17


@dataclass(frozen=True)
class Search:
    """Cross-validated mean squared errors. The rank grids are thinned when there are too many to keep."""

    ridges: Array  # (ridges,), ascending
    best_errors: Array  # (ridges,)
    best_ranks: Array  # (ridges, modes); 0 for an unconstrained mode
    grids: tuple[Array, ...]
    errors: Array  # (ridges, *grid sizes)

    @property
    def best(self) -> int:
        return int(self.best_errors.argmin())

    @property
    def error(self) -> float:
        return float(self.best_errors[self.best])

    @property
    def ridge(self) -> float:
        return float(self.ridges[self.best])

    @property
    def rank(self) -> tuple[int | None, ...]:
        return tuple(int(rank) or None for rank in self.best_ranks[self.best])


@dataclass(frozen=True)
class _Score:
    error: float
    rank: Shape
    kept: Array


Scored = TypeVar("Scored", _Score, Search)


def search(
    folds: Mapping[int, Moments],
    candidates: Candidates,
    ridges: Sequence[float] | None,
    *,
    ridge_scale: float,
    fit_intercept: bool,
    cells: int,
    unexplained: float = 0.0,
    map_: Map = map,
) -> Search:
    """Score every rank in `candidates` at each of `ridges`, or along a path around `ridge_scale`.

    Errors are means over `cells` outputs, to which `unexplained` is added. `map_` may run in parallel.
    """
    folds = {fold: moments for fold, moments in folds.items() if fold != BETWEEN_FOLDS}
    first, *outputs = candidates
    one_ridge = ridges is not None and len(ridges) == 1
    split = partial(held_out_fold, folds, candidates=candidates, fit_intercept=fit_intercept, one_ridge=one_ridge)
    splits = list(map_(split, list(folds)))
    size = cells * sum(split.weight for split in splits)

    inputs = len(next(iter(folds.values())).sxx)
    stage = first
    if first is not None and first[-1] * inputs * prod(splits[0].shape) > _STAGED_WORK:
        stage = first[:_FIRST_STAGE]
    while True:
        grids = _kept_grids([stage, *outputs])
        score = partial(_score, splits, [stage, *outputs], grids)
        if ridges is None:
            scores = follow_path(score, ridge_scale, map_)
        else:
            scores = dict(zip(ridges, map_(score, ridges), strict=True))
        path = sorted(scores)
        result = Search(
            ridges=np.array(path, float),
            best_errors=np.array([scores[ridge].error for ridge in path]) / size + unexplained,
            best_ranks=np.array([scores[ridge].rank for ridge in path]),
            grids=grids,
            errors=np.array([scores[ridge].kept for ridge in path]) / size + unexplained,
        )
        if first is None or stage is None or stage == first or (result.rank[0] or 0) <= stage[-1] // 2:
            return result
        stage = first[: 4 * len(stage)]


def _score(splits: Sequence[HeldOutFold], candidates: Candidates, grids: Sequence[Array], ridge: float) -> _Score:
    errors = held_out_errors(splits, candidates, ridge)
    lowest = [0 if ranks is None else ranks[0] for ranks in candidates]
    tied = errors <= errors.min() + _TIE * sum(split.squares for split in splits)
    best = np.unravel_index(tied.argmax(), errors.shape)  # the first is the smallest rank
    kept = errors[np.ix_(*[grid - start for grid, start in zip(grids, lowest, strict=True)])]
    rank = tuple(int(index) + start for index, start in zip(best, lowest, strict=True))
    return _Score(max(float(errors[best]), 0.0), rank, np.maximum(kept, 0))


def follow_path(score: Callable[[float], Scored], scale: float, map_: Map = map) -> dict[float, Scored]:
    """Step by decades while the best value is at an end and still gaining, then halve the step."""
    scores: dict[float, Scored] = {}
    powers: Sequence[float] = _FIRST_POWERS
    while powers:
        scores.update(zip(powers, map_(score, [scale * 10**power for power in powers]), strict=True))
        best = min(scores, key=lambda power: scores[power].error)
        outward = -1 if best == min(scores) else 1 if best == max(scores) else 0
        gain = scores[best - outward].error - scores[best].error
        gaining = gain > _WORTHWHILE_GAIN * scores[best].error and _LOWEST_POWER < best < _HIGHEST_POWER
        powers = [best + outward, best + 2 * outward] if gaining else []
    if not outward:
        powers = [best - 0.5, best + 0.5]
        scores.update(zip(powers, map_(score, [scale * 10**power for power in powers]), strict=True))
    return {scale * 10**power: result for power, result in scores.items()}


def _kept_grids(candidates: Candidates) -> tuple[Array, ...]:
    """Every rank or, if they are too many, geometric steps along the longest modes."""
    spans = [ranks or range(1) for ranks in candidates]
    sizes = [len(span) for span in spans]
    while prod(sizes) > _KEPT_SCORES:
        longest = sizes.index(max(sizes))
        sizes[longest] = sizes[longest] * 3 // 4
    grids = []
    for span, size in zip(spans, sizes, strict=True):
        extra = np.geomspace(1, len(span) - size + 1, size).round().astype(int) - 1
        grids.append(span[0] + np.arange(size) + (extra if size > 1 else 0))
    return tuple(grids)
