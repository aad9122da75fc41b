"""A fitted map from inputs to outputs, applied without expanding its coefficients."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from daskreg.maths.encoding import Encoding
from daskreg.maths.kernels import Landmarks
from daskreg.maths.linalg import column_signs
from daskreg.maths.tensor import Array, Tucker, mode_products

# Up to this many components, one product that writes the output once beats a product for each mode.
_FEW_COMPONENTS = 96


@dataclass(frozen=True)
class Regression:
    """y = outputs.decode(tucker ×₀ features), where features = landmarks(inputs.encode(x)).

    Neither encoding projects: projections are multiplied into the factors. Linear models have no landmarks.
    """

    inputs: Encoding
    tucker: Tucker
    outputs: Encoding
    landmarks: Landmarks | None = None

    def transform(self, x: Array) -> Array:
        """(n, P) to the (n, R0) scores of the input components."""
        features = self.inputs.encode(x)
        with np.errstate(invalid="ignore"):
            if self.landmarks is not None:
                features = self.landmarks(features)
            return features if self.tucker.factors[0] is None else features @ self.tucker.factors[0]

    def predict_from_scores(self, scores: Array, out: Array | None = None) -> Array:
        """(n, R0) scores to (n, Q) predictions, NaN in masked cells."""
        core, factors = self.tucker.core, self.tucker.factors[1:]
        with np.errstate(invalid="ignore"):
            if len(core) <= _FEW_COMPONENTS or 2 * core[0].size > len(self.outputs.centre):
                return np.asarray(np.matmul(np.column_stack([scores, np.ones(len(scores))]), self.affine, out=out))
            small = (scores @ core.reshape(len(core), -1)).reshape(-1, *core.shape[1:])
            cells = mode_products(small, factors, 1).reshape(len(scores), len(self.outputs.centre))
        if (inverse_gain := self.outputs.inverse_gain) is not None:
            cells *= inverse_gain
        return np.asarray(np.add(cells, self.outputs.masked_centre, out=cells if out is None else out))

    def predict(self, x: Array) -> Array:
        return self.predict_from_scores(self.transform(x))

    @cached_property
    def affine(self) -> Array:
        """The output pattern of each component in the user's units, and last the centre: (R0 + 1, Q)."""
        core = self.tucker.core
        patterns = mode_products(core, self.tucker.factors[1:], 1).reshape(len(core), -1)
        if (inverse_gain := self.outputs.inverse_gain) is not None:
            patterns = patterns * inverse_gain
        return np.vstack([patterns, self.outputs.masked_centre])

    def coefficients(self) -> Array:
        """The (P, Q) coefficients in the user's units, NaN for masked cells."""
        first = self.tucker.factors[0]
        weights = np.eye(len(self.tucker.core)) if first is None else first
        if self.inputs.gain is not None:
            weights = weights * self.inputs.gain[:, None]
        coefficients: Array = weights @ self.affine[:-1]
        if self.inputs.mask is not None:
            coefficients[self.inputs.mask] = np.nan
        if self.outputs.mask is not None:
            coefficients[:, self.outputs.mask] = np.nan
        return coefficients

    def intercept(self) -> Array:
        """The (Q,) constant term."""
        if self.landmarks is not None:
            return self.outputs.masked_centre
        return np.asarray(self.predict(np.zeros((1, prod(self.inputs.shape))))[0])


def with_fixed_signs(tucker: Tucker) -> Tucker:
    """The same tensor, with factor signs that do not depend on rounding."""
    core, factors = tucker.core, list(tucker.factors)
    for axis, factor in enumerate(factors):
        if factor is not None:
            signs = column_signs(factor)
            factors[axis] = factor * signs
            core = core * signs.reshape(-1, *[1] * (core.ndim - axis - 1))
    return replace(tucker, core=core, factors=tuple(factors))
