"""CSV and TSV, gzipped or not, through DuckDB.

DuckDB only finds the dialect and splits the cells. Left to do more, it would round a column whose
first rows are whole numbers, rename `M` beside `m`, and skip all lines before one that is too long.
No text of the user's goes into a query: columns are taken by position.
"""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastpem.events.columns import Variable
from fastpem.extras import require

_MISSING = "('', 'na', 'n/a', '#n/a', 'null', 'none')"
_LOOKS_NUMERIC = r"'\s*[-+−(]?[\d.,]*\d.*'"
_ADVICE = (
    "The file needs one line of names at most, as many cells in each line with commas or tabs "
    "between them, and plain numbers with a decimal point: remove titles, comments, units, totals, "
    "lines of spaces and thousands separators"
)


class TextReader:
    def __init__(self, path: Path) -> None:
        duckdb = require("duckdb", "csv", "Reading a CSV file")
        self.path = path
        self._connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        self._connection.execute("SET enable_progress_bar = false")
        try:
            cells = self._connection.read_csv(
                glob.escape(str(path)),
                header=False,
                all_varchar=True,
                skiprows=0,
                comment="",
                quotechar='"',
                escapechar='"',
                hive_partitioning=False,
            )
        except duckdb.InvalidInputException as error:
            raise ValueError(
                "it cannot be split into cells. It may mix kinds of line end, have a stray quote, "
                "or not be UTF-8. Save it again as UTF-8 CSV"
            ) from error
        self._fields = cells.columns
        self._rows = cells.filter(f"coalesce({', '.join(self._fields)}) IS NOT NULL")
        first = [(cell or "").strip() for cell in _first_row(self._rows)]
        if not first:
            raise ValueError("it is empty")
        self.names: Sequence[Variable] = list(range(len(first)))
        if _is_header(first):
            if first.count("") > max(1, len(first) // 2):
                raise ValueError(f"its first line, {first}, looks like a title. {_ADVICE}")
            self.names = [re.sub(r"^#\s+", "", first[0]), *first[1:]]  # As numpy.savetxt writes.
            self._rows = self._rows.limit(2**62, offset=1)
        if len(first) == 1:  # That is what DuckDB makes of lines that differ in length.
            for line in _first_row(
                self._rows.filter(f"regexp_matches({self._fields[0]}, '[,;\t]')")
            ):
                raise ValueError(f"some lines have more or fewer cells than {line!r}. {_ADVICE}")

    @property
    def bounds(self) -> Sequence[int]:
        return [0, _first_row(self._rows.aggregate("count(*)"))[0]]

    def read(self, names: Sequence[Variable], piece: int) -> list[np.ndarray]:
        fields = [self._fields[self.names.index(name)] for name in names]
        terms = [f"{_number(f)} AS value_{f}, {_is_text(f)} AS text_{f}" for f in fields]
        arrays = self._rows.project(", ".join(terms)).fetchnumpy()
        return [
            self._as_text(name, field)
            if arrays[f"text_{field}"].any()
            else np.ma.filled(arrays[f"value_{field}"], np.nan)
            for name, field in zip(names, fields, strict=True)
        ]

    def close(self) -> None:
        self._connection.close()

    def _as_text(self, name: Variable, field: str) -> np.ndarray:
        """A column of labels. One of numbers with a flaw must not pass for that."""
        terms = (
            f"coalesce({field}, '') AS cell, {_is_text(field)} AS is_text, "
            f"regexp_full_match(cell, {_LOOKS_NUMERIC}) AS is_like_number"
        )
        cells, is_text, is_like_number = self._rows.project(terms).fetchnumpy().values()
        if 2 * is_like_number.sum() >= np.count_nonzero(cells):
            row = int(is_text.argmax())
            raise ValueError(
                f"column {name!r} has {cells[row]!r} in row {row}, counting from 0, which is not "
                f"a number. {_ADVICE}"
            )
        return cells


def _first_row(relation: Any) -> tuple[Any, ...]:
    return next(iter(relation.limit(1).fetchall()), ())


def _number(field: str) -> str:
    flag = f"CASE lower({field}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
    return f"coalesce(try_cast({field} AS DOUBLE), {flag})"


def _is_text(field: str) -> str:
    is_filled = f"lower(trim(coalesce({field}, ''))) NOT IN {_MISSING}"
    return f"CASE WHEN {_number(field)} IS NULL THEN {is_filled} ELSE false END"


def _is_header(cells: list[str]) -> bool:
    """Names are text, or the 0, 1, 2 ... that pandas gives to unnamed columns."""
    filled = [cell for cell in cells if cell]
    if len(filled) > 1 and filled == [str(place) for place in range(len(filled))]:
        return True
    return not any(re.fullmatch(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?", c) for c in filled)
