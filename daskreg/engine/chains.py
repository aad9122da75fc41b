"""Running Markov chains as series of short Dask tasks."""

import ctypes
import os
import platform
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import dask
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from daskreg.engine.progress import Progress
from daskreg.engine.scheduler import active_client, run_graph
from daskreg.engine.threads import blas_threads, local_threads

Segment = TypeVar("Segment")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _DEFAULT_MMAP_THRESHOLD = -1, -3, 128 << 10  # from glibc's malloc.h
_KEPT_BYTES, _LARGEST_REUSED = 128 << 20, 32 << 20


def run_chains(
    advance: Callable[[int, range, Segment | None], Segment],
    spans: Sequence[range],
    finished: Sequence[Sequence[Segment]],
    on_segment: Callable[[int, range, Segment], None] | None = None,
    holds_gil: bool = False,
) -> list[list[Segment]]:
    """Every chain's segments, one for each of `spans`, carrying on from those already `finished`.

    `advance(chain, span, previous)` must be pure, because a task can run twice. `on_segment` is called in
    this process as each result arrives. If the work `holds_gil`, local threads would only slow each other.
    """
    token, on_cluster = uuid.uuid4().hex, active_client() is not None
    shared = f"sampler-{token}"
    graph: dict[Key, Any] = {shared: DataNode(shared, advance)}
    places: dict[Key, tuple[int, range]] = {}
    for chain, done in enumerate(finished):
        previous: object = done[-1] if done else None
        for span in spans[len(done) :]:
            key = (f"chain-{token}", chain, span.start)
            graph[key] = Task(key, _run_segment, TaskRef(shared), chain, span, previous, on_cluster)
            places[key], previous = (chain, span), TaskRef(key)

    settings: dict[str, object] = {"num_workers": 1 if holds_gil else local_threads()}
    if on_cluster:
        # Dask would suggest scattering, but only what is in the graph outlives the workers that hold it.
        settings = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
    with Progress() as progress, dask.config.set(settings):
        for chain, done in enumerate(finished):
            progress.add(f"Chain {chain}", sum(map(len, spans)), "sweeps", sum(map(len, spans[: len(done)])))

        def arrived(key: Key, segment: Segment) -> None:
            chain, span = places[key]
            if on_segment is not None:
                on_segment(chain, span, segment)
            progress.advance(f"Chain {chain}", len(span))

        results = run_graph(graph, list(places), on_result=arrived) if places else []
    chains = [list(done) for done in finished]
    for (chain, _), segment in zip(places.values(), results, strict=True):
        chains[chain].append(segment)
    return chains


def _run_segment(
    advance: Callable[..., Segment], chain: int, span: range, previous: Segment | None, on_cluster: bool
) -> Segment:
    with blas_threads(), _reusing_memory() if on_cluster else nullcontext():
        return advance(chain, span, previous)


@contextmanager
def _reusing_memory() -> Iterator[None]:
    """Suspend, for one segment, the nanny's setting that has glibc return every freed block to the system.

    Each sweep's temporaries would be fresh pages, and faulting those in takes longer than the arithmetic.
    NumPy and LAPACK allocate them, so they cannot come from `maths.buffers` as those of a pass do.
    """
    threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_")
    if not threshold or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
    mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED)
    try:
        yield
    finally:
        mallopt(_M_TRIM_THRESHOLD, int(threshold))
        mallopt(_M_MMAP_THRESHOLD, _DEFAULT_MMAP_THRESHOLD)
