"""A scheduler and two workers, each in a network namespace of its own, joined by a bridge."""

import os
import shutil
import sys
from contextlib import ExitStack

import numpy as np
import pytest

import daskreg as dr
from benchmarks.harness import print_table
from benchmarks.scaling import repeated_store

pytestmark = pytest.mark.slow

HUB = "10.77.0.1"
CLUSTER = f'scheduler = "tcp://{HUB}:8786"'
# What Dask's workers have fetched from each other. The client's own fetches are not among these.
FETCHED = f"""
from distributed import Client
with Client("tcp://{HUB}:8786") as client:
    print(sum(client.run(lambda dask_worker: sum(t["total"] for t in dask_worker.transfer_incoming_log)).values()))
"""


@pytest.fixture(scope="module")
def hosts(shell, tmp_path_factory):
    """The commands that enter each namespace."""
    shell.need("ip", root=True)
    log = tmp_path_factory.mktemp("network") / "log"
    hub, *others = names = [f"daskreg-{os.getpid()}-{number}" for number in range(3)]
    inside = [("ip", "netns", "exec", name) for name in names]
    with ExitStack() as stack:
        for name in names:
            shell.run("ip", "netns", "add", name)
            stack.callback(shell.run, "ip", "netns", "delete", name)
        steps = [(name, "link set lo up") for name in names]
        steps += [(hub, "link add hub type bridge"), (hub, f"address add {HUB}/24 dev hub"), (hub, "link set hub up")]
        for number, name in enumerate(others, 2):
            steps += [
                (hub, f"link add port{number} type veth peer name eth0 netns {name}"),
                (hub, f"link set port{number} master hub up"),
                (name, f"address add 10.77.0.{number}/24 dev eth0"),
                (name, "link set eth0 up"),
            ]
        for name, step in steps:
            shell.run("ip", "-n", name, *step.split())
        stack.enter_context(shell.started(*inside[0], "dask", "scheduler", "--host", HUB, "--no-dashboard", log=log))
        for enter in inside[1:]:
            worker = ("dask", "worker", f"{HUB}:8786", "--interface", "eth0", "--nthreads", "1", "--no-dashboard")
            stack.enter_context(shell.started(*enter, *worker, log=log))
        shell.until(lambda: log.read_text().count("Registered to") == 2)
        yield inside


@pytest.mark.parametrize("model", ["holrr", "chains"])
def test_results_equal_the_local_ones(shell, hosts, study, tmp_path, model):
    shell.run(*hosts[0], "daskreg", "run", study.job(tmp_path / "job.toml", model, CLUSTER))
    assert study.check(model, tmp_path).provenance_["cluster"]["workers"] == 2


def test_traffic_does_not_grow_with_the_samples(shell, hosts, tmp_path):
    def counters():
        sent = [shell.run(*enter, "cat", "/sys/class/net/eth0/statistics/tx_bytes").stdout for enter in hosts[1:]]
        return np.array([int(shell.run(*hosts[0], sys.executable, "-c", FETCHED).stdout), sum(map(int, sent))])

    rows, data = [], repeated_store(tmp_path / "data.zarr", 1 << 17, (32,), (64, 64), 512)
    for samples in (1 << 13, 1 << 15, 1 << 17):
        before = counters()
        shell.run(
            *hosts[0], "daskreg", "fit", tmp_path / "data.zarr", "--x-var=x", "--y-var=y", "--rank=8,8,8", "--ridge=1",
            f"--select=time=0:{samples - 1}", f"--scheduler={HUB}:8786", "--overwrite", "-o", tmp_path / "model.zarr",
        )  # fmt: skip
        rows.append([samples, data.isel(time=slice(samples)).nbytes / 1e6, *((counters() - before) / 1e6).tolist()])
    print_table("Traffic, in MB", ["Samples", "Data", "Between workers", "All that the workers sent"], rows)
    result = dr.load(tmp_path / "model.zarr").moments_.tally.folds[0].sxy.nbytes / 1e6
    shutil.rmtree(tmp_path / "data.zarr")
    assert max(row[2] for row in rows) < 4 * result  # only an idle worker's taking over a task moves anything
