"""HOLRR against reading alone, plain Dask, plain NumPy, xeofs and scikit-learn."""

import itertools
from functools import partial

import numpy as np
import xarray as xr
import xeofs
from sklearn.base import BaseEstimator
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV

import daskreg as dr
from benchmarks.harness import engine_read, local_cluster, low_rank_pair, print_table, race, scratch, stored_pair
from benchmarks.peers.on_dask import dask_read, dask_statistics
from benchmarks.plain import PlainHOLRR, literal_holrr

# File name: samples, X, Y, samples a chunk, type.
STORES = {
    "usual.zarr": (16384, (128,), (64, 128, 4), 256, "float32"),
    "tiny-middle-mode.zarr": (8192, (128,), (96, 3, 112), 256, "float32"),
    "float64.zarr": (4096, (128,), (64, 128, 4), 128, "float64"),
    "matrix.zarr": (131072, (128,), (2048,), 4096, "float32"),
    "one-sample-a-chunk.zarr": (2048, (128,), (64, 128, 4), 1, "float32"),
    "netcdf.nc": (8192, (128,), (64, 128, 4), 256, "float32"),
}


def out_of_core(names=tuple(STORES)):
    rows = []
    with scratch() as folder, local_cluster():
        for name in names:
            data = stored_pair(folder / name, *STORES[name])
            x, y = data.x.data, data.y.data
            rank = [16, *[min(8, size) for size in y.shape[1:]]]
            engine_read(x, y)  # brings the store into the page cache
            times = race(
                {
                    "fixed": partial(dr.HOLRR(rank, 1.0).fit, data.x, data.y),
                    "automatic": partial(dr.HOLRR().fit, data.x, data.y),
                    "read": partial(dask_read, x, y),
                    "direct": partial(engine_read, x, y),
                    "plain": partial(dask_statistics, *[a.rechunk({0: max(256, a.chunksize[0])}) for a in (x, y)]),
                },
                patience=9,
            )
            fixed = times["fixed"]
            ratios = times["plain"] / fixed, fixed / times["read"], fixed / times["direct"], times["automatic"] / fixed
            rows.append([name, data.nbytes / 1e9, fixed, *ratios])
    header = ["store", "GB", "fit, s", "plain Dask / fit", "fit / Dask's read", "fit / our read", "automatic / fit"]
    print_table("Out of core, on two workers", header, rows)


def in_memory():
    x, y = low_rank_pair(8000, (128,), (32, 64, 4))
    rank, flat = (16, 8, 8, 3), y.reshape(len(y), -1)
    labeled = xr.DataArray(x, dims=("time", "x")), xr.DataArray(y, dims=("time", "a", "b", "c"))
    labeled = [array.assign_coords({dim: np.arange(size) for dim, size in array.sizes.items()}) for array in labeled]
    times = race(
        {
            "fixed": partial(dr.HOLRR(rank, 1.0).fit, x, y),
            "labeled": partial(dr.HOLRR(rank, 1.0).fit, *labeled),
            "automatic": partial(dr.HOLRR().fit, x, y),
            "literal": partial(literal_holrr, x, y, rank, 1.0),
            "plain": partial(PlainHOLRR(rank).fit, x, y),
            "floor": lambda: x.T @ flat,
            "xeofs": lambda: xeofs.cross.RDA(16, use_pca=False).fit(*labeled, "time"),
            "RidgeCV": partial(RidgeCV(np.logspace(-1, 5, 7)).fit, x, flat),
        },
        patience=5,
    )
    small = low_rank_pair(100, (10,), (10, 10, 10))
    tiny = race(
        {
            "ours": partial(dr.HOLRR((6, 4, 4, 8), 1.0).fit, *small),
            "plain": partial(PlainHOLRR((6, 4, 4, 8)).fit, *small),
        },
        200,
    )
    comparisons = [
        ("given rank", times["fixed"], "the slides, as written", times["literal"]),
        ("given rank", times["fixed"], "the slides, products reordered", times["plain"]),
        ("given rank", times["fixed"], "XᵀY alone", times["floor"]),
        ("given rank, labeled", times["labeled"], "xeofs RDA", times["xeofs"]),
        ("automatic", times["automatic"], "RidgeCV, 7 values", times["RidgeCV"]),
        ("100 x 10 x 10 x 10, given rank", tiny["ours"], "the slides, products reordered", tiny["plain"]),
    ]
    _print_comparisons("In memory: 8,000 samples, 128 to 32 x 64 x 4", comparisons)


class _Searchable(PlainHOLRR, BaseEstimator):
    pass


def grid_search():
    x, y = low_rank_pair(1000, (32,), (16, 16, 4))
    grid = {"rank": list(itertools.product((2, 4, 8, 16, 32), (4, 8), (4, 8), (2, 4))), "ridge": np.logspace(-1, 3, 5)}
    peer = GridSearchCV(_Searchable(), grid, cv=5)
    times = race({"ours": partial(dr.HOLRR().fit, x, y), "peer": partial(peer.fit, x, y)}, 10, patience=5)
    comparison = ("automatic", times["ours"], "GridSearchCV, 200 candidates", times["peer"])
    _print_comparisons("In memory: 1,000 samples, 32 to 16 x 16 x 4", [comparison])


def _print_comparisons(title, comparisons):
    print_table(title, ["fit", "s", "peer", "s", "peer / fit"], [[*row, row[3] / row[1]] for row in comparisons])


def main():
    out_of_core()
    in_memory()
    grid_search()


if __name__ == "__main__":
    main()
