"""What the pictures share: panels, labels with units, and a field of any shape as a map."""

import textwrap
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from daskreg.errors import InputError
from daskreg.labels.selection import is_axis
from daskreg.maths.tensor import Array

BLUE, GREY = "#1f6fb2", "#555555"

_MOST_TICKS = 40
_SHORT_UNITS = {"degrees_north": "°N", "degrees_east": "°E", "degC": "°C", "1": ""}


def check_kind(value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise InputError(f"A {kind.__name__} is needed here, not a {type(value).__name__}.")


def literal(text: object, width: int = 60) -> str:
    """Wrapped text that Matplotlib will not take for mathematics."""
    return textwrap.fill(str(text), width, max_lines=3).replace("$", r"\$")


def with_units(name: object, units: object) -> str:
    units = _SHORT_UNITS.get(str(units), units)
    return literal(f"{name} ({units})" if units else name, 36)


def label(array: xr.DataArray) -> str:
    """The name and units of a variable or a coordinate. Leads count steps."""
    return with_units(array.attrs.get("long_name", array.name), array.attrs.get("step", array.attrs.get("units")))


def lead_label(lead: xr.DataArray) -> str:
    step = lead.attrs["step"]
    return with_units("lead", lead.attrs.get("units") or ("steps" if step == "1" else f"steps of {step}"))


def panels(count: int, figure: Figure | None, size: tuple[float, float], columns: int = 3) -> tuple[Figure, list[Axes]]:
    """`count` panels of `size` inches each. A `figure` that is given keeps its size, unless it has no area."""
    columns = min(columns, count) if count != 4 else min(columns, 4 if columns > 3 else 2)
    rows = -(-count // columns)
    if figure is None:
        import matplotlib.pyplot as plt

        figure = plt.figure(figsize=(0, 0))
    if not figure.get_size_inches().any():
        figure.set_size_inches(size[0] * columns + 1.5 * (columns == 1), size[1] * rows + 0.6)
        figure.set_layout_engine("constrained")
    axes = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def draw_map(panel: Axes, field: xr.DataArray, limits: tuple[float, float], colours: str = "RdBu_r") -> QuadMesh:
    """A field of two dimensions, with longitude across. Cells without a value are grey."""
    if is_axis(field[field.dims[0]], "lon") or _names(field, 1) > _names(field, 0):
        field = field.T
    across = field[field.dims[1]]
    if is_axis(across, "lon") and across.dtype.kind in "fiu":
        field = field.assign_coords({across.name: across.copy(data=_in_one_piece(across.to_numpy()))})
    field = field.sortby([dim for dim in field.dims if field[dim].dtype.kind in "fiu" and dim in field.coords])
    y, x = (_axis_values(field, dim, axis) for dim, axis in zip(field.dims, (panel.yaxis, panel.xaxis), strict=True))
    grid = [
        next((c for c in field.coords.values() if c.ndim == 2 and is_axis(c, name) and c.notnull().all()), None)
        for name in ("lon", "lat")
    ]
    if grid[0] is not None and grid[1] is not None:
        x, y = np.unwrap(grid[0].transpose(*field.dims), period=360), grid[1].transpose(*field.dims).to_numpy()
        panel.set(xlabel="longitude (°E)", ylabel="latitude (°N)")
    panel.yaxis.set_inverted(field[field.dims[0]].dtype.kind not in "fiu")  # names read downwards
    panel.tick_params("x", labelrotation=90 if _names(field, 1) > 3 else 0)
    panel.set_facecolor("0.8")
    panel.spines[:].set_visible(True)
    return draw_cells(panel, x, y, field.to_numpy(), limits, colours)


def draw_cells(panel: Axes, x: Array, y: Array, values: Array, limits: tuple[float, float], colours: str) -> QuadMesh:
    """`x` and `y` are the cells' centres. Matplotlib would give a single row or column no width, so it is doubled."""
    if x.ndim == 1:
        values = values.repeat(1 + (len(y) == 1), 0).repeat(1 + (len(x) == 1), 1)
        x, y = (centres if len(centres) > 1 else centres + np.array([-0.25, 0.25]) for centres in (x, y))
    return panel.pcolormesh(x, y, values, cmap=colours, vmin=limits[0], vmax=limits[1], shading="nearest")


def _names(field: xr.DataArray, axis: int) -> int:
    """How many of the labels along `axis` are names, which need room."""
    return field.shape[axis] * (field[field.dims[axis]].dtype.kind not in "fiu")


def _in_one_piece(longitudes: Array) -> Array:
    """A region that lies across the edge of its grid, as the Pacific does of -180 to 180, is joined there."""
    ordered = np.sort(longitudes)
    gaps = np.diff(ordered, append=ordered[0] + 360)
    if gaps.max() < 2 * np.median(gaps):
        return longitudes
    west = ordered[(gaps.argmax() + 1) % len(gaps)]
    return np.where(longitudes < west, longitudes + 360, longitudes)


def draw_lines(panel: Axes, columns: xr.DataArray, names: Sequence[str], quantity: str) -> None:
    """The columns of a matrix against its first dimension: lines along numbers, or dots down a list of names."""
    listed = bool(_names(columns, 0))
    along, across = (panel.yaxis, panel.xaxis) if listed else (panel.xaxis, panel.yaxis)
    x = _axis_values(columns, columns.dims[0], along)
    (panel.axvline if listed else panel.axhline)(0, color="0.8", linewidth=0.8)
    for column, name in zip(columns.T, names, strict=True):
        line = (column, x, "o") if listed else (x, column, "o-" if len(x) < 25 else "-")
        panel.plot(*line, label=name, markersize=4)
    along.set_inverted(listed)
    across.set_label_text(quantity)


def _axis_values(field: xr.DataArray, dim: Hashable, axis: Any) -> Any:
    """Numbers to draw a dimension at, with its labels put on `axis`."""
    coord = field[dim]
    axis.set_label_text(lead_label(coord) if "step" in coord.attrs else label(coord))
    if coord.dtype.kind in "iu":
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    if coord.dtype.kind in "fiu":
        return coord.to_numpy()
    shown = np.arange(0, coord.size, -(-coord.size // _MOST_TICKS))
    axis.set_ticks(shown, [literal(str(name)[:24]) for name in coord.to_numpy()[shown]], fontsize=8 - (len(shown) > 20))
    return np.arange(coord.size)


def map_size(fields: Iterable[xr.DataArray]) -> tuple[float, float]:
    """The inches that a panel needs for any of `fields`, with room for the names of their rows."""
    names = max((_names(field, axis) for field in fields for axis in range(field.ndim)), default=0)
    return 3.8, max(2.7, 0.115 * min(names, _MOST_TICKS) + 0.8)


def symmetric_limits(fields: Sequence[xr.DataArray]) -> tuple[float, float]:
    """About zero, and wide enough for all but the wildest values."""
    sizes = np.concatenate([abs(field.to_numpy()).ravel() for field in fields])
    sizes = sizes[np.isfinite(sizes)]
    limit = (float(np.quantile(sizes, 0.98)) if sizes.size else 0) or 1.0
    return -limit, limit
