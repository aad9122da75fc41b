"""What a fit would do, reported from metadata alone."""

from dataclasses import dataclass

from dask.utils import format_bytes

from daskreg.errors import InputError
from daskreg.estimators.base import Estimator
from daskreg.estimators.footprint import chunk_advice
from daskreg.estimators.planning import best_route, remedies
from daskreg.labels.arrays import Data
from daskreg.labels.pairing import SampleDim
from daskreg.maths.tensor import Shape


@dataclass(frozen=True, repr=False)
class Plan:
    """Sizes are in bytes. `bytes_to_read` counts decoded values; `passes` leaves out those of imputation.

    Without a cluster there are no `workers`, and both memory figures are those of the calling process.
    """

    strategy: str
    samples: int
    input_shape: Shape
    output_shape: Shape
    passes: int
    bytes_to_read: int
    workers: int
    worker_memory: int
    worker_limit: int
    client_memory: int
    client_limit: int
    fits: bool
    advice: tuple[str, ...]

    def __repr__(self) -> str:
        on_workers = f"{format_bytes(self.worker_memory)} of {format_bytes(self.worker_limit)} (x{self.workers})"
        rows = [
            ("problem", f"{self.samples:,} samples of {self.input_shape} -> {self.output_shape}"),
            ("strategy", self.strategy),
            ("reads", f"{format_bytes(self.bytes_to_read)} in {self.passes} pass{'es' * (self.passes > 1)}"),
            *[("each worker", on_workers)] * bool(self.workers),
            ("this process", f"{format_bytes(self.client_memory)} of {format_bytes(self.client_limit)}"),
            ("fits", "yes" if self.fits else "no"),
            *[("advice", line) for line in self.advice],
        ]
        return "\n".join(f"{name:<13}{value}" for name, value in rows)


def plan(model: Estimator, X: Data, Y: Data, sample_dim: SampleDim = None, *, groups: Data | None = None) -> Plan:
    """The strategy, reading and peak memory of `model.fit(X, Y)` on the active cluster, without reading data."""
    if not isinstance(model, Estimator):
        raise InputError(f"plan takes a regression model such as HOLRR(), not a {type(model).__name__}.")
    problem, needs = model.prepare(X, Y, sample_dim, groups=groups)
    route, footprint = best_route(problem, needs)
    data, resources = problem.data, footprint.resources
    return Plan(
        strategy=needs.name(route, len(data.x)),
        samples=len(data.x),
        input_shape=data.x_layout.shape,
        output_shape=data.y_layout.shape,
        passes=footprint.passes,
        bytes_to_read=footprint.bytes_to_read,
        workers=resources.workers if resources.distributed else 0,
        worker_memory=footprint.worker_memory,
        worker_limit=resources.worker_memory,
        client_memory=footprint.client_memory,
        client_limit=resources.client_memory,
        fits=footprint.fits,
        advice=(*chunk_advice(problem, footprint), *([] if footprint.fits else remedies(needs))),
    )
