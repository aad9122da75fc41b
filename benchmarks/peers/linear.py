"""Peers of the linear and kernel models."""

from dataclasses import dataclass
from typing import Any

import numpy as np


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
class PlainRidge:
    """The normal equations, on the inputs or on their RBF features against the first `landmarks` samples."""

    landmarks: int | None = None

    def _features(self, x):
        if self.landmarks is None:
            return x
        distances = np.vecdot(x, x)[:, None] - 2 * x @ self.points.T + np.vecdot(self.points, self.points)
        return np.exp(-distances / x.shape[1])

    def fit(self, x, y):
        self.points = x[: self.landmarks or 0].copy()
        penalty = np.eye(x.shape[1]) if self.landmarks is None else self._features(self.points)
        x = self._features(x)
        x_mean, y_mean = x.mean(0), y.mean(0)
        x = x - x_mean
        self.coefficients = np.linalg.solve(x.T @ x + penalty, x.T @ y)
        self.intercept = y_mean - x_mean @ self.coefficients
        return self

    def predict(self, x):
        result = self._features(x) @ self.coefficients
        result += self.intercept
        return result
