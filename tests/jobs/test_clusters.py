import json
import signal
import socket
import time
from contextlib import ExitStack

import dask
import pytest
from distributed import LocalCluster, Security

import daskreg as dr
from daskreg.engine.scheduler import active_client
from daskreg.errors import ClusterError
from daskreg.jobs import clusters, supervision
from daskreg.jobs.cluster_settings import QUEUES, ClusterSettings
from daskreg.jobs.clusters import cluster_for
from daskreg.jobs.security import PRIVATE_HTTP, private_folder, security
from daskreg.jobs.supervision import check_versions


def in_threads(workers=1, **options):
    options = {"protocol": "tcp", "scheduler_kwargs": {"dashboard": False}} | options
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=False,
        host="127.0.0.1",
        dashboard_address=PRIVATE_HTTP,
        **options,
    )


def test_a_job_runs_on_a_scheduler_file_with_dasks_tls_settings(job, tmp_path, monkeypatch):
    pytest.importorskip("cryptography")
    monkeypatch.chdir(tmp_path)
    with private_folder("test") as folder, in_threads(protocol="tls", security=security(folder)) as cluster:
        assert folder.stat().st_mode & 0o077 == 0
        (tmp_path / "scheduler.json").write_text(json.dumps({"address": cluster.scheduler_address}))
        path = job(more='[cluster]\nscheduler = "scheduler.json"\ntimeout = "5s"')
        with pytest.raises(ClusterError, match="TLS settings"):
            dr.run_job(path)
        key = str(folder / "cluster.pem")
        settings = {"tls.ca-file": key, "tls.client.cert": key, "require-encryption": True}
        with dask.config.set({f"distributed.comm.{name}": value for name, value in settings.items()}):
            assert vars_of(security(tmp_path)) == vars_of(Security())
            dr.run_job(path)
        assert cluster.scheduler.n_tasks
    assert dr.load(tmp_path / "model.zarr").provenance_["cluster"] == {"kind": "scheduler", "workers": 1, "threads": 1}
    assert not folder.exists() and active_client() is None


def vars_of(keys):
    return keys.get_tls_config_for_role("client")


def test_an_unreachable_scheduler_is_a_clear_error(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address, message in (
            (f"127.0.0.1:{closed.getsockname()[1]}", "Cannot connect to a scheduler at 127"),
            (str(tmp_path / "absent.json"), "did not appear within 0.2 s"),
            (str(tmp_path / "other.json"), "is not a scheduler file"),
        ):
            settings = ClusterSettings("scheduler", address, timeout="0.2s")
            with pytest.raises(ClusterError, match=message), cluster_for(0, settings):
                pass


def test_having_no_worker_is_an_error_at_the_start_or_later(monkeypatch):
    monkeypatch.setattr(supervision, "_POLL_SECONDS", 0.05)
    with in_threads(0) as cluster, dask.config.set(scheduler_address=cluster.scheduler_address):
        settings = ClusterSettings("scheduler", timeout="0.5s")
        with pytest.raises(ClusterError, match=r"no worker for 0\.5 s"), cluster_for(0, settings):
            pytest.fail("the job began")
        cluster.scale(1)
        cluster.wait_for_workers(1)
        with pytest.raises(ClusterError, match="no worker"), cluster_for(0, settings):
            cluster.scale(0)
            for _ in range(400):
                time.sleep(0.05)


@pytest.mark.parametrize(
    ("name", "theirs", "message"),
    [
        ("daskreg", None, "no daskreg"),
        ("dask", "1.2.4", "dask 1.2.4"),
        ("python", "1.3.3", "python"),
        ("numpy", "1.9.0", None),
    ],
)
def test_versions_that_matter_must_agree(name, theirs, message):
    own = dict.fromkeys(["python", "daskreg", "dask", "distributed", "numpy", "xarray", "zarr"], "1.2.3")
    versions = {"client": {"packages": own}, "scheduler": {"packages": own}}
    with pytest.raises(ClusterError, match=f"The worker w has {message}") if message else ExitStack():
        check_versions(versions | {"workers": {"w": {"packages": own | {name: theirs}}}})


def test_the_end_of_the_wall_time_is_an_exit_that_cleans_up():
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit) as stop, cluster_for(0, ClusterSettings()):
        signal.raise_signal(signal.SIGTERM)
    assert stop.value.code == 143 and signal.getsignal(signal.SIGTERM) == before


@pytest.mark.parametrize("kind", QUEUES)
def test_each_queue_gets_a_script_and_cancels_its_jobs(kind, tmp_path, monkeypatch):
    pytest.importorskip("cryptography")
    interrupt = signal.getsignal(signal.SIGINT)
    try:
        jobqueue, scripts, cancelled = clusters.import_jobqueue(), [], []
    except ImportError:
        pytest.skip("needs dask-jobqueue")
    assert signal.getsignal(signal.SIGINT) == interrupt

    async def submit(job, _):
        scripts.append(job.job_script())

    async def cancel(number, _):
        cancelled.append(number)

    job_class = getattr(jobqueue, QUEUES[kind]).job_cls
    monkeypatch.setattr(job_class, "_submit_job", submit)
    monkeypatch.setattr(job_class, "_job_id_from_submit_output", lambda *_: "7")
    monkeypatch.setattr(job_class, "_close_job", staticmethod(cancel))
    monkeypatch.chdir(tmp_path)
    options = {"scheduler_options": {"host": "127.0.0.1"}} | {
        "htcondor": {"disk": "1GB"},
        "lsf": {"use_stdin": True, "lsf_units": "mb"},
    }.get(kind, {})
    settings = ClusterSettings(kind, workers=2, threads=3, memory="2GiB", timeout="0.3s", options=options)
    with pytest.raises(ClusterError, match="no worker"), cluster_for(0, settings):
        pass
    assert len(scripts) == 2 and cancelled[:2] == ["7", "7"] and not list(tmp_path.iterdir())
    assert all(text in scripts[0] for text in ("tls://127.0.0.1", "--nthreads 3", "--memory-limit 2.00GiB"))


def test_a_refused_submission_gives_the_reason(monkeypatch, caplog):
    try:
        job_class = clusters.import_jobqueue().SLURMCluster.job_cls
    except ImportError:
        pytest.skip("needs dask-jobqueue")

    async def refuse(*_):
        raise RuntimeError("invalid partition")

    monkeypatch.setattr(job_class, "_submit_job", refuse)
    options = {"scheduler_options": {"host": "127.0.0.1"}, "security": False}
    settings = ClusterSettings("slurm", workers=2, memory="2GB", options=options)
    with pytest.raises(ClusterError, match="slurm cluster: invalid partition"), cluster_for(0, settings):
        pass
    assert not [record for record in caplog.records if record.name.startswith("tornado")]


def test_an_allocation_needs_srun(monkeypatch):
    monkeypatch.delenv("SLURM_STEP_ID", raising=False)
    with (
        pytest.raises((ClusterError, ImportError), match=r"srun|extra"),
        cluster_for(0, ClusterSettings("slurm-allocation")),
    ):
        pass
