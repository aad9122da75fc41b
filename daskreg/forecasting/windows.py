"""The lags and leads of chosen origins of a series, gathered a few at a time so that no lagged copy of it exists."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from daskreg.engine.mapping import sample_chunks
from daskreg.engine.segments import AnyArray, plain
from daskreg.errors import InputError
from daskreg.forecasting.series import Schema, Series, flat_cells
from daskreg.maths.lagged import rows_at
from daskreg.maths.tensor import Array

if TYPE_CHECKING:
    import dask.array as da


class Windows(NamedTuple):
    """The `steps` of n origins, whether the series is `present` at each offset, and the (n, offsets, cells) `values`,
    which are NaN where it is not.
    """

    steps: Array
    present: Array
    values: Array

    def check_complete(self, masked: Array, schema: Schema) -> None:
        fine = np.isfinite(self.values)
        if fine.all() or not (absent := ~(fine | masked | ~self.present[..., None])).any():
            return
        raise InputError(
            f"The data has at least {absent.any(1).sum():,} missing or infinite values (NaN or inf) in cells that the "
            f"forecaster uses; one is at {schema.describe(int(absent.any((0, 1)).argmax()))}. To fill them from each "
            "cell's own past, call set_params(missing='impute') on it; it needs no new fit."
        )


@dataclass(frozen=True)
class WindowReader:
    """Turns blocks of `window_arrays`, with origins and members on one axis, into `Windows`.

    It holds the `sources` of a series in memory. Those of a lazy one come with the blocks.
    """

    sources: Sequence[Array]
    dtype: np.dtype

    def __call__(self, places: Array, *gathered: Array) -> Windows:
        steps, members, rows = places[:, 0], places[:, 1:2], places[:, 2:]
        parts = [source[rows, members] for source in self.sources] or [b.reshape(*rows.shape, -1) for b in gathered]
        values, present = flat_cells(parts, 2, self.dtype), rows >= 0
        return Windows(steps, present, values if present.all() else np.where(present[..., None], values, np.nan))


def window_arrays(
    series: Series, origins: Array, offsets: Array, dtype: np.dtype, row_bytes: int
) -> tuple[list[AnyArray], WindowReader]:
    """Arrays with the leading axes (origins, members) to map or reduce over, and what reads their blocks.

    `row_bytes` is the memory that the work on one window needs.
    """
    rows = rows_at(series.steps, series.steps[origins, None] + offsets)
    places = np.empty((len(origins), series.member_count, 2 + len(offsets)), int)
    places[..., 0], places[..., 1] = series.steps[origins, None], np.arange(series.member_count)
    places[..., 2:] = rows[:, None]
    if not series.lazy:
        return [places], WindowReader(list(map(plain, series.arrays)), dtype)

    import dask.array as da

    rows = np.where(rows < 0, origins[:, None], rows)
    first, model = rows.min(), next(array for array in series.arrays if isinstance(array, da.Array))
    length, members = sample_chunks(model, 2, row_bytes)
    # Where all the members are too little for a chunk, it takes more origins.
    chunks = length * max(1, members // series.member_count), min(members, series.member_count)
    parts = [_lazy_windows(array, first, rows - first, *chunks) for array in series.arrays]
    return [places, *parts], WindowReader((), dtype)


def _lazy_windows(array: AnyArray, first: int, rows: Array, length: int, members: int) -> "da.Array":
    """`array[first + rows]` as (origins, members, offsets, cells). Each chunk is one task, on the chunks it needs.

    Shifted slices would say the same, but cut each chunk in two and join the halves again for every offset.
    """
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import List, Task, TaskRef

    from daskreg.engine.zarr_reader import with_direct_reads

    source = with_direct_reads(array) if isinstance(array, da.Array) else da.from_array(array, -1, name=False)
    source = source[first : first + rows.max() + 1]
    times = source.chunks[0] if max(source.chunks[0]) <= length else length
    source = source.rechunk((times, members, *source.shape[2:]))
    edges, name = np.cumsum([0, *source.chunks[0]]), f"windows-{uuid.uuid4().hex}"
    groups = np.split(rows, range(length, len(rows), length))
    graph: dict[Any, Task] = {}
    for number, group in enumerate(groups):
        chunk = np.searchsorted(edges, group, "right") - 1
        needed, which = np.unique(chunk, return_inverse=True)
        for part in range(source.numblocks[1]):
            key = (name, number, part, 0, 0)
            blocks = [TaskRef((source.name, index, part, *[0] * (source.ndim - 2))) for index in needed.tolist()]
            graph[key] = Task(key, _gather, List(*blocks), which, group - edges[chunk])
    chunks = tuple(map(len, groups)), source.chunks[1], rows.shape[1:], (prod(source.shape[2:]),)
    layers = HighLevelGraph.from_collections(name, graph, [source])
    return da.Array(layers, name, chunks, meta=np.empty((0, 0, 0, 0), source.dtype))


def _gather(blocks: Sequence[Array], which: Array, rows: Array) -> Array:
    """Row `rows[i, j]` of block `which[i, j]`, at [i, :, j]."""
    blocks = [plain(block).reshape(*block.shape[:2], -1) for block in blocks]
    most = int(np.bincount(which.ravel()).argmax())
    values = blocks[most].take(rows, 0, mode="clip").astype(np.result_type(*blocks), copy=False)
    for index, block in enumerate(blocks):
        if index != most:
            values[which == index] = block[rows[which == index]]
    return values.swapaxes(1, 2)
