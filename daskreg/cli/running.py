"""The command that runs a job file."""

from pathlib import Path
from typing import Annotated

import typer

from daskreg.cli.options import Json, Overwrite
from daskreg.cli.printing import report


def run(
    job: Annotated[Path, typer.Argument(metavar="JOB.toml", help="The data, model, cluster and outputs.")],
    check_only: Annotated[bool, typer.Option("--check-only", help="Check the job, its data and its outputs.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Run a job file. Run again after an interruption, it does only what is left."""
    from daskreg.jobs.running import run_job

    report(run_job(job, check_only=check_only, overwrite=overwrite), as_json)
