"""A CSV or Parquet file as a DataFrame of its cells, however it was saved."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import IO
from unicodedata import normalize

import fsspec
import numpy as np
import pandas as pd

from daskreg.errors import InputError, StorageError, import_extra

_PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".csv.zip", *_PARQUET_SUFFIXES)

_SEPARATORS = ",;\t|"
_LINES_TO_INSPECT = 200


def read_cells(path: str, encoding: str) -> tuple[pd.DataFrame, str]:
    """The table without its empty rows, indexed by line number, and its separator."""
    separator = ","
    try:
        if path.lower().endswith(_PARQUET_SUFFIXES):
            import_extra("pyarrow", "parquet")
            table = pd.read_parquet(path)
            table = table.reset_index(drop=table.index.dtype.kind == "i" and table.index.name is None)
            table.index += 1
        else:
            with fsspec.open(path, "rt", encoding=encoding, compression="infer") as file:
                table, separator = _read_text(file)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text. Give its encoding, as in encoding='cp1252' or 'utf-16'."
        ) from error
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, LookupError, csv.Error) as error:
        raise InputError(f"Cannot read {path} as a table: {str(error).strip()}") from error
    table.columns = [normalize("NFC", str(name).strip()) for name in table.columns]
    for name, column in table.items():
        if column.dtype.kind == "O":
            places, distinct = pd.factorize(column)
            clean = [normalize("NFC", str(cell).strip(" \t\r\n\xa0\x00")) or None for cell in distinct.tolist()]
            table[name] = pd.array(clean, "string").take(places, allow_fill=True)
    if (table := table.dropna(how="all")).empty:
        raise InputError(f"{path} has a header, but no rows of values.")
    return table, separator


def _read_text(file: IO[str]) -> tuple[pd.DataFrame, str]:
    lines = list(islice(file, _LINES_TO_INSPECT))
    splits = {mark: [next(csv.reader([line], delimiter=mark), []) for line in lines] for mark in _SEPARATORS}
    headers = {mark: header for mark, rows in splits.items() if (header := _find_header(rows))}
    if not headers:
        raise ValueError("no header above rows of values, separated by commas, semicolons, tabs or bars")
    separator = max(headers, key=lambda mark: headers[mark][0])
    skipped = headers[separator][1]
    names = [name.strip() for name in splits[separator][skipped]]
    if repeated := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise ValueError(f"the header on line {skipped + 1} has the column {repeated[0]!r} twice")
    # Title lines go as empty ones: a stray quote in them does no harm, and line numbers stay true.
    body = io.StringIO("\n" * skipped + "".join(lines[skipped:]) + file.read())
    table = pd.read_csv(
        body, sep=separator, header=None, names=range(len(names)), dtype=object, na_filter=False,
        skip_blank_lines=False, skipinitialspace=separator != "\t",
    )  # fmt: skip
    table.index += 1
    table.columns = [name or f"Unnamed: {place}" for place, name in enumerate(names)]
    table = table.iloc[skipped + 1 :]
    return table[(table.to_numpy() != np.array(names, object)).any(1)], separator  # joined files repeat their header


def _find_header(rows: list[list[str]]) -> tuple[tuple[int, int], int] | None:
    """How well a separator fits, and the line of the header: the first about as full as the rows below it."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    widths = Counter(len(row) for row, count in zip(rows, filled, strict=True) if count > 1)
    if not widths:
        return None
    width, agreeing = widths.most_common(1)[0]
    fullest = max(count for row, count in zip(rows, filled, strict=True) if len(row) == width)
    for line, row in enumerate(rows):
        if len(row) >= width - 1 and filled[line] + (not row[0].strip()) >= fullest and not row[0].startswith("# "):
            has_values = any(re.fullmatch(r"\s*\d{4}-\d\d.*|\s*[-+]?\d+[.,]\d+\s*", cell) for cell in row)
            return None if has_values else ((agreeing, width), line)
    return None
