"""A table's text as numbers and names. What could be read in two ways is an error, never a guess.

Columns are pandas Series of stripped text, indexed by line number, with NaN for an empty cell.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from daskreg.errors import InputError

MARKERS = frozenset({
    "", "-", "--", "---", "–", "—", "−", "?", ".", "..", "\\n",
    "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "none", "nil", "missing",
})  # fmt: skip
_SENTINELS = (-9999.9, -9999, -999.9, -999, -99.99, -99.9, -99, 999.9, 9999, 9999.9, 99999)

_GROUPED = {".": r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", ",": r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"}
# Such as (1.5), 1.5-, <0.1, 12% or 3.5 mm, but not a code such as 12A.
_NUMBER_LIKE = r"[(<>~$€£]?[-+]?\d+(?:[., ]\d{3})*(?:[.,]\d+ ?\D{0,5}|[-)%*#]| [^\d ]{1,5})?"
_EITHER_MARK = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"


def first_place(cells: pd.Series) -> str:
    value = "nothing" if pd.isna(cells.iloc[0]) else repr(cells.iloc[0])
    return f"line {cells.index[0]} has {value} in column {cells.name!r}"


def distinct_cells(column: pd.Series) -> pd.Series:
    """Each value once, at its first line. Measurements repeat, so this is far less to parse."""
    return column.dropna().drop_duplicates()


def _parse_numbers(text: pd.Series, decimal: str) -> pd.Series:
    text = (
        text.str.normalize("NFKC")
        .str.replace("−", "-")
        .str.replace(r"(?<=\d)[\s\xa0\u202f'’](?=\d{3}\b)", "", regex=True)
    )
    grouped = text.str.fullmatch(_GROUPED[decimal])
    other = "," if decimal == "." else "."
    text = text.mask(grouped, text.str.replace(other, ""))
    text = text.mask(text.str.contains(other, regex=False))
    return pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)


def decimal_mark(columns: Sequence[pd.Series], separator: str) -> str:
    """The one mark with which the numbers of all `columns` can be read."""
    text = pd.concat([distinct_cells(column).iloc[:2000] for column in columns], keys=[c.name for c in columns])
    readable = {mark: _parse_numbers(text, mark).notna() for mark in ".,"}
    points, commas = (readable["."] & ~readable[","]).sum(), (readable[","] & ~readable["."]).sum()
    if points or commas:
        return "," if commas > points else "."
    # In a file separated by commas, only a quoted value can hold one.
    doubtful = text[text.str.fullmatch(_EITHER_MARK) & (text.str.contains(",") | (separator == ";"))]
    if len(doubtful):
        name, line = doubtful.index[0]
        raise InputError(
            f"Line {line} has {doubtful.iloc[0]!r} in column {name!r}, where the mark could separate decimals or "
            "thousands. Say which is the decimal mark with decimal='.' or decimal=','."
        )
    return "."


def as_numbers(column: pd.Series, decimal: str) -> pd.Series:
    """NaN wherever a cell is not a number."""
    places, distinct = pd.factorize(column)
    text = pd.Series(distinct)
    # With a decimal point, most cells are numbers as they stand, and need no cleaning.
    numbers = pd.to_numeric(text, errors="coerce").astype(float) if decimal == "." else pd.Series(np.nan, text.index)
    numbers = numbers.fillna(_parse_numbers(text[numbers.isna()], decimal))
    return pd.Series(np.append(numbers, np.nan)[places], column.index, name=column.name)


def looks_like_numbers(column: pd.Series) -> bool:
    """Whether most cells were meant as numbers, so that to leave the column out would lose measurements."""
    sample = column.dropna().iloc[:2000]
    return bool(2 * sample.str.fullmatch(_NUMBER_LIKE).sum() > len(sample))


def check_spellings(labels: pd.Series, times: pd.Series) -> None:
    """Refuse two spellings of one name, such as "Oslo" and "OSLO.", unless they have rows at the same time."""
    distinct = distinct_cells(labels)
    folded = distinct.str.normalize("NFKC").str.casefold().str.strip(". ").str.replace(r"\s+", " ", regex=True)
    for _, spellings in distinct.groupby(folded):
        if len(spellings) > 1 and not times[labels == spellings.iloc[0]].isin(times[labels == spellings.iloc[1]]).any():
            raise InputError(
                f"One name is spelled in two ways: {first_place(spellings)}, and line {spellings.index[1]} has "
                f"{spellings.iloc[1]!r}. Make them the same, or clearly different."
            )


def check_sentinels(numbers: pd.Series) -> None:
    """Refuse a customary code for "missing" that lies far outside the column's other values."""
    coded = numbers.isin(_SENTINELS)
    if coded.any():
        low, high = numbers[~coded].min(), numbers[~coded].max()
        far = numbers[coded & ~numbers.between(low - (high - low) / 2, high + (high - low) / 2)]
        if len(far):
            raise InputError(
                f"Line {far.index[0]} has {far.iloc[0]:g} in column {numbers.name!r}, which looks like a code for a "
                f"missing value. If it is, pass na_values=[{far.iloc[0]:g}]; if it is real, pass na_values=[]."
            )
