"""Computing the chunks of arrays and storing each where it was computed."""

import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import List, Task, TaskRef
from dask.typing import Key

from daskreg.engine.inlining import Evaluator, Subgraph, partition, without_collection
from daskreg.engine.progress import Progress
from daskreg.engine.retrying import patiently
from daskreg.engine.scheduler import run_graph
from daskreg.maths.tensor import Array, Shape

Target = Callable[[Shape, Array], None]
"""Stores the chunk at a position. Its text says where."""

_MOST_TASKS = 2048
_MOST_IMPORTS = 8


class _Chunk(NamedTuple):
    share: float  # how far along its array it is: variables that are computed together have the same
    array: int
    position: Shape
    key: Key


@dataclass(frozen=True, repr=False)
class _Writer:
    targets: Sequence[Target]
    chunks: Sequence[_Chunk]
    subgraph: Subgraph

    def __call__(self, imported: Sequence[Any]) -> None:
        evaluator = Evaluator(self.subgraph, imported, [chunk.key for chunk in self.chunks])
        for chunk in self.chunks:
            target, values = self.targets[chunk.array], evaluator.take(chunk.key)
            patiently(partial(target, chunk.position, values), f"write {target}", self.subgraph.outage)


@without_collection()
def _plan(
    arrays: Sequence[da.Array], targets: Sequence[Target], done: Sequence[Collection[Shape]]
) -> tuple[dict[Key, Any], dict[Key, int]]:
    """The graph, and the bytes that each of its writing tasks covers."""
    chunks = sorted(
        _Chunk(number / array.npartitions, index, position, (array.name, *position))
        for index, array in enumerate(arrays)
        for number, position in enumerate(np.ndindex(array.numblocks))
        if position not in done[index]
    )
    tasks = {key: task for array in arrays for key, task in array.__dask_graph__().items()}
    # What a task imports is all in memory at once, so where chunks share their inputs each gets its own task.
    for count in (_MOST_TASKS, max(array.npartitions for array in arrays)):
        groups = [list(group) for _, group in groupby(chunks, lambda chunk: round(chunk.share * count))]  # noqa: B023
        subgraphs, graph = partition(tasks, [[chunk.key for chunk in group] for group in groups])
        if count >= len(chunks) or all(len(subgraph.imports) <= _MOST_IMPORTS for subgraph in subgraphs):
            break
    token, sizes = uuid.uuid4().hex, {}
    for number, (group, subgraph) in enumerate(zip(groups, subgraphs, strict=True)):
        key: Key = (f"write-{token}", number)
        graph[key] = Task(key, _Writer(targets, group, subgraph), List(*map(TaskRef, subgraph.imports)))
        sizes[key] = sum(_size(arrays[chunk.array], chunk.position) for chunk in group)
    return graph, sizes


def write_chunks(arrays: Sequence[da.Array], targets: Sequence[Target], done: Sequence[Collection[Shape]]) -> None:
    """Give each array's chunks to its target, but for those whose positions are `done`."""
    if arrays:
        graph, sizes = _plan(arrays, targets, done)
        total = int(sum(array.nbytes for array in arrays))
        with Progress() as progress:
            progress.add("Writing", total, done=total - sum(sizes.values()))
            run_graph(graph, [], list(sizes), lambda key: progress.advance("Writing", sizes[key]))


def _size(array: da.Array, position: Shape) -> int:
    return int(array.dtype.itemsize * prod(sizes[index] for sizes, index in zip(array.chunks, position, strict=True)))
