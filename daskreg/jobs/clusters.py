"""Where a job's work runs: in this process, or on a cluster that one of Dask's libraries starts."""

import json
import logging
import signal
import time
import uuid
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from daskreg.engine.progress import log
from daskreg.errors import ClusterError, DaskregError, InputError, import_extra
from daskreg.jobs.cluster_settings import QUEUES, ClusterSettings, is_scheduler_file
from daskreg.jobs.security import PRIVATE_HTTP, private_folder, security
from daskreg.jobs.supervision import Supervisor, stopping_cleanly

if TYPE_CHECKING:
    from distributed import Client

# Starting worker processes takes a few seconds, which less data than this does not win back.
_CLUSTER_BYTES = 4 << 30


@contextmanager
def cluster_for(size: int, settings: ClusterSettings) -> Iterator[None]:
    """Make the cluster of `settings` the active one for a job that reads `size` bytes, and remove it afterwards."""
    if settings.kind == "local" and settings.workers is None:
        wanted = settings.memory or settings.threads or (size >= _CLUSTER_BYTES and CPU_COUNT > 1)
        settings = replace(settings, workers=max(1, CPU_COUNT // (settings.threads or 1)) if wanted else 0)
    with stopping_cleanly(), ExitStack() as stack:
        if settings.workers == 0:
            yield
            return
        from distributed.comm.core import CommClosedError

        stack.enter_context(_quiet_dask())
        client = _start(settings, stack)
        with Supervisor(client, settings):
            try:
                yield
            except (CancelledError, CommClosedError):
                raise ClusterError("The scheduler went away, or cancelled the work. Run the job again.") from None


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Dask logs every connection, and a traceback for each failure that is then reported here in one line."""
    from distributed.utils import silence_logging_cmgr

    with silence_logging_cmgr(logging.CRITICAL + 1), warnings.catch_warnings(), ExitStack() as stack:
        loops = logging.getLogger("tornado.application")
        stack.callback(loops.setLevel, loops.level)
        loops.setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", "Mismatched versions")  # the supervisor tells those that matter
        yield


def _start(settings: ClusterSettings, stack: ExitStack) -> Any:
    """The client of the cluster. Both are closed with `stack`."""
    from distributed import Client

    if settings.kind == "scheduler":
        return stack.enter_context(_connect(settings))
    if settings.kind in (*QUEUES, "kubernetes"):
        log(f"Starting a cluster of the kind {settings.kind}")
    try:
        if settings.kind == "slurm-allocation":
            import_jobqueue()
            from daskreg.jobs.allocation import join_allocation

            return join_allocation(settings, stack)
        start = _queued if settings.kind in QUEUES else _kubernetes if settings.kind == "kubernetes" else _local
        return stack.enter_context(Client(start(settings, stack), timeout=settings.seconds))
    except DaskregError:
        raise
    except Exception as error:  # each library has its own, for a wrong option, a missing command or a refusal
        reason = str(error).strip() or type(error).__name__
        raise ClusterError(f"Cannot start the {settings.kind} cluster: {reason}") from None


def _connect(settings: ClusterSettings) -> "Client":
    from distributed import Client

    address = settings.scheduler or dask.config.get("scheduler-address", None)
    if not address:
        raise InputError("Give the scheduler's address or file, or set DASK_SCHEDULER_ADDRESS.")
    deadline = time.monotonic() + settings.seconds
    while is_scheduler_file(address) and not Path(address).is_file():  # Dask would wait for ever
        if time.monotonic() > deadline:
            raise ClusterError(f"The scheduler file {address} did not appear within {settings.seconds:g} s.")
        time.sleep(0.1)
    try:
        where = json.loads(Path(address).read_text())["address"] if is_scheduler_file(address) else address
    except (ValueError, KeyError, TypeError):
        raise ClusterError(f"{address} is not a scheduler file, as `dask scheduler --scheduler-file` writes.") from None
    try:
        return Client(where, timeout=settings.seconds)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise ClusterError(
            f"Cannot connect to a scheduler at {where}: {str(error.__cause__ or error).rstrip('.')}. "
            "Check that it is running, and that Dask's TLS settings here match its own."
        ) from None


def _local(settings: ClusterSettings, stack: ExitStack) -> Any:
    from distributed import LocalCluster
    from distributed.system import MEMORY_LIMIT

    defaults = {
        "n_workers": settings.workers,
        "threads_per_worker": settings.threads or 1,
        "memory_limit": settings.memory or MEMORY_LIMIT // (settings.workers or 1),
        "host": "127.0.0.1",
        "dashboard_address": PRIVATE_HTTP,
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }
    # The profiler only feeds the dashboard, and here its time comes out of the workers' own cores.
    stack.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))
    return stack.enter_context(LocalCluster(**{**defaults, **settings.options}))


def import_jobqueue() -> Any:
    """Importing dask-jobqueue makes Ctrl-C exit with the status of success, which is undone here."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        return import_extra("dask_jobqueue", "jobqueue")
    finally:
        signal.signal(signal.SIGINT, handler)


def _queued(settings: ClusterSettings, stack: ExitStack) -> Any:
    """One queued job for each worker, unless the option `processes` puts several in each."""
    from distributed import Status

    cluster_class, options = getattr(import_jobqueue(), QUEUES[settings.kind]), dict(settings.options)
    configured = dask.config.get(f"jobqueue.{settings.kind}")
    processes = options.pop("processes", 1)
    scheduler = options.pop("scheduler_options", configured.get("scheduler-options") or {})
    arguments = options.pop("worker_extra_args", configured.get("worker-extra-args") or [])
    defaults = {
        "processes": processes,
        "cores": processes * (settings.threads or 1),
        "memory": str(processes * parse_bytes(settings.memory or 0)),
        "job_name": "daskreg-worker",
        "scheduler_options": {"dashboard_address": PRIVATE_HTTP, "dashboard": False, **scheduler},
        "worker_extra_args": ["--no-dashboard", "--dashboard-address", PRIVATE_HTTP, *arguments],
        "silence_logs": logging.CRITICAL,
    }
    if options.pop("security", True):
        defaults["security"] = security(stack.enter_context(private_folder(uuid.uuid4().hex)))
    cluster = stack.enter_context(cluster_class(**{**defaults, **options}))

    async def submit() -> None:
        cluster.scale(settings.workers)
        try:
            await cluster._correct_state()  # left to the cluster's own loop, a refusal would only be logged
        except Exception:
            for job in cluster.workers.values():
                job.status = Status.failed  # or closing the cluster trips over them, and hides the refusal
            raise

    cluster.sync(submit)
    return cluster


def _kubernetes(settings: ClusterSettings, stack: ExitStack) -> Any:
    import_extra("dask_kubernetes.operator", "kubernetes")
    from daskreg.jobs.kubernetes import kubernetes_cluster

    return stack.enter_context(kubernetes_cluster(settings))
