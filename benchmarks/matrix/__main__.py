"""python -m benchmarks.matrix [--sizes ...] [--interfaces ...] [--models ...]

Each cell goes to standard error as it is timed, with its fastest peer's name. The tables come at the end.
"""

import argparse
import shutil
import sys
import warnings
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
from dask.system import CPU_COUNT
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from benchmarks.harness import local_cluster, print_table, race, scratch
from benchmarks.matrix.cells import by_command, in_memory, on_cluster
from benchmarks.matrix.entrants import SIZES, entrants, open_store

INTERFACES = ("numpy", "xarray", "cluster", "command")
_SIDE = 1200


class Timing(NamedTuple):
    seconds: float
    peer: str
    lead: float  # the peer's time over ours
    excess: float  # our time over the floor

    def meets_aim(self, size):
        """On a tiny problem, overhead dominates if it doubles the time that plain code takes."""
        return self.lead >= (0.5 if size == "tiny" else 2) or self.excess <= 1.25

    def text(self, size):
        time = f"{_rounded(1000 * self.seconds)} ms" if self.seconds < 0.995 else f"{_rounded(self.seconds)} s"
        text = f"{time} / {_rounded(self.lead)} / {_rounded(self.excess)}"
        return text if self.meets_aim(size) else f"**{text}**"


def _rounded(value):
    return f"{float(f'{value:.{3 if 1 < value < 2 else 2}g}'):,g}"


def peak_flops():
    """One core's rate times the cores, which BLAS's own threads often fall far short of. The machine's speed drifts."""
    left, right, product = np.ones((3, _SIDE, _SIDE))
    with threadpool_limits(1):
        return CPU_COUNT * 2 * _SIDE**3 / race({"peak": partial(np.matmul, left, right, out=product)})["peak"]


def measure(cell, rounds):
    times = race({"ours": cell.ours, **cell.peers, "moving": cell.moving}, rounds, patience=2.5)
    ours, floor = times.pop("ours"), times.pop("moving") + cell.flops / peak_flops()
    peer = min(times, key=times.get)
    return Timing(ours, peer, times[peer] / ours, ours / floor)


def timings(size, interface, models):
    with scratch() as stores, local_cluster() if interface == "cluster" else nullcontext():
        for model in models:
            entrant = entrants(size)[model]
            store, data = open_store(stores, size, entrant.name == "forecaster")
            (folder := stores / "matrix-work").mkdir(exist_ok=True)
            if interface == "cluster":
                cells = on_cluster(entrant, data, folder)
            elif interface == "command":
                cells = by_command(entrant, store, folder)
            else:
                cells = in_memory(entrant, data, folder, labeled=interface == "xarray")
            for cell in cells:
                timing = measure(cell, 20 if size == "tiny" else 5)
                print(size, interface, model, cell.operation, timing.text(size), timing.peer, file=sys.stderr)
                yield (model, cell.operation), timing
            shutil.rmtree(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices in (("sizes", SIZES), ("interfaces", INTERFACES), ("models", entrants("tiny"))):
        parser.add_argument(f"--{name}", nargs="+", choices=list(choices), default=list(choices))
    chosen = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    for size in chosen.sizes:
        columns = [dict(timings(size, interface, chosen.models)) for interface in chosen.interfaces]
        jobs = dict.fromkeys(job for column in columns for job in column)
        rows = [[*job, *[column[job].text(size) if job in column else "" for column in columns]] for job in jobs]
        met = [timing.meets_aim(size) for column in columns for timing in column.values()]
        title = f"{size.capitalize()}: {sum(met)} of {len(met)} cells meet the aim"
        print_table(title, ["Model", "Operation", *chosen.interfaces], rows)


if __name__ == "__main__":
    main()
