"""The lags and leads of some origins, as places among the rows of a series, so that no lagged copy of it exists."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskreg.errors import InputError
from daskreg.forecasting.series import Schema, flat_cells
from daskreg.maths.lagged import as_slice, distinct_steps, rows_at
from daskreg.maths.tensor import Array

_TILE, _FEWEST_WINDOWS = 1 << 19, 16

Tile = tuple[slice, slice]
"""Some origins and some members."""


class Windows(NamedTuple):
    """The (rows, members, cells) `values` at `steps`, and for n forecasts the step of each one's origin and the
    (n, offsets) `places` of its rows, counted over the members too.

    If the series has no row at some offset, that place is in a last row of NaN, which has no step.
    """

    steps: Array
    values: Array
    origins: Array
    places: Array

    def check_complete(self, masked: Array, schema: Schema) -> None:
        if (fine := np.isfinite(self.values[: len(self.steps)]) | masked).all():
            return
        used = np.unique(self.places[self.places < fine.shape[0] * fine.shape[1]])
        if (absent := ~fine.reshape(-1, len(masked))[used]).any():
            raise InputError(
                f"The data has at least {absent.sum():,} missing or infinite values (NaN or inf) in cells that the "
                f"forecaster uses; one is at {schema.describe(int(absent.any(0).argmax()))}. To fill them from each "
                "cell's own past, call set_params(missing='impute') on it; it needs no new fit."
            )


@dataclass(frozen=True)
class Stretch:
    """Rows of a series in memory, as (rows, members, *cells) `arrays`, and the steps from which to forecast."""

    steps: Array
    arrays: Sequence[Array]
    origins: Array

    def tiles(self, width: int) -> list[Tile]:
        """Tiles of about equal size, up to the `tile_size`. One that splits the members has a single origin."""
        origins, members, most = len(self.origins), self.arrays[0].shape[1], tile_size(width)
        count = -(-origins // max(1, most // members))
        spans = pairwise(origins * index // count for index in range(count + 1))
        return [(slice(*span), slice(first, first + most)) for span in spans for first in range(0, members, most)]

    def windows(self, offsets: Array, dtype: np.dtype, tile: Tile = (slice(None), slice(None))) -> Windows:
        origins = self.origins[tile[0]]
        wanted = rows_at(self.steps, origins[:, None] + offsets)
        absent = wanted < 0
        rows, places = distinct_steps(np.where(absent, max(wanted.max(), 0), wanted))
        values = flat_cells([array[as_slice(rows), tile[1]] for array in self.arrays], 2, dtype)
        if absent.any():
            values, places[absent] = np.concatenate([values, np.full_like(values[:1], np.nan)]), len(rows)
        if (members := values.shape[1]) > 1:
            places = (places[:, None] * members + np.arange(members)[:, None]).reshape(-1, len(offsets))
        return Windows(self.steps[rows], values, origins.repeat(members), places)


def tile_size(width: int) -> int:
    """How many forecasts of `width` values stay in cache or, of a wide field, repay a pass over the model."""
    return max(_FEWEST_WINDOWS, _TILE // width)
