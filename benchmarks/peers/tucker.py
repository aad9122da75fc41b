"""Peers of the Tucker models: the poster's two algorithms in plain NumPy, working from XᵀX and XᵀY.

They take the noise as independent, so they skip the estimate of its covariance, and they give no diagnostics.
On Dask arrays they take their sums with `dask.array`, and predict lazily.
"""

from dataclasses import dataclass
from functools import reduce
from statistics import NormalDist

import numpy as np

from benchmarks.plain import multiply

_HALF_WIDTH = NormalDist().inv_cdf(0.975)


def _times(tensor, matrices, first=0, skipped=None):
    for axis, matrix in enumerate(matrices, first):
        if axis != skipped:
            tensor = multiply(tensor, matrix, axis)
    return tensor


def _unfold(tensor, axis):
    return np.moveaxis(tensor, axis, 0).reshape(tensor.shape[axis], -1)


def _transposes(matrices):
    return [matrix.T for matrix in matrices]


@dataclass
class _FromSums:
    """Standard normal priors and σ² ~ IG(1, 1). Without a generator, each draw is replaced by its mean."""

    rank: tuple[int, ...]

    def _take_sums(self, x, y):
        self.x_shape, self.y_shape, self.samples = x.shape[1:], y.shape[1:], len(x)
        x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
        x_mean = x.mean(0)
        centred = x - x_mean
        sums = x_mean, y.mean(0), centred.T @ centred, centred.T @ y, np.einsum("nq,nq->q", y, y)
        if not isinstance(x, np.ndarray):
            import dask

            sums = [np.array(part) for part in dask.compute(*sums)]  # What arrives may be misaligned for BLAS.
        self.x_mean, self.y_mean, self.sxx, self.sxy, squares = sums
        self.y_squares = squares - self.samples * self.y_mean**2

    def _start(self):
        """The leading directions of XᵀY, and the core that suits them."""
        cross = self.sxy.reshape(self.x_shape + self.y_shape)
        unfoldings = (_unfold(cross, mode) for mode in range(cross.ndim))
        factors = [np.linalg.eigh(u @ u.T)[1][:, -r:] for u, r in zip(unfoldings, self.rank, strict=True)]
        u = reduce(np.kron, factors[: len(self.x_shape)])
        small = _times(cross, _transposes(factors)).reshape(u.shape[1], -1)
        core = np.linalg.solve(u.T @ self.sxx @ u, small).reshape(self.rank)
        return core, factors, self.y_squares.mean() / self.samples

    def _sweep(self, core, factors, variance, rng=None):
        def noise(shape):
            return 0.0 if rng is None else rng.standard_normal(shape)

        def draw(information, shift):
            # NumPy alone: SciPy's solvers have their own BLAS threads, which fight with NumPy's.
            precision, shift = information / variance + np.eye(len(information)), shift / variance
            if rng is not None:
                shift += np.linalg.cholesky(precision) @ noise(shift.shape)
            return np.linalg.solve(precision, shift)

        inputs, factors = len(self.x_shape), list(factors)
        narrow = _times(self.sxy.reshape(self.x_shape + self.y_shape), _transposes(factors[inputs:]), inputs)
        weighed = _times(core, [v.T @ v for v in factors[inputs:]], inputs)
        for mode, size in enumerate(self.x_shape):
            turned, rank = _transposes(factors[:inputs]), self.rank[mode]
            gram = _times(_times(self.sxx.reshape(self.x_shape * 2), turned, 0, mode), turned, inputs, inputs + mode)
            gram = np.moveaxis(gram, (mode, inputs + mode), (0, inputs))
            others = np.prod(self.rank[:inputs]) // rank
            left, right = (_unfold(tensor, mode).reshape(rank * others, -1) for tensor in (core, weighed))
            pairs = (left @ right.T).reshape(rank, others, rank, others)
            information = np.tensordot(gram.reshape(size, others, size, others), pairs, ((1, 3), (1, 3)))
            shift = _unfold(_times(narrow, turned, 0, mode), mode) @ _unfold(core, mode).T
            information = information.transpose(0, 2, 1, 3).reshape(size * rank, -1)
            factors[mode] = draw(information, shift.ravel()).reshape(size, rank)

        u = reduce(np.kron, factors[:inputs])
        latent, core = (u.T @ self.sxy).reshape(-1, *self.y_shape), core.reshape(-1, *self.rank[inputs:])
        grams = [u.T @ self.sxx @ u, *(v.T @ v for v in factors[inputs:])]
        for axis in range(1, core.ndim):
            slices = _unfold(core, axis)
            shift = slices @ _unfold(_times(latent, _transposes(factors[inputs:]), 1, axis), axis).T
            v = factors[inputs + axis - 1] = draw(_unfold(_times(core, grams, 0, axis), axis) @ slices.T, shift).T
            grams[axis] = v.T @ v

        cross = _times(latent, _transposes(factors[inputs:]), 1)
        values, vectors = zip(*map(np.linalg.eigh, grams), strict=True)
        precisions = reduce(np.multiply.outer, values) / variance + 1
        rotated = _times(cross, _transposes(vectors)) / variance / precisions + noise(core.shape) / np.sqrt(precisions)
        core = _times(rotated, vectors)
        error = self.y_squares.sum() - np.vdot(core, 2 * cross - _times(core, grams))
        shape = 1 + self.samples * len(self.y_mean) / 2
        return core.reshape(self.rank), factors, (1 + error / 2) / (shape if rng is None else rng.gamma(shape))

    def _flattened(self, core, factors):
        """The coefficient as (P, R) times (R, Q)."""
        inputs = len(self.x_shape)
        u = reduce(np.kron, factors[:inputs])
        return u, _times(core, factors[inputs:], inputs).reshape(u.shape[1], -1)

    def _centred(self, x):
        return x.reshape(len(x), -1) - self.x_mean

    def predict_interval(self, x):
        centre, half_width = self.predict(x), self._half_width(x)
        return centre - half_width, centre + half_width


@dataclass
class PlainMAP(_FromSums):
    """Alternating least squares. Its intervals come from each cell's residuals alone."""

    def fit(self, x, y):
        self._take_sums(x, y)
        core, factors, variance = self._start()
        for _ in range(100):
            before, (core, factors, variance) = variance, self._sweep(core, factors, variance)
            if abs(before - variance) < 1e-6 * variance:
                break
        self.u, self.patterns = u, patterns = self._flattened(core, factors)
        explained = (patterns * (2 * u.T @ self.sxy - u.T @ self.sxx @ u @ patterns)).sum(0)
        self.noise_std = np.sqrt((self.y_squares - explained) / self.samples).reshape(self.y_shape)
        return self

    def predict(self, x):
        result = self._centred(x) @ self.u @ self.patterns
        result += self.y_mean
        return result.reshape(-1, *self.y_shape)

    def _half_width(self, x):
        return _HALF_WIDTH * self.noise_std


@dataclass
class PlainGibbs(_FromSums):
    """The Gibbs sampler at a fixed rank. Its intervals add the variance over the draws to σ²."""

    chains: int
    warmup: int
    draws: int

    def fit(self, x, y):
        self._take_sums(x, y)
        start, rng, self.states = self._start(), np.random.default_rng(0), []
        for _ in range(self.chains):
            state = start
            for index in range(-self.warmup, self.draws):
                state = self._sweep(*state, rng)
                if index >= 0:
                    self.states.append(state)
        u, patterns = zip(*(self._flattened(core, factors) for core, factors, _ in self.states), strict=True)
        self.coefficient = np.hstack(u) @ np.vstack(patterns) / len(u)
        self.variance, self.covariances = np.mean([variance for *_, variance in self.states]), None
        return self

    def predict(self, x):
        result = self._centred(x) @ self.coefficient
        result += self.y_mean
        return result.reshape(-1, *self.y_shape)

    def _half_width(self, x):
        """From each cell's covariance, which is several times as quick as predicting with every draw."""
        rows, columns = np.triu_indices(len(self.x_mean))
        if self.covariances is None:
            draws = np.array([np.matmul(*self._flattened(core, factors)) for core, factors, _ in self.states])
            offsets = np.ascontiguousarray((draws - self.coefficient).T)
            weights = (1 + (rows != columns)) / len(draws)
            self.covariances = ((offsets @ offsets.mT)[:, rows, columns] * weights).T
        centred = self._centred(x)
        variance = (centred[:, rows] * centred[:, columns]) @ self.covariances + self.variance
        return (_HALF_WIDTH * np.sqrt(variance)).reshape(-1, *self.y_shape)
