"""Plain `dask.array` peers of the linear and kernel models. The others' scripts need not import Dask."""

from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np
import scipy.linalg
from sklearn.kernel_approximation import Nystroem

from benchmarks.plain import multiply


def dask_statistics(x, y, grams=True):
    """HOLRR's statistics in `dask.array`: the means, then one `tensordot` for each product. The means come last."""
    x_mean, y_mean = dask.compute(x.mean(0), y.mean(0))
    x, y = x - x_mean, y - y_mean
    others = [[other for other in range(y.ndim) if other != axis] for axis in range(1, y.ndim)]
    by_mode = [da.tensordot(y, y, (axes, axes)) for axes in others if grams]
    return *dask.compute(da.tensordot(x, x, (0, 0)), da.tensordot(x, y, (0, 0)), *by_mode), x_mean, y_mean


def dask_read(*arrays):
    """Read and decode every chunk, and do nothing with it."""
    corners = [
        array.map_blocks(_corner, chunks=tuple((1,) * count for count in array.numblocks), meta=array._meta)
        for array in arrays
    ]
    return dask.compute(*corners)


def _corner(block):
    return block[(slice(1),) * block.ndim].copy()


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
        first = x[: self.landmarks].compute().reshape(self.landmarks, -1)
        self.nystrom = Nystroem(gamma=1 / first.shape[1], n_components=self.landmarks).fit(first)
        self.linear.fit(self._features(x).persist(), y)
        return self

    def predict(self, x):
        return self.linear.predict(self._features(x))
