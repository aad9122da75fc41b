"""Refusing, before any work is done, an output that could not be written or would destroy an input."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from daskreg.errors import InputError
from daskreg.storage.outputs import OUTPUT_SUFFIXES
from daskreg.storage.replacing import check_writable
from daskreg.storage.store import check_model_path


def check_apart(outputs: Iterable[str | None], inputs: Iterable[str | None] = ()) -> None:
    """Refuse an output that is, or holds, an input or another output. Inputs may be globs."""
    taken = [_full(path) for path in inputs if path]
    for output in filter(None, outputs):
        path = _full(output)
        if any(other.is_relative_to(path) or path.match(str(other)) for other in taken):
            raise InputError(f"{output} is also the path of an input or of another output. Choose another.")
        taken.append(path)


def _full(path: str) -> PurePosixPath:
    return PurePosixPath(path if "://" in path else Path(path).expanduser().resolve().as_posix())


def check_model_output(path: str, overwrite: bool) -> None:
    if (suffix := PurePosixPath(path).suffix.lower()) in OUTPUT_SUFFIXES and suffix != ".zarr":
        raise InputError(f"A model is saved as a Zarr store, so its name should end in .zarr, not {suffix}.")
    check_model_path(path, overwrite)
    check_writable(path)
