"""Peers of the linear and kernel models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from benchmarks.plain import dask_statistics, multiply


@dataclass
class Flattened:
    """A scikit-learn estimator on flattened samples."""

    estimator: Any

    def fit(self, x, y):
        self.shape = y.shape[1:]
        self.estimator.fit(x.reshape(len(x), -1), y.reshape(len(y), -1))
        return self

    def predict(self, x):
        return self.estimator.predict(x.reshape(len(x), -1)).reshape(-1, *self.shape)


@dataclass
class PlainReducedRank:
    """Ridge's coefficients, cut to the leading directions of its fitted values."""

    rank: int
    ridge: float

    def fit(self, x, y):
        self.means = x.mean(0), y.mean(0)
        x, y = x - self.means[0], y - self.means[1]
        root = np.linalg.inv(np.linalg.cholesky(x.T @ x + self.ridge * np.eye(x.shape[1])))
        whitened = root @ (x.T @ y)
        vectors = np.linalg.eigh(whitened @ whitened.T)[1][:, -self.rank :]
        self.factors = root.T @ vectors, vectors.T @ whitened

    def predict(self, x):
        return (x - self.means[0]) @ self.factors[0] @ self.factors[1] + self.means[1]


@dataclass
class DaskLinear:
    """Ridge from `dask.array`'s statistics: reduced-rank with a `rank`, and HOLRR with `output_ranks` too."""

    rank: int | None = None
    output_ranks: tuple[int, ...] = ()

    def fit(self, x, y):
        xx, xy, *grams, self.x_mean, self.y_mean = dask_statistics(x.reshape(len(x), -1), y, bool(self.output_ranks))
        cross, penalised = xy.reshape(len(xy), -1), xx + np.eye(len(xx))
        if self.rank is None:
            self.factors = [np.linalg.solve(penalised, cross)]
            return self
        first = scipy.linalg.eigh(cross @ cross.T, penalised)[1][:, -self.rank :]
        patterns = multiply(xy, first.T, 0)
        for axis, (gram, rank) in enumerate(zip(grams, self.output_ranks, strict=True), 1):
            basis = np.linalg.eigh(gram)[1][:, -rank:]
            patterns = multiply(patterns, basis @ basis.T, axis)
        self.factors = [first, patterns.reshape(self.rank, -1)]
        return self

    def predict(self, x):
        flat = x.reshape(len(x), -1)
        shape = self.y_mean.shape
        return flat.map_blocks(
            self._predict, new_axis=range(2, 1 + len(shape)), chunks=(x.chunks[0], *shape), dtype=float
        )

    def _predict(self, block):
        return np.linalg.multi_dot([block - self.x_mean, *self.factors]).reshape(-1, *self.y_mean.shape) + self.y_mean


@dataclass
class DaskNystrom:
    """A linear peer on the features of scikit-learn's `Nystroem`, with the first samples as landmarks."""

    linear: DaskLinear
    landmarks: int

    def _features(self, x):
        flat = x.reshape(len(x), -1)
        return flat.map_blocks(self.nystrom.transform, chunks=(x.chunks[0], self.landmarks), dtype=float)

    def fit(self, x, y):
        from sklearn.kernel_approximation import Nystroem

        first = x[: self.landmarks].compute().reshape(self.landmarks, -1)
        self.nystrom = Nystroem(gamma=1 / first.shape[1], n_components=self.landmarks).fit(first)
        self.linear.fit(self._features(x).persist(), y)
        return self

    def predict(self, x):
        return self.linear.predict(self._features(x))
