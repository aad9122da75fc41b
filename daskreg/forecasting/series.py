"""A user's data as rows in time order, and forecasts back under its labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
import xarray as xr

from daskreg.engine.reduction import Reduction, reduce_rows
from daskreg.engine.segments import AnyArray, Batches
from daskreg.errors import InputError
from daskreg.forecasting.clock import Clock, show
from daskreg.labels.arrays import Data, Labeled, Result, as_array
from daskreg.labels.axes import Axes
from daskreg.labels.layout import Layout, usable_variables
from daskreg.labels.pairing import ENSEMBLE_NAMES, is_time
from daskreg.maths.accumulator import product_dtype
from daskreg.maths.lagged import Window
from daskreg.maths.tensor import Array

INIT, LEAD, LAG, VALID_TIME = "init", "lead", "lag", "valid_time"
_RESERVED = (INIT, LEAD, LAG, VALID_TIME)
_NO_MEMBERS = Axes.none()
_LOADED_VALUES = 1 << 24


@dataclass(frozen=True)
class Schema:
    """What a series consists of. Its cells are those of `layouts` in turn: the targets, then any predictors.

    `dated` is false where the rows have no times, and are simply counted.
    """

    layouts: tuple[Layout, ...]
    time_dim: str
    clock: Clock
    dated: bool

    @classmethod
    def of(cls, data: Data, time_dim: str | None, member_dim: str | None, targets: Sequence[str] | None) -> "Schema":
        layouts: tuple[Layout, ...]
        if isinstance(data, Labeled):
            time_dim = time_dim or _find_time(data)
            layouts = _layouts(data, time_dim, member_dim, targets)
        elif time_dim or targets or member_dim not in (None, "auto") or hasattr(data, "to_xarray"):
            raise InputError(
                "Dimensions, variables and dates need xarray data: convert a pandas object with to_xarray(). "
                "A plain array has time on its first axis."
            )
        else:
            time_dim, layouts = "time", (Layout.of(data, (), "The data"),)
        dated = isinstance(data, Labeled) and time_dim in data.coords
        return cls(layouts, time_dim, Clock.of(_times(data, time_dim, dated), time_dim), dated)

    @property
    def targets(self) -> Layout:
        return self.layouts[0]

    @cached_property
    def target_cells(self) -> int:
        return prod(self.targets.shape)

    @cached_property
    def variable(self) -> Array:
        """The number of each cell's variable."""
        numbers: list[Array] = []
        for layout in self.layouts:
            along = np.repeat(np.arange(len(layout.widths)), layout.widths) if layout.widths else 0
            numbers.append(np.broadcast_to(along, layout.shape).ravel() + (numbers[-1].max() + 1 if numbers else 0))
        return np.concatenate(numbers)

    @property
    def target_names(self) -> list[str]:
        return list(self.targets.variables) or ["value"]

    def describe(self, cell: int) -> str:
        is_predictor = cell >= self.target_cells
        return self.layouts[is_predictor].describe(cell - is_predictor * self.target_cells)

    def read(self, data: Data) -> "Series":
        """`data` in the order of its times. It may have other members than those fitted, or none."""
        if isinstance(data, Labeled) != self.targets.labeled:
            kind = "xarray data" if self.targets.labeled else "a plain array"
            raise InputError(f"The forecaster was fitted to {kind}, and needs the same kind of input.")
        if isinstance(data, Labeled) and self.time_dim not in data.dims:
            raise InputError(f"The data has no dimension {self.time_dim!r}. Its dimensions are {list(data.dims)}.")
        times = _times(data, self.time_dim, self.dated)
        steps = self.clock.steps(times, self.time_dim)
        order = np.argsort(steps)
        if not isinstance(data, Labeled):
            return Series(self, [_one_member(self.targets.read(data, "The data")[0])], steps, times, Axes.none(False))

        if isinstance(data, xr.Dataset):
            wanted = [name for layout in self.layouts for name in layout.variables if name in data]
            data = _with_members(data[wanted] if wanted else data, self.time_dim, self.layouts)
        if (np.diff(steps) < 0).any():
            data = data.isel({self.time_dim: order})
        arrays = []
        for layout in self.layouts:
            array, samples = layout.read(data, "The data")
            others = tuple(dim for dim in samples.dims if dim != self.time_dim)
            if len(others) > 1:
                raise InputError(f"The data may have one dimension of members, but it has {others}. Stack them.")
            arrays.append(array.swapaxes(samples.dims.index(self.time_dim), 0) if others else _one_member(array))
        return Series(self, arrays, steps[order], times[order], Axes.of(data, others) if others else _NO_MEMBERS)


@dataclass(frozen=True)
class Series:
    """An array of shape (times, members, *cells) for each layout of `schema`, with a step and a time for each row."""

    schema: Schema
    arrays: list[AnyArray]
    steps: Array
    times: Array
    members: Axes

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def member_count(self) -> int:
        return prod(self.members.shape)

    @property
    def row_values(self) -> int:
        return self.member_count * len(self.schema.variable)

    @property
    def dtype(self) -> np.dtype:
        return product_dtype(*[array.dtype for array in self.arrays])

    @property
    def lazy(self) -> bool:
        return not all(isinstance(array, np.ndarray) for array in self.arrays)

    def loaded_if_small(self) -> "Series":
        """A series of about the size of the samples that a fit collects is read once, and worked on in this process."""
        if not self.lazy or len(self) * self.row_values > _LOADED_VALUES:
            return self
        batches = reduce_rows(self.arrays, Reduction(_listed, _chained))
        return replace(self, arrays=[np.concatenate(blocks) for blocks in zip(*batches, strict=True)])

    def until(self, stop: int) -> "Series":
        arrays = [array[:stop] for array in self.arrays]
        return replace(self, arrays=arrays, steps=self.steps[:stop], times=self.times[:stop])

    def describe(self, row: int, cell: int) -> str:
        return ", ".join(filter(None, [f"{self.schema.time_dim}={show(self.times[row])}", self.schema.describe(cell)]))

    def label(self, results: Sequence[AnyArray], origins: Array, window: Window) -> list[Result]:
        """Forecasts from `origins`, under the dimensions (init, lead, any members, *cells)."""
        if self.members.coords is None:
            return list(results)
        valid = self.schema.clock.stamps(self.steps[origins, None] + window.leads, self.steps, self.times)
        coords = {
            INIT: (INIT, self.times[origins], {"standard_name": "forecast_reference_time"}),
            VALID_TIME: ((INIT, LEAD), valid, {"standard_name": "time"}),
            LEAD: (LEAD, window.leads, self.schema.clock.lead_attrs),
        }
        leading = Axes((INIT, LEAD), valid.shape, xr.Dataset(coords=coords))
        if self.members.dims:
            leading += self.members
        return [self.schema.targets.wrap(values, leading) for values in results]


def lead_axes(schema: Schema, window: Window) -> Axes:
    coords = xr.Dataset(coords={LEAD: (LEAD, window.leads, schema.clock.lead_attrs)})
    return Axes((LEAD,), (window.horizon,), coords if schema.targets.labeled else None)


def flat_cells(blocks: Sequence[Array], leading: int, dtype: np.dtype) -> Array:
    """The same rows of a series' arrays as one, with the cells on the axis after the `leading` ones."""
    flat = [block.reshape(*block.shape[:leading], prod(block.shape[leading:])) for block in blocks]
    return flat[0].astype(dtype, copy=False) if len(flat) == 1 else np.concatenate(flat, -1, dtype=dtype)


def _one_member(array: AnyArray) -> AnyArray:
    if isinstance(array, np.ndarray):
        return array[:, None]
    # Unlike a slice, this becomes part of the task that reads each chunk.
    expanded: AnyArray = array.map_blocks(np.expand_dims, 1, new_axis=1, meta=np.expand_dims(array._meta, 1))
    return expanded


def _listed(batches: Batches) -> list[list[Array]]:
    return [blocks for _, blocks in batches]


def _chained(parts: Sequence[list[list[Array]]]) -> list[list[Array]]:
    return [blocks for part in parts for blocks in part]


def _times(data: Data, time_dim: str, dated: bool) -> Array:
    if not isinstance(data, Labeled):
        if not (array := as_array(data, "The data")).ndim:
            raise InputError("The data is a single value; it needs an axis of time.")
        return np.arange(len(array))
    if dated and time_dim not in data.coords:
        raise InputError(f"The data has no {time_dim!r} coordinate, so its place in the cycle and trend is unknown.")
    index = data.get_index(time_dim)
    if hasattr(index, "to_timestamp"):
        index = index.to_timestamp()
    return np.asarray(index.tz_convert(None) if getattr(index, "tz", None) else index)


def _find_time(data: Labeled) -> str:
    dims = list(map(str, data.dims))
    times = [dim for dim in dims if is_time(data, dim)] or dims
    if len(times) != 1:
        raise InputError(f"Any of {times} could be time. Name it with time_dim.")
    return times[0]


def _layouts(data: Labeled, time_dim: str, member_dim: str | None, targets: Sequence[str] | None) -> tuple[Layout, ...]:
    if member_dim == "auto":
        member_dim = next((str(dim) for dim in data.dims if dim in ENSEMBLE_NAMES), None)
    dims = (time_dim,) if member_dim is None else (time_dim, member_dim)
    if absent := [dim for dim in dims if dim not in data.dims]:
        raise InputError(f"The data has no dimension {absent[0]!r}. Its dimensions are {list(data.dims)}.")
    if clash := [name for name in _RESERVED if name in data.dims and name != time_dim]:
        raise InputError(f"Forecasts need the name {clash[0]!r}, which is a dimension of the data. Rename it.")
    data = data.drop_vars([name for name in _RESERVED if name in data.coords and name != time_dim])
    if isinstance(data, xr.DataArray):
        if targets and list(targets) != [data.name]:
            raise InputError(f"targets names variables of a Dataset, but the data is one DataArray, {data.name!r}.")
        return (Layout.of(data, dims, "The data"),)

    names = [str(array.name) for array in usable_variables(data, (time_dim,), "The data")]
    if unknown := [name for name in targets or () if name not in names]:
        raise InputError(f"targets names {unknown[0]!r}, which is not one of the variables along time: {names}.")
    groups = [list(dict.fromkeys(targets or names)), [name for name in names if targets and name not in targets]]
    data = _with_members(data[names], time_dim, (), member_dim)
    return tuple(Layout.of(data[group], dims, "The data") for group in groups if group)


def _with_members(
    data: xr.Dataset, time_dim: str, layouts: Sequence[Layout], member_dim: str | None = None
) -> xr.Dataset:
    """Repeat for each member the variables that all members share, such as a forcing index."""
    known = {time_dim, *(dim for layout in layouts for dim in layout.cells.dims)}
    members = [member_dim] if member_dim else [dim for dim in data.dims if layouts and dim not in known]
    for dim in members:
        shared = [name for name, array in data.data_vars.items() if dim not in array.dims]
        data = data.assign({name: data[name].expand_dims({dim: data.sizes[dim]}) for name in shared})
    return data
