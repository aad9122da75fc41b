"""How a fit scales with workers and with chunks, and the costs behind the estimate in docs/cluster-jobs.md."""

import argparse
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import dask
import numpy as np
import psutil
import xarray as xr
import zarr
from distributed import Client, SubprocessCluster

import daskreg as dr
from benchmarks.harness import local_cluster, peak_memory, print_table, race, scratch, stored_pair
from daskreg.engine.scheduler import active_client
from daskreg.jobs.cluster_settings import ClusterSettings
from daskreg.jobs.clusters import cluster_for
from daskreg.maths.tally import merge_tallies
from daskreg.storage.archives import PassCheckpoints

X_SHAPE, Y_SHAPE, CHUNK = (128,), (64, 128, 4), 256
RANK = (8, 8, 8, 2)
_DISTINCT_CHUNKS = 16


def repeated_store(path: Path, samples: int, x_shape: Sequence[int], y_shape: Sequence[int], chunk: int) -> xr.Dataset:
    """A store of any length, made in moments: its chunks are hard links to the first few."""
    if not path.exists():
        stored_pair(building := path.with_suffix(".building.zarr"), _DISTINCT_CHUNKS * chunk, x_shape, y_shape, chunk)
        group = zarr.open_group(building, mode="r+")
        group.create_array("time", data=np.arange(samples), dimension_names=["time"], overwrite=True)
        for name in ("x", "y"):
            array = group[name]
            array.resize((samples, *array.shape[1:]))
            files = [building / name / f"c/{index}{'/0' * (array.ndim - 1)}" for index in range(samples // chunk)]
            for index, file in enumerate(files[_DISTINCT_CHUNKS:]):
                file.parent.mkdir(parents=True)
                os.link(files[index % _DISTINCT_CHUNKS], file)
        building.rename(path)
    return xr.open_zarr(path, consolidated=False)


def _fit(data: xr.Dataset, checkpoint: bool = False) -> None:
    with tempfile.TemporaryDirectory() as folder:
        dr.HOLRR(RANK, 1.0, checkpoint=folder if checkpoint else None).fit(data.x, data.y)


def _predict(client: Client, model: dr.HOLRR, x: xr.DataArray) -> None:
    with dask.config.set(scheduler=client), tempfile.TemporaryDirectory() as folder:
        dr.write_predictions(model, x, f"{folder}/out.zarr", dtype="float32")


def workers(folder: Path) -> None:
    data = repeated_store(folder / "scaling.zarr", 1 << 15, X_SHAPE, Y_SHAPE, CHUNK)
    times: dict[str, float] = {}
    # One cluster at a time: even an idle one takes a few percent of a core, which only two workers would miss.
    for count in (1, 2):
        with cluster_for(0, ClusterSettings(workers=count)):
            with peak_memory(active_client()) as peaks:
                _fit(data.isel(time=slice(1 << 13)))
            runs = {str(count): partial(_fit, data)}
            if count == 2:
                runs["2, with a checkpoint"] = partial(_fit, data, checkpoint=True)
            times |= race(runs, rounds=3, patience=20)
    rows = [[name, taken, data.nbytes / taken / 1e9, times["1"] / taken] for name, taken in times.items()]
    title = f"HOLRR on {data.nbytes / 1e9:.1f} GB; a worker's peak is {peaks['worker'] / 1e6:.0f} MB"
    print_table(title, ["Workers", "Seconds", "GB/s", "Speed-up"], rows)


@contextmanager
def _watched_cluster() -> Iterator[tuple[Client, dict[str, float]]]:
    """Two workers and a scheduler in processes of their own; when a task first ran, and the scheduler's peak."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1, "n_workers": 2}
    with SubprocessCluster(**options, silence_logs=50) as cluster, Client(cluster) as client:
        client.wait_for_workers(2)
        scheduler, seen, done = psutil.Process(client.run_on_scheduler(os.getpid)), {"memory": 0.0}, threading.Event()

        def watch() -> None:
            while not done.wait(0.05):
                seen["memory"] = max(seen["memory"], scheduler.memory_info().rss)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield client, seen
        finally:
            done.set()


def _first_start(client: Client, since: float, kind: str) -> float:
    tasks = [task for task in client.get_task_stream(start=since) if kind in str(task["key"])]
    return min(float(span["start"]) for task in tasks for span in task["startstops"]) - since


def chunks(folder: Path) -> None:
    path = folder / "many-chunks.zarr"
    data = repeated_store(path, 16 * 50_000, (32,), (16, 16), 16)
    reverse, rows = dr.Ridge(1.0).fit(data.y[:256], data.x[:256]), []
    works = {
        "fit": lambda data, _: dr.HOLRR((4, 4, 4), 1.0).fit(data.x, data.y),
        "fit with a checkpoint": lambda data, out: dr.HOLRR((4, 4, 4), 1.0, checkpoint=out).fit(data.x, data.y),
        "`daskreg run`": lambda _, out: dr.run_job(Path(out, "job.toml")),
        "predict to Zarr, from Y's 50,000": lambda data, out: dr.write_predictions(reverse, data.y, f"{out}/p.zarr"),
    }
    with _watched_cluster() as (client, seen):
        client.get_task_stream()
        for name, work in works.items():
            with tempfile.TemporaryDirectory() as out:
                Path(out, "job.toml").write_text(
                    f'[data]\nx = "{path}"\nx_var = "x"\ny_var = "y"\n[model]\nrank = [4, 4, 4]\nridge = 1\n'
                    f'[cluster]\nscheduler = "{client.scheduler.address}"\n[output]\nmodel = "m"'
                )
                seen["memory"], began = 0, time.time()
                work(xr.open_zarr(path, consolidated=False), out)
                taken = time.time() - began
            start = _first_start(client, began, "write-" if "predict" in name else "reduce-")
            rows.append([name, start, taken, seen["memory"] / 1e6])
    print_table("A store of 100,000 chunks", ["Work", "First task, s", "All, s", "Scheduler, MB"], rows)


def costs(folder: Path) -> None:
    """What one core takes for each step that the estimate multiplies up."""
    data = repeated_store(folder / "scaling.zarr", 1 << 15, X_SHAPE, Y_SHAPE, CHUNK).isel(time=slice(4096))
    with local_cluster(1) as client, tempfile.TemporaryDirectory() as out:
        model = dr.HOLRR().fit(data.x, data.y)
        part = replace(model.moments_.tally, folds={0: model.moments_.tally.folds[0]})
        checkpoints = PassCheckpoints(out)
        checkpoints.names()
        tasks = {("task", index): (abs, index) for index in range(4096)}
        times = race(
            {
                "Choose rank and ridge, and solve": lambda: dr.HOLRR().fit_moments(model.moments_),
                f"Predict and write {data.y.nbytes / 1e9:.2f} GB": partial(_predict, client, model, data.x),
                "Merge four partial results": lambda: merge_tallies([part] * 4),
                f"Fetch one of {part.folds[0].sxy.nbytes / 1e6:.0f} MB": client.scatter([part], hash=False)[0].result,
                "Write it to the checkpoint": partial(checkpoints.write, "part", part),
            },
            rounds=2,
        )
        began = time.process_time()  # the scheduler is in this process
        client.get(tasks, list(tasks))
        times["Schedule 4,096 tasks, in processor time"] = time.process_time() - began
    print_table("Costs on one core", ["Step", "Seconds"], list(times.items()))


def main() -> None:
    studies = {"workers": workers, "chunks": chunks, "costs": costs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=studies)
    only = parser.parse_known_args()[0].only
    with scratch() as folder:
        for name, study in studies.items():
            if only in (None, name):
                study(folder)


if __name__ == "__main__":
    main()
