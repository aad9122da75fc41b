"""Reading the user's settings: ranks, ridges, counts and choices."""

import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from daskreg.errors import InputError

RankEntry: TypeAlias = int | str | range
"""A number, "auto", "full", a cap such as "<=8", or a range of consecutive ranks to choose from."""
Rank: TypeAlias = str | Sequence[RankEntry] | Mapping[str, RankEntry]
InputRank: TypeAlias = Rank | int | float | None
Penalty: TypeAlias = float | str | Sequence[float]


def rank_ranges(rank: Rank, names: Sequence[str], sizes: Sequence[int], setting: str = "rank") -> tuple[range, ...]:
    """The ranks allowed for each mode, given the modes' names and sizes."""
    modes = dict(zip(names, sizes, strict=True))
    entries: Sequence[RankEntry]
    rank = _plain(rank)
    if isinstance(rank, str):
        entries = [rank] * len(modes)
    elif isinstance(rank, Mapping):
        if unknown := [name for name in rank if name not in modes]:
            raise InputError(f"{setting} names {unknown[0]!r}, which is not a mode. The modes and sizes are {modes}.")
        entries = [rank.get(name, "auto") for name in modes]
    else:
        entries = list(rank) if isinstance(rank, Iterable) and not isinstance(rank, range) else [rank]
        if len(entries) == len(modes) - 1 and sizes[-1] == 1:
            entries = [*entries, 1]
        if len(entries) != len(modes):
            raise InputError(f"{setting} needs {len(modes)} entries, one for each of {modes}, but is {rank!r}.")
    return tuple(rank_range(entry, name, size) for entry, (name, size) in zip(entries, modes.items(), strict=True))


def rank_range(entry: RankEntry, name: str, size: int) -> range:
    entry = _plain(entry)
    if isinstance(entry, Integral) and not isinstance(entry, bool) and 1 <= int(entry) <= size:
        return range(int(entry), int(entry) + 1)
    if isinstance(entry, range) and entry.step == 1 and entry and 1 <= entry.start <= size:
        return range(entry.start, min(entry.stop, size + 1))
    if isinstance(entry, str):
        if entry in ("auto", "full"):
            return range(1 if entry == "auto" else size, size + 1)
        if cap := re.fullmatch(r"<=\s*([1-9]\d*)", entry):
            return range(1, min(int(cap[1]), size) + 1)
    raise InputError(
        f"The rank of {name!r} must be a whole number from 1 to {size}, 'auto', 'full' or a cap such as "
        f"'<={size}', not {entry!r}."
    )


def input_projection(
    setting: InputRank, names: Sequence[str], sizes: Sequence[int]
) -> tuple[tuple[range, ...] | None, float | None]:
    """The ranks allowed for X's modes, and the share of variance asked for, if `setting` asks for either."""
    if setting is None:
        return None, None
    if not isinstance(setting, float):
        return rank_ranges([setting] if isinstance(setting, int) else setting, names, sizes, "input_rank"), None
    if not 0 < setting <= 1:
        raise InputError(f"As a share of variance, input_rank must be above 0 and at most 1, not {setting}.")
    return rank_ranges("auto", names, sizes), setting


def within(ranks: range, size: int) -> range:
    """`ranks` cut down to what a basis of `size` columns can give."""
    return range(min(ranks.start, size), min(ranks.stop, size + 1))


def candidate_values(setting: Penalty, name: str) -> list[float] | None:
    """The numbers to try, or None for "auto"."""
    setting = _plain(setting)
    if isinstance(setting, str) and setting == "auto":
        return None
    values: list[Any] = list(setting) if isinstance(setting, Iterable) else [setting]
    if not values or not all(isinstance(value, Real) and 0 <= float(value) < np.inf for value in values):
        raise InputError(f"{name} must be 'auto', a number that is not negative, or a list of them, not {setting!r}.")
    return sorted(set(map(float, values)))


def _plain(setting: Any) -> Any:
    """A setting that was read from a file is often an array, even of no dimensions."""
    return np.asarray(setting).tolist() if hasattr(setting, "ndim") else setting


def check_whole_number(value: object, name: str, lowest: int) -> None:
    if not isinstance(value, Integral) or int(value) < lowest:
        raise InputError(f"{name} must be a whole number of at least {lowest}, not {value!r}.")


def check_choice(value: object, name: str, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_level(level: object) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"An interval's level must lie between 0 and 1, as 0.95 does, not {level!r}.")
    return float(level)
