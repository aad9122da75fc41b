"""The inner loop of a fit: batches of complete samples in, `Moments` out."""

import numpy as np

from daskreg.maths.buffers import scratch
from daskreg.maths.gaps import column_squares
from daskreg.maths.grams import Modes
from daskreg.maths.moments import Moments
from daskreg.maths.tensor import Array

_SHIFT_ROWS = 16
_FEWEST_UNSHIFTED = 1 << 15  # fewer values are copied sooner than tested
# By the size of a float: how many of its own ranges a cell may lie from zero, and still need no shift. The
# sums of squares then lose about one digit of float32's seven, or three of float64's sixteen.
_HARMLESS_OFFSET = {4: 0.75, 8: 10.0}


def product_dtype(*dtypes: np.dtype) -> np.dtype:
    """Centred float32 products are as accurate as float32 data, and twice as fast."""
    single = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in dtypes)
    return np.dtype(np.float32 if single else np.float64)


def zero_cells(rows: Array, mask: Array) -> None:
    """Set the masked columns of `rows` to zero in place, whatever they hold."""
    # Clearing bits is several times as fast as assigning through a mask.
    bits = rows.view(f"i{rows.itemsize}")
    bits &= mask.astype(bits.dtype) - 1


class Accumulator:
    """Sums of products about a shift near the mean, which `finish` corrects to the mean itself.

    The shift keeps large offsets (kelvin, pascals) out of the products without a pass to find the
    mean. Anomalies need none, and so are not copied. X carries a column of ones, so the sums of X and Y
    come out of the same two products.
    """

    def __init__(self, modes: Modes, x_mask: Array | None, y_mask: Array | None) -> None:
        self._modes, self._x_mask, self._y_mask = modes, x_mask, y_mask
        self._count = 0
        self._sums: dict[str | int, Array] = {}

    def add(self, x: Array, y: Array, weights: Array | None, y_squares: Array | None = None) -> None:
        """Add `x` (n, P) and `y` (n, Q), which are finite outside the masks. `y_squares` may be known already."""
        if not self._count:
            self._dtype = product_dtype(x.dtype, y.dtype)
            self._x_shift = _mean(_sample(x, np.dtype(np.float64), self._x_mask))
            self._y_shift = _mean(sample := _sample(y, self._dtype, self._y_mask))
            self._unshifted = y.size >= _FEWEST_UNSHIFTED and _is_near_zero(sample, self._y_shift)
            if self._unshifted:
                self._y_shift[:] = 0
        self._count += len(x)
        roots = None if weights is None else np.sqrt(weights)[:, None]

        # Sxx gets inverted, so it is always taken in float64.
        inputs = scratch((len(x), x.shape[1] + 1), np.dtype(np.float64))
        inputs[:, -1] = 1
        _centre(x, self._x_shift, self._x_mask, inputs[:, :-1])
        if roots is not None:
            inputs *= roots
        as_given = self._unshifted and self._y_mask is None and roots is None
        outputs = self._add_grams(y, roots, as_given and y.dtype == self._dtype and y.flags.c_contiguous)
        self._add("squares", column_squares(outputs) if y_squares is None or outputs is not y else y_squares)
        self._add_product("xx", inputs, inputs)
        self._add_product("xy", inputs.astype(self._dtype, copy=False), outputs)
        if self._modes.full:
            precise = outputs.astype(np.float64, copy=False)
            self._add_product("yy", precise, precise)

    def _add_grams(self, y: Array, roots: Array | None, as_given: bool) -> Array:
        """Centre `y` tile by tile, and take each tile's Grams while it is in cache. Returns what was centred."""
        outputs = y if as_given else scratch(y.shape, self._dtype)
        step = self._modes.tile_rows(self._dtype.itemsize)
        for start in range(0, len(y), step):
            rows = slice(start, start + step)
            tile = outputs[rows]
            if not as_given:
                _centre(y[rows], self._y_shift, self._y_mask, tile)
            if roots is not None:
                tile *= roots[rows].astype(self._dtype)
            for axis, gram in self._modes.grams(tile).items():
                self._add(axis, gram)
        return outputs

    def _add_product(self, name: str, left: Array, right: Array) -> None:
        if name not in self._sums and right.dtype == np.float64:
            self._sums[name] = left.T @ right
        else:
            product = scratch((left.shape[1], right.shape[1]), right.dtype)
            self._add(name, np.matmul(left.T, right, out=product))

    def _add(self, name: str | int, term: Array) -> None:
        if name in self._sums:
            self._sums[name] += term
        else:
            self._sums[name] = term.astype(np.float64)

    def finish(self) -> Moments:
        xx, xy = self._sums["xx"], self._sums["xy"]
        weight = float(xx[-1, -1])
        x_sum, y_sum = xx[-1, :-1], xy[-1]
        x_offset, y_offset = x_sum / weight, y_sum / weight
        sxy = xy[:-1]
        step = max(1, (1 << 16) // len(y_sum))
        for start in range(0, len(sxy), step):
            sxy[start : start + step] -= x_offset[start : start + step, None] * y_sum
        offset_grams = self._modes.grams(y_offset[None])
        return Moments(
            count=self._count,
            weight=weight,
            x_mean=self._x_shift + x_offset,
            y_mean=self._y_shift + y_offset,
            sxx=xx[:-1, :-1] - x_offset[:, None] * x_sum,
            sxy=sxy,
            y_squares=np.maximum(self._sums["squares"] - y_offset * y_sum, 0),
            grams={axis: self._sums[axis] - weight * gram for axis, gram in offset_grams.items()},
            syy=self._sums["yy"] - y_offset[:, None] * y_sum if self._modes.full else None,
            modes=self._modes,
            precision=float(np.finfo(self._dtype).eps),
        )


def _centre(rows: Array, shift: Array, mask: Array | None, out: Array) -> None:
    np.subtract(rows, shift, out=out)
    if mask is not None:
        zero_cells(out, mask)


def _sample(rows: Array, dtype: np.dtype, mask: Array | None) -> Array:
    sample = rows[:: -(-len(rows) // _SHIFT_ROWS)].astype(dtype, order="C")
    if mask is not None:
        zero_cells(sample, mask)
    return sample


def _is_near_zero(sample: Array, mean: Array) -> bool:
    return bool((np.abs(mean) <= _HARMLESS_OFFSET[sample.itemsize] * np.ptp(sample, axis=0)).all())


def _mean(sample: Array) -> Array:
    # Measured from the first row, so that a constant cell centres to exactly zero.
    return np.asarray(sample[0] + (sample - sample[0]).sum(0) / len(sample))
