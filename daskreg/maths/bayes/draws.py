"""Many Tucker tensors at once, kept factored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np

from daskreg.maths.tensor import Array, Shape, Tucker

# Draws are expanded in blocks of about this many values, which stay in cache.
_BLOCK = 1 << 18
# Writing a value takes as long as this many terms of a large product, whose sums need some length to be quick.
_VALUE_COST, _LEAST_INNER = 50, 32


@dataclass(frozen=True)
class Draws:
    """Cores (draws, *rank) and factors (draws, size, rank), padded with zeros to the largest rank."""

    cores: Array
    factors: tuple[Array, ...]

    @classmethod
    def one(cls, core: Array, factors: Sequence[Array]) -> "Draws":
        return cls(core[None], tuple(factor[None] for factor in factors))

    @classmethod
    def join(cls, parts: Sequence["Draws"]) -> "Draws":
        by_mode = zip(*(part.factors for part in parts), strict=True)
        return cls(_join_padded([part.cores for part in parts]), tuple(map(_join_padded, by_mode)))

    def __len__(self) -> int:
        return len(self.cores)

    def __getitem__(self, which: slice | Array) -> "Draws":
        return Draws(self.cores[which], tuple(factor[which] for factor in self.factors))

    @property
    def shape(self) -> Shape:
        return tuple(factor.shape[1] for factor in self.factors)

    def tucker(self, index: int) -> Tucker:
        return Tucker(self.cores[index], tuple(factor[index] for factor in self.factors))

    def transposed(self, inputs: int) -> "Draws":
        """With the first `inputs` modes moved behind the others."""
        order = [*range(inputs, len(self.factors)), *range(inputs)]
        return Draws(self.cores.transpose(0, *np.add(order, 1)), tuple(self.factors[mode] for mode in order))

    def blocks(self, values_each: int) -> Iterator["Draws"]:
        step = max(1, _BLOCK // max(values_each, 1))
        return (self[start : start + step] for start in range(0, len(self), step))

    def mean(self) -> Array:
        """The mean of the expanded tensors."""
        modes = len(self.factors)
        first, count = min(((first, count) for first in range(modes) for count in range(1, modes)), key=self._work)
        turned = self.transposed(first)._mean(modes - count)
        return np.ascontiguousarray(turned.transpose(np.roll(np.arange(modes), first)))

    def _work(self, plan: tuple[int, int]) -> int:
        """Of `_mean`, with the `count` modes that come before `first` set apart."""
        first, count = plan
        apart = [self.factors[mode].shape for mode in range(first - count, first)]
        cells, columns = prod(self.shape), prod(size for _, size, _ in apart)
        return prod(rank for *_, rank in apart) * (cells + _VALUE_COST * (columns + cells // columns))

    def _mean(self, split: int) -> Array:
        """The modes before `split` are multiplied into the cores. One product then sums over the draws and the rest."""
        rows, columns = prod(self.shape[:split]), prod(self.shape[split:])
        total, inner = np.zeros((rows, columns)), prod(self.cores.shape[split + 1 :])
        for block in self.blocks(inner * min(rows + columns, _BLOCK // _LEAST_INNER)):
            partial = _multiply_modes(block.cores, [factor.mT for factor in block.factors[:split]])
            joint = reduce(_kronecker, [factor.mT for factor in block.factors[split:]])
            total += partial.reshape(-1, rows).T @ joint.reshape(-1, columns)
        return total.reshape(self.shape) / len(self)

    def apply(self, x: Array, inputs: int) -> Array:
        """⟨x, B⟩ for (n, P) rows over the first `inputs` modes, as (draws, n, Q)."""
        return self._from_scores(_multiply_modes(x.T[None], self.factors[:inputs]), len(x), inputs)

    def between(self, x: Array, y: Array, inputs: int) -> Array:
        """xᵀ B y for each of n pairs of rows, as (draws, n)."""
        left, right = (
            _multiply_modes(rows.T[None], factors).reshape(len(self), len(x), -1)
            for rows, factors in ((x, self.factors[:inputs]), (y, self.factors[inputs:]))
        )
        return np.asarray(np.vecdot(left @ self.cores.reshape(len(self), left.shape[2], -1), right))

    def rows(self, cells: Array, inputs: int) -> Array:
        """The coefficients of some flat input `cells`, as (draws, cells, Q)."""
        places = np.unravel_index(cells, self.shape[:inputs])
        picked = [factor[:, place] for factor, place in zip(self.factors, places, strict=False)]
        scores = reduce(lambda a, b: (a[..., None] * b[:, :, None]).reshape(*a.shape[:2], -1), picked)
        return self._from_scores(scores, len(cells), inputs)

    def _from_scores(self, scores: Array, count: int, inputs: int) -> Array:
        cores = self.cores.reshape(len(self), prod(self.cores.shape[1 : inputs + 1]), -1)
        latent = cores.mT @ scores.reshape(len(self), count, -1).mT
        return _multiply_modes(latent, [factor.mT for factor in self.factors[inputs:]]).reshape(len(self), count, -1)


def spread(count: int, most: int) -> Array:
    """At most `most` positions out of `count`, evenly spaced."""
    kept = min(count, most)
    return np.arange(kept) * count // kept


def _multiply_modes(tensors: Array, matrices: Sequence[Array]) -> Array:
    """Each step contracts the leading mode and puts the result last, so no step needs a transposed copy."""
    for matrix in matrices:
        tensors = tensors.reshape(len(tensors), matrix.shape[1], -1).mT @ matrix
    return tensors


def _kronecker(left: Array, right: Array) -> Array:
    product: Array = left[:, :, None, :, None] * right[:, None, :, None, :]
    return product.reshape(len(left), left.shape[1] * right.shape[1], -1)


def _join_padded(parts: Sequence[Array]) -> Array:
    if len(shapes := {part.shape[1:] for part in parts}) == 1:
        return np.concatenate(parts)
    joined = np.zeros((sum(map(len, parts)), *np.max(list(shapes), axis=0)))
    start = 0
    for part in parts:
        joined[start : start + len(part), *map(slice, part.shape[1:])] = part
        start += len(part)
    return joined
