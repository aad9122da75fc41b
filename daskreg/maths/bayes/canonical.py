"""Forms of a coefficient that do not depend on the arbitrary basis of its factors."""

from functools import reduce
from math import prod

import numpy as np

from daskreg.maths.bayes.draws import Draws, spread
from daskreg.maths.bayes.matrices import orthonormal
from daskreg.maths.grams import mode_gram
from daskreg.maths.linalg import leading_eigenpairs
from daskreg.maths.tensor import Array, Shape, Tucker, mode_products, project, unfold

# However short the chains, what is dropped from a mean is within the error of this many independent draws.
_FEWEST_DRAWS = 400
_SPREAD_DRAWS, _WORTH_COMPACTING = 3, 1 << 12


def principal_form(tucker: Tucker, rank: Shape) -> Tucker:
    """The higher-order SVD, cut at `rank`. A `tucker` without factors is a dense tensor."""
    spans = [(orthonormal(factor), factor) for factor in tucker.factors if factor is not None]
    core = mode_products(tucker.core, [span.T @ factor for span, factor in spans])
    bases = [_leading_columns(core, mode, count) for mode, count in enumerate(rank)]
    factors = [span @ basis for (span, _), basis in zip(spans, bases, strict=False)] or bases
    return Tucker(project(core, bases), tuple(factors))


def identified_rank(ranks: Array, lowest: Shape) -> Array:
    """A rank above the product of the others adds nothing to the coefficient, so the data cannot tell it."""
    return np.asarray(np.maximum(np.minimum(ranks, ranks.prod(-1, keepdims=True) // ranks), lowest))


def flatten_inputs(tucker: Tucker, inputs: int) -> Tucker:
    """The same coefficient with its first `inputs` modes as one, which is how a `Regression` takes it."""
    core = tucker.core.reshape(prod(tucker.rank[:inputs]), *tucker.rank[inputs:])
    return Tucker(core, (reduce(np.kron, tucker.factors[:inputs]), *tucker.factors[inputs:]))


def compact_mean(mean: Array, draws: Draws, input_scales: Array, output_scales: Array) -> Tucker:
    """The `mean` of `draws` with its inputs flattened, less any components that Monte Carlo error hides.

    Each draw has few components. Their mean has all, but the further ones are of second order in the posterior's
    spread, and would only slow prediction. Errors count in proportion to the scales, which are flat and shaped as Y.
    """
    matrix, shape, identities = mean.reshape(len(input_scales), -1), output_scales.shape, [None] * output_scales.ndim
    count = 2 * prod(draws.cores.shape[1 : mean.ndim - len(shape) + 1])
    if 2 * count <= min(matrix.shape) and matrix.size >= _WORTH_COMPACTING:
        weights = np.outer(input_scales, output_scales)
        scaled, some = matrix * weights, spread(len(draws), _SPREAD_DRAWS)
        errors = (draws[index : index + 1].mean().reshape(matrix.shape) * weights - scaled for index in some)
        allowed = sum(np.vdot(error, error) for error in errors) / len(some) / max(len(draws), _FEWEST_DRAWS)
        span = orthonormal(scaled @ np.random.default_rng(0).standard_normal((matrix.shape[1], count)))
        span = orthonormal(scaled @ (scaled.T @ span))
        _, values, patterns = np.linalg.svd(span.T @ scaled, full_matrices=False)
        if (enough := np.vdot(scaled, scaled) - np.cumsum(values**2) <= allowed).any():
            patterns, scales = patterns[: enough.argmax() + 1], output_scales.ravel()
            core = np.divide(patterns, scales, out=np.zeros_like(patterns), where=scales > 0)
            return Tucker(core.reshape(-1, *shape), (matrix @ (patterns * scales).T, *identities))
    if len(matrix) <= matrix.shape[1]:
        return Tucker(matrix.reshape(-1, *shape), (None, *identities))
    return Tucker(np.eye(matrix.shape[1]).reshape(-1, *shape), (matrix, *identities))


def _leading_columns(tensor: Array, mode: int, count: int) -> Array:
    """Leading left singular vectors of an unfolding, through the smaller Gram matrix."""
    if tensor.shape[mode] ** 2 <= tensor.size:
        return leading_eigenpairs(mode_gram(tensor, mode), count)[1]
    matrix = unfold(tensor, mode)
    right = leading_eigenpairs(matrix.T @ matrix, min(count, matrix.shape[1]))[1]
    return np.linalg.qr(np.pad(matrix @ right, [(0, 0), (0, count - right.shape[1])])).Q
