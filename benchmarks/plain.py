"""What a user would write without daskreg: the baselines of the benchmarks, and answers for the tests."""

import numpy as np
import scipy.linalg


def multiply(tensor, matrix, axis):
    return np.moveaxis(np.tensordot(matrix, tensor, (1, axis)), 0, axis)


class PlainHOLRR:
    """Rabusseau and Kadri's algorithm line by line, with its products in the cheapest order."""

    def __init__(self, rank=None, ridge=1.0, fit_intercept=True):
        self.rank, self.ridge, self.fit_intercept = rank, ridge, fit_intercept

    def fit(self, X, Y):
        X = X.reshape(len(X), -1)
        self.x_mean_, self.y_mean_ = X.mean(0) * self.fit_intercept, Y.mean(0) * self.fit_intercept
        X, Y = X - self.x_mean_, Y - self.y_mean_
        penalised = X.T @ X + self.ridge * np.eye(X.shape[1])
        cross = X.T @ Y.reshape(len(Y), -1)
        first = scipy.linalg.eigh(cross @ cross.T, penalised)[1][:, ::-1][:, : self.rank[0]]
        self.factors_ = [first]
        for axis, rank in enumerate(self.rank[1:], 1):
            unfolded = np.moveaxis(Y, axis, 0).reshape(Y.shape[axis], -1)
            self.factors_.append(np.linalg.eigh(unfolded @ unfolded.T)[1][:, ::-1][:, :rank])
        self.core_ = multiply(Y, np.linalg.solve(first.T @ penalised @ first, first.T @ X.T), 0)
        for axis, factor in enumerate(self.factors_[1:], 1):
            self.core_ = multiply(self.core_, factor.T, axis)
        return self

    def predict(self, X):
        result = multiply(self.core_, (X.reshape(len(X), -1) - self.x_mean_) @ self.factors_[0], 0)
        for axis, factor in enumerate(self.factors_[1:], 1):
            result = multiply(result, factor, axis)
        return result + self.y_mean_

    def score(self, X, Y):
        return -np.mean((self.predict(X) - Y) ** 2)


def literal_holrr(x, y, rank, ridge):
    """The coefficients, with every formula evaluated as it is printed, from left to right."""
    x, y = x - x.mean(0), y - y.mean(0)
    unfoldings = [np.moveaxis(y, axis, 0).reshape(y.shape[axis], -1) for axis in range(y.ndim)]
    penalised = x.T @ x + ridge * np.eye(x.shape[1])
    values, vectors = np.linalg.eig(np.linalg.inv(penalised) @ x.T @ unfoldings[0] @ unfoldings[0].T @ x)
    factors = [vectors[:, np.argsort(-values.real)[: rank[0]]].real]
    factors += [np.linalg.eigh(u @ u.T)[1][:, -r:] for u, r in zip(unfoldings[1:], rank[1:], strict=True)]
    tensor = multiply(y, np.linalg.inv(factors[0].T @ penalised @ factors[0]) @ factors[0].T @ x.T, 0)
    for axis, factor in enumerate(factors[1:], 1):
        tensor = multiply(tensor, factor.T, axis)
    for axis, factor in enumerate(factors):
        tensor = multiply(tensor, factor, axis)
    return tensor
