"""The `daskreg` command."""

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

import daskreg
from daskreg.cli import applying, demo, fitting, forecasting, running
from daskreg.cli.grouping import with_option_groups
from daskreg.cli.printing import as_options
from daskreg.cli.startup import with_quick_start
from daskreg.errors import DaskregError
from daskreg.redaction import redact

COMMANDS: list[Callable[..., None]] = [
    demo.demo,
    fitting.fit,
    applying.predict,
    applying.score,
    forecasting.forecast,
    forecasting.backtest,
    fitting.refit,
    fitting.plan,
    running.run,
    applying.info,
]

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in COMMANDS:
    app.command()(with_option_groups(with_quick_start(command)))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"daskreg {daskreg.__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Tensor regression for labeled arrays of any size."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. What the user can put right is one message, without a traceback, and exit status 1."""
    arguments = sys.argv[1:] if arguments is None else arguments

    def say(message: str) -> None:
        # A job file's keys are written as Python's arguments are.
        print(redact(message if arguments[0] == "run" else as_options(message)), file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        try:
            app(arguments, prog_name="daskreg")
        except (DaskregError, OSError, MemoryError) as error:
            say(f"Error: {str(error) or type(error).__name__}")
            sys.exit(1)
