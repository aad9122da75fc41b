"""Applying a function to every sample: at once for NumPy arrays, lazily for Dask arrays."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed

from daskreg.engine.segments import AnyArray, plain
from daskreg.engine.threads import blas_threads, thread_map
from daskreg.engine.zarr_reader import with_direct_reads
from daskreg.maths.buffers import scratch
from daskreg.maths.tensor import Array, Shape

CHUNK_BYTES = 64 << 20
_TILE_BYTES = 16 << 20


@dataclass(frozen=True)
class _Mapper:
    function: Callable[..., Array]
    sample_axes: int
    shape: Shape
    dtype: np.dtype
    tile_rows: int
    in_place: bool

    def apply(self, blocks: Sequence[Array], on_threads: bool) -> Array:
        samples = blocks[0].shape[: self.sample_axes]
        count = prod(samples)
        flat = [plain(block).reshape(count, prod(block.shape[self.sample_axes :])) for block in blocks]
        if 0 < count <= self.tile_rows:
            return self.function(*flat).astype(self.dtype, copy=False).reshape(samples + self.shape)
        result = (np.empty if on_threads else scratch)((count, prod(self.shape)), self.dtype)

        def fill(start: int) -> None:
            rows = slice(start, start + self.tile_rows)
            tiles = [block[rows] for block in flat]
            if self.in_place and self.dtype == np.float64:
                self.function(*tiles, out=result[rows])
            else:
                result[rows] = self.function(*tiles).reshape(-1, result.shape[1])

        list((thread_map if on_threads else map)(fill, range(0, count, self.tile_rows)))
        return result.reshape(samples + self.shape)


def map_rows(
    function: Callable[..., Array],
    arrays: Sequence[AnyArray],
    shape: Shape,
    *,
    sample_axes: int = 1,
    dtype: np.dtype | type = np.float64,
    row_bytes: int = 0,
    in_place: bool = False,
) -> AnyArray:
    """Apply `function` to the same samples of each array, flattened to (n, cells), to give (n, *shape).

    The first `sample_axes` axes hold the samples. `row_bytes` is the working memory for one sample, where
    that exceeds its inputs and output. `in_place` says that `function` can write float64 results to `out=`.
    """
    samples = arrays[0].shape[:sample_axes]
    sizes = [prod(array.shape[sample_axes:]) * array.dtype.itemsize for array in arrays]
    row_bytes = max(*sizes, prod(shape) * np.dtype(dtype).itemsize, row_bytes, 1)
    mapper = _Mapper(function, sample_axes, shape, np.dtype(dtype), max(1, _TILE_BYTES // row_bytes), in_place)
    lazy = [array for array in arrays if isinstance(array, da.Array)]
    if not lazy:
        return mapper.apply([plain(array) for array in arrays], on_threads=True)

    chunks = sample_chunks(lazy[0], sample_axes, row_bytes)
    arguments: list[Any] = []
    indices = tuple(f"sample.{axis}" for axis in range(sample_axes))
    for number, array in enumerate(arrays):
        features = array.shape[sample_axes:]
        source = with_direct_reads(array) if isinstance(array, da.Array) else da.from_array(array, -1, name=False)
        names = tuple(f"{number}.{axis}" for axis in range(len(features)))
        arguments += [source.rechunk((*chunks, *features)), (*indices, *names)]
    outputs = {f"out.{axis}": size for axis, size in enumerate(shape)}
    # One key holds the model; a copy in every task would swamp the scheduler.
    shared = delayed(mapper, name=f"model-{uuid.uuid4().hex}", traverse=False)
    mapped: da.Array = da.blockwise(
        _run_task,
        (*indices, *outputs),
        shared,
        None,
        *arguments,
        new_axes=outputs,
        concatenate=True,
        meta=np.empty((0,) * (len(samples) + len(shape)), dtype),
        name=f"map-rows-{uuid.uuid4().hex}",
    )
    return mapped


def _run_task(mapper: _Mapper, *blocks: Array) -> Array:
    with blas_threads():
        return mapper.apply(blocks, on_threads=False)


def sample_chunks(array: da.Array, sample_axes: int, row_bytes: int) -> Shape:
    """Regular chunks of samples, as Zarr needs: the array's own size, unless too large or wastefully small."""
    chunks = [max(max(sizes), 1) for sizes in array.chunks[:sample_axes]]
    most = max(1, CHUNK_BYTES // row_bytes)
    for axis in range(sample_axes):
        pieces = -(-prod(chunks) // most)
        chunks[axis] = -(-chunks[axis] // pieces)
    if chunks:
        chunks[-1] *= max(1, most // 16 // prod(chunks))
    return tuple(chunks)
