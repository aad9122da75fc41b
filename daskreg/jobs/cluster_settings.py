"""What a job says of its cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from dask.utils import parse_bytes, parse_timedelta

from daskreg.errors import InputError

QUEUES = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "lsf": "LSFCluster",
    "sge": "SGECluster",
    "oar": "OARCluster",
    "moab": "MoabCluster",
    "htcondor": "HTCondorCluster",
}
Kind = Literal[
    "local", "scheduler", "slurm-allocation", "kubernetes", "slurm", "pbs", "lsf", "sge", "oar", "moab", "htcondor"
]

_TIMEOUTS = {"local": "2m", "scheduler": "30s", "slurm-allocation": "5m", "kubernetes": "10m"}
_QUEUE_TIMEOUT = "2h"
_UNUSED = {"scheduler": ("workers", "threads", "memory", "options"), "slurm-allocation": ("workers", "threads")}
_LEAST_MEMORY = "200MB"  # a worker takes most of this before it has read anything


@dataclass(frozen=True)
class ClusterSettings:
    """A job file's `[cluster]` table, or the command line's options.

    Attributes
    ----------
    scheduler : a running one's address or file, which implies that kind. By default Dask's `scheduler-address`.
    workers, threads, memory : the number of worker processes, and what each may use.
    timeout : how long to wait for the scheduler, or without a worker.
    options : further arguments for the library's cluster class.
    """

    kind: Kind = "local"
    scheduler: str | None = None
    workers: int | None = None
    threads: int | None = None
    memory: str | None = None
    timeout: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.scheduler is not None and self.kind == "local":
            object.__setattr__(self, "kind", "scheduler")
        for name in (*_UNUSED.get(self.kind, ()), *(() if self.kind == "scheduler" else ("scheduler",))):
            if getattr(self, name) not in (None, {}):
                raise InputError(f"{name} does not apply to a cluster of the kind {self.kind!r}.")
        if self.kind in (*QUEUES, "kubernetes"):
            for name in ("workers", "memory"):
                if not getattr(self, name):
                    raise InputError(f"{name} must be given for a cluster of the kind {self.kind!r}.")
        if self.kind == "kubernetes" and not {"image", "custom_cluster_spec"} & set(self.options):
            raise InputError("options.image must name an image that holds daskreg.")
        for name, least in (("workers", 0), ("threads", 1)):
            if getattr(self, name) is not None and getattr(self, name) < least:
                raise InputError(f"{name} must be at least {least}.")
        if self.memory is not None and _size(self.memory) < parse_bytes(_LEAST_MEMORY):
            raise InputError(f"memory must be a size such as 4GB, of at least {_LEAST_MEMORY}, not {self.memory!r}.")
        if self.timeout is not None:
            read_duration(self.timeout, "timeout")

    @property
    def seconds(self) -> float:
        return read_duration(self.timeout or _TIMEOUTS.get(self.kind, _QUEUE_TIMEOUT), "timeout")


def is_scheduler_file(address: str) -> bool:
    return ":" not in address or address.endswith(".json")


def read_duration(text: str, name: str) -> float:
    try:
        if (seconds := parse_timedelta(text)) >= 0:
            return float(seconds)
    except (ValueError, KeyError, IndexError):
        pass
    raise InputError(f"{name} must be a duration such as 30s, 10m or 2h, not {text!r}.")


def _size(text: str) -> int:
    try:
        return parse_bytes(text)
    except ValueError:
        return 0
