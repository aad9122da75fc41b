"""The features in which the model sees the anomalies: a small field's cells, or a large one's leading patterns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod

import numpy as np
import xarray as xr

from daskreg.errors import InputError, TooLargeError
from daskreg.estimators.settings import rank_range
from daskreg.forecasting.series import Schema
from daskreg.labels.axes import Axes
from daskreg.labels.layout import Layout
from daskreg.maths.encoding import ranks_within_budget
from daskreg.maths.grams import mode_gram
from daskreg.maths.linalg import column_signs, leading_eigenpairs
from daskreg.maths.patterns import leading_patterns
from daskreg.maths.tensor import Array, Shape

PATTERN = "pattern"
_LARGEST_WHOLE, _PATTERNS, _MOST_FEATURES = 96, 32, 2048


@dataclass(frozen=True)
class Compression:
    """features = anomalies @ `projection`. The targets' features come first, have the axes `modes`, and give
    their anomalies back when multiplied by `patterns`.
    """

    projection: Array  # (cells, features)
    patterns: Array  # (target features, target cells)
    modes: Axes

    @classmethod
    def of(cls, sample: Array, schema: Schema, root_weight: Array | None, plan: "Plan") -> "Compression":
        """From (n, cells) anomalies with zero for a gap. Each variable is scaled to unit variance."""
        targets, variable = schema.target_cells, schema.variable
        squares = np.einsum("nc,nc->c", sample, sample).astype(float) / len(sample)
        counts, totals = np.bincount(variable, squares > 0), np.bincount(variable, squares)
        # A predictor, be it an index or a field, gets as much variance in all as a target has.
        counts[variable[targets - 1] + 1 :] = counts[: variable[targets - 1] + 1].max()
        gain = np.sqrt(np.divide(counts, totals, out=np.zeros_like(totals), where=totals > 0))[variable] * (squares > 0)
        if root_weight is not None:
            gain[:targets] *= root_weight
        scaled = sample * gain.astype(sample.dtype)

        basis, modes = _target_basis(scaled[:, :targets], schema.targets, plan)
        others, count = scaled[:, targets:], len(variable) - targets
        beside = np.eye(count) if count <= plan.patterns else leading_patterns(others, plan.patterns)
        inverse_gain = np.divide(1, gain, out=np.zeros_like(gain), where=gain > 0)[:targets]
        projection = np.zeros((len(variable), basis.shape[1] + beside.shape[1]), sample.dtype)
        projection[:targets, : basis.shape[1]] = basis * gain[:targets, None]
        projection[targets:, basis.shape[1] :] = beside * gain[targets:, None]
        return cls(projection, (basis.T * inverse_gain).astype(sample.dtype, order="C"), modes)

    @property
    def unused(self) -> Array:
        """Which features are always zero, as those of masked cells are."""
        return np.asarray(~self.projection.any(0))

    def of_persistence(self, weights: Array) -> Array:
        """(lags, leads, target cells) weights as a matrix from the lags' features to the leads' target features."""
        (lags, leads, cells), targets = weights.shape, len(self.patterns)
        matrix = np.zeros((lags, self.projection.shape[1], leads, targets))
        projection, weights = self.projection[:cells, :targets], weights.astype(self.patterns.dtype)
        for lag, lead in np.argwhere(weights.any(2)):
            matrix[lag, :targets, lead] = (self.patterns * weights[lag, lead]) @ projection
        return matrix.reshape(-1, leads * targets)


@dataclass(frozen=True)
class Plan:
    """A field of at most `whole` cells is left as it is. A larger one is reduced to some `patterns` or, if the
    model's rank names its modes, mode by mode to no less than those `ranks`.
    """

    whole: int
    patterns: int
    ranks: Shape | None

    @classmethod
    def of(cls, components: int | str, rank: object, layout: Layout) -> "Plan":
        if components == "auto":
            plan = cls(_LARGEST_WHOLE, _PATTERNS, _named_ranks(rank, layout))
        elif isinstance(components, int | np.integer) and components > 0:
            plan = cls(int(components), int(components), _named_ranks(rank, layout))
        else:
            raise InputError(f"components must be 'auto' or a whole number of at least 1, not {components!r}.")
        if (features := min(prod(layout.shape), max(plan.whole, prod(plan.ranks or ())))) > _MOST_FEATURES:
            raise TooLargeError(
                f"The model would get {features:,} features a step, and {_MOST_FEATURES:,} is the limit. "
                "Lower components, or the ranks of the field's modes."
            )
        return plan

    def largest(self, schema: Schema) -> tuple[Axes, int]:
        """The axes that the targets' features can have at most, and the most features with the predictors'."""
        modes = _labeled_modes(schema.targets)
        if schema.target_cells > self.whole and self.ranks is None:
            modes = Axes.numbered(PATTERN, self.patterns)
        return modes, prod(modes.shape) + min(len(schema.variable) - schema.target_cells, self.patterns)


def _labeled_modes(layout: Layout) -> Axes:
    return layout.modes if layout.labeled else replace(layout.modes, coords=xr.Dataset())


def _named_ranks(rank: object, layout: Layout) -> Shape | None:
    """The least that a model's `rank` asks of each of the field's modes, or None if it does not name them."""
    if isinstance(rank, Mapping) and any(key.removesuffix("_in") in layout.dims for key in rank):
        entries = [[rank.get(dim, "auto"), rank.get(f"{dim}_in", "auto")] for dim in layout.dims]
    elif isinstance(rank, Sequence) and not isinstance(rank, str | range):
        # Y's modes come last. A Tucker model also lists X's, after the lag.
        count = len(layout.dims)
        inputs = rank[1 : 1 + count] if len(rank) == 2 * count + 2 else ["auto"] * count
        entries = [list(both) for both in zip(inputs, [*["auto"] * count, *rank][len(rank) :], strict=True)]
        if len(rank) < count + 2:
            return (1,) * count  # the model refuses it, and lists the modes
    else:
        return None
    modes = zip(entries, layout.dims, layout.shape, strict=True)
    return tuple(max(rank_range(entry, dim, size)[0] for entry in both) for both, dim, size in modes)


def _target_basis(sample: Array, layout: Layout, plan: Plan) -> tuple[Array, Axes]:
    """Orthonormal (cells, features) columns, and the axes of the features."""
    if sample.shape[1] <= plan.whole:
        return np.eye(sample.shape[1]), _labeled_modes(layout)
    if plan.ranks is None:
        basis = leading_patterns(sample, plan.patterns)
        return basis, Axes.numbered(PATTERN, basis.shape[1])
    tensor = sample.reshape(-1, *layout.shape)
    bases = [leading_eigenpairs(mode_gram(tensor, axis), size) for axis, size in enumerate(layout.shape, 1)]
    ranks = ranks_within_budget([values / (values.sum() or 1) for values, _ in bases], plan.ranks, plan.whole, 1.0)
    factors = [
        vectors[:, :rank] * column_signs(vectors[:, :rank]) for (_, vectors), rank in zip(bases, ranks, strict=True)
    ]
    return reduce(np.kron, factors), sum(map(Axes.numbered, layout.dims, ranks), Axes.none())
