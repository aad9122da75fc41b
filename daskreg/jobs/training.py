"""From files to a saved model: what `daskreg fit` and a job file both do."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from daskreg.jobs.provenance import describe_source, provenance
from daskreg.labels.aligning import Alignment, align_samples
from daskreg.labels.arrays import Labeled
from daskreg.labels.layout import Layout
from daskreg.labels.selection import select_variables
from daskreg.storage.datasets import Source, as_field, open_data, open_pair

Texts = str | Sequence[str]
_WEIGHTS = ("sample_weight", "cell_weight", "input_weight", "groups")


def as_list(texts: Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def as_names(texts: Texts) -> list[str]:
    """One text may hold several names, with commas between them."""
    return [name.strip() for name in texts.split(",")] if isinstance(texts, str) else list(texts)


@dataclass(frozen=True)
class DataSettings:
    """Where X and Y are and which parts to take. Y is with X unless `y` is given; `table` is for `read_table`."""

    x: Texts
    y: Texts = ()
    x_var: Texts = ()
    y_var: Texts = ()
    sample_dim: Texts = ()
    select: Texts = ()
    x_select: Texts = ()
    y_select: Texts = ()
    align: Alignment = "exact"
    sample_weight: str | None = None
    cell_weight: str | None = None
    input_weight: str | None = None
    groups: str | None = None
    table: Mapping[str, Any] = field(default_factory=dict)

    def open(self) -> "Training":
        weights = {name: getattr(self, name) for name in _WEIGHTS}
        x, y = open_pair(
            Source(tuple(as_list(self.x)), as_names(self.x_var), as_list(self.x_select)),
            Source(tuple(as_list(self.y or self.x)), as_names(self.y_var), as_list(self.y_select)),
            as_list(self.select),
            as_names(self.sample_dim),
            _stored(*weights.values()),
            self.table,
        )
        x, y = align_samples(x, y, self.align, as_names(self.sample_dim))
        return Training(self, {"X": x, "Y": y}, {"sample_dim": as_names(self.sample_dim) or None, **weights})

    def open_series(self, forecaster: Any) -> "Training":
        """For a forecaster, whose X and Y are one series."""
        variables, weights = as_names(self.x_var), _stored(self.cell_weight)
        samples = list(filter(None, [forecaster.time_dim, forecaster.member_dim]))
        data = open_data(self.x, () if weights else variables, as_list(self.select), samples, self.table)
        data = select_variables(data.set_coords([name for name in weights if name in data]), variables)
        return Training(self, {"X": as_field(data, variables)}, {"cell_weight": self.cell_weight})


def _stored(*weights: str | None) -> list[str]:
    """The weights that may be variables of the data."""
    return [name for name in weights if name and name != "coslat"]


@dataclass(frozen=True)
class Training:
    """Opened `data`, by the side it is on, and the other `arguments` of a model's `fit`."""

    settings: DataSettings
    data: Mapping[str, Labeled]
    arguments: Mapping[str, Any]

    @property
    def size(self) -> int:
        return sum(side.nbytes for side in self.data.values())

    def check(self, model: Any) -> Sequence[Layout]:
        """Refuse a mistake before it waits for a cluster. Gives the layouts of what the model will predict from."""
        prepared, _ = model.prepare(*self.data.values(), **self.arguments)
        return [prepared.data.x_layout] if "Y" in self.data else list(prepared.schema.layouts)

    def fit(self, model: Any, cluster: str, began: float, **more: Any) -> float:
        """Fit on the active scheduler, record what was done in `model.provenance_`, and give the seconds it took.

        `began` is the `time.perf_counter()` at which the job began.
        """
        ready = time.perf_counter()
        model.fit(*self.data.values(), **self.arguments)
        timings = {"start": ready - began, "fit": time.perf_counter() - ready}
        settings = self.settings
        paths = settings.x, settings.y or settings.x
        sources = {
            f"{name}_source": describe_source(" ".join(as_list(path)), side)
            for (name, side), path in zip(self.data.items(), paths, strict=False)
        }
        selections = {name: getattr(settings, name) for name in ("select", "x_select", "y_select", "table")}
        selections["align"] = None if settings.align == "exact" else settings.align
        model.provenance_ = provenance(
            cluster, sources, timings, data_settings={**selections, **self.arguments}, **more
        )
        return timings["fit"]
