"""Dask graphs that bring each chunk of origins the rows that it needs, in the task that uses them.

Shifted slices would say the same, but cut every chunk in two and join the halves again for each lag and lead.
"""

import uuid
from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from daskreg.engine.mapping import sample_chunks
from daskreg.engine.segments import plain
from daskreg.engine.threads import blas_threads
from daskreg.engine.zarr_reader import with_direct_reads
from daskreg.forecasting.series import Series
from daskreg.forecasting.windows import Stretch
from daskreg.maths.lagged import as_slice, rows_at
from daskreg.maths.tensor import Array, Shape


class LazyStretches:
    """The `origins` of a lazy series in regular chunks, for work that needs `row_bytes` for each forecast."""

    def __init__(self, series: Series, origins: Array, offsets: Array, row_bytes: int) -> None:
        lazy = next(array for array in series.arrays if isinstance(array, da.Array))
        length, members = sample_chunks(lazy, 2, row_bytes)
        length *= max(1, members // series.member_count)  # where all the members are too few for a chunk
        self._groups = np.split(series.steps[origins], range(length, len(origins), length))
        self._offsets = np.append(offsets, 0)  # so that no stretch is empty
        first, last = self._rows(series.steps, series.steps[origins])[[0, -1]]
        self._steps = series.steps[first : last + 1]
        self._sources = []
        for array in series.arrays:
            source = with_direct_reads(array) if isinstance(array, da.Array) else da.from_array(array, -1, name=False)
            source = source if len(self._steps) == len(series) else source[first : last + 1]
            times = source.chunks[0] if max(source.chunks[0]) <= length else length
            self._sources.append(source.rechunk((times, min(members, series.member_count), *source.shape[2:])))
        self._chunks = tuple(map(len, self._groups)), self._sources[0].chunks[1]
        self._edges = [np.cumsum([0, *source.chunks[0]]) for source in self._sources]

    def _rows(self, steps: Array, origins: Array) -> Array:
        rows = rows_at(steps, np.unique(origins[:, None] + self._offsets))
        return np.asarray(rows[rows >= 0])

    def _stretch(self, group: int, members: int) -> Task:
        rows, arrays = self._rows(self._steps, self._groups[group]), []
        for source, edges in zip(self._sources, self._edges, strict=True):
            chunks = np.searchsorted(edges, rows, "right") - 1
            needed = np.unique(chunks).tolist()
            blocks = [TaskRef((source.name, chunk, members, *[0] * (source.ndim - 2))) for chunk in needed]
            picks = [as_slice(rows[chunks == chunk] - edges[chunk]) for chunk in needed]
            arrays.append(Task(None, _join, List(*blocks), picks))
        return Task(None, Stretch, self._steps[rows], List(*arrays), self._groups[group])

    def objects(self) -> da.Array:
        """A one-dimensional array of every `Stretch`."""
        name = f"stretches-{uuid.uuid4().hex}"
        places = enumerate(np.ndindex(*map(len, self._chunks)))
        graph: dict[Any, Task] = {(name, n): Task((name, n), _boxed, self._stretch(*place)) for n, place in places}
        layers = HighLevelGraph.from_collections(name, graph, self._sources)
        return da.Array(layers, name, ((1,) * len(graph),), meta=np.empty(0, object))

    def map(
        self, function: Callable[[Stretch], Sequence[Array]], count: int, shape: Shape, axis: int | None, dtype: Any
    ) -> list[da.Array]:
        """The `count` results of `function`, of the shape (origins, *shape), with any members on `axis`."""
        token = uuid.uuid4().hex
        names, model = [f"forecast-{index}-{token}" for index in range(count)], f"model-{token}"
        # One key holds the model; a copy in every task would swamp the scheduler.
        shared: dict[Any, Any] = {model: DataNode(model, function)}
        own: list[dict[Any, Task]] = [{} for _ in names]
        for place in np.ndindex(*map(len, self._chunks)):
            key = (f"forecasts-{token}", *place)
            work = Task(key if count > 1 else None, _run, TaskRef(model), self._stretch(*place))
            shared |= {key: work} if count > 1 else {}
            position = place[0], *[place[1] * (number == axis) for number in range(1, len(shape) + 1)]
            for index, (name, tasks) in enumerate(zip(names, own, strict=True)):
                tasks[name, *position] = Task((name, *position), getitem, work.ref() if count > 1 else work, index)
        base = HighLevelGraph.from_collections(model, shared, self._sources)
        chunks = self._chunks[0], *[self._chunks[1] if n == axis else (size,) for n, size in enumerate(shape, 1)]
        meta = np.empty((0,) * len(chunks), dtype)
        graphs = [
            HighLevelGraph({**base.layers, name: tasks}, {**base.dependencies, name: {model}})
            for name, tasks in zip(names, own, strict=True)
        ]
        return [da.Array(graph, name, chunks, meta=meta) for name, graph in zip(names, graphs, strict=True)]


def _join(blocks: Sequence[Array], picks: Sequence[Array | slice]) -> Array:
    pieces = [plain(block[rows]) for block, rows in zip(blocks, picks, strict=True)]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _boxed(stretch: Stretch) -> Array:
    return np.array([stretch], object)


def _run(function: Callable[[Stretch], Sequence[Array]], stretch: Stretch) -> Sequence[Array]:
    with blas_threads():
        return function(stretch)
