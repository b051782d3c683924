"""One adapter from users' arrays, tables and files to checked float64 numbers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import narwhals
import numpy as np

from fastpem.arrays import Floats
from fastpem.events.columns import (
    Variable,
    as_numbers,
    flat_array,
    flaw_of,
    interleave,
    is_in_range,
    require_name,
    require_numeric,
)
from fastpem.events.files import Files, Piece, names_files, read_ahead

type EventsLike = Any  # An array, a table of any of the usual libraries, or paths.

_PART_VALUES = 2**21


class Part(NamedTuple):
    """Some rows of a table, which need not have been read. Messages count from `first_row`."""

    source: Any
    role: str
    first_row: int
    n_rows: int

    def opened(self, names: Sequence[Variable]) -> MemoryTable:
        source = self.source
        if isinstance(source, Piece):
            source = dict(zip(names, source.read(names), strict=True))
        elif is_dask(source):
            source = source.compute()
        return MemoryTable(source, self.role, self.first_row)


class Table:
    """A user's events, by column. `role` is what error messages call them."""

    role: str
    names: tuple[Variable, ...]
    is_bare: bool  # The columns have positions only.
    is_flat = False  # A bare array of one dimension.
    is_lazy = True  # The events are not in memory.

    def parts(self, names: Sequence[Variable]) -> list[Part]:
        """All rows, in order. Raises unless the table has these columns."""
        raise NotImplementedError

    def is_numeric(self, name: Variable) -> bool:
        return True

    def holds(self, name: Variable, values: object) -> bool:
        """Whether a column is these very values."""
        return False

    def is_by_position(self, names: Sequence[Variable]) -> bool:
        """Whether these are all the columns of a bare array, in order."""
        return self.is_bare and tuple(names) == self.names

    def n_rows(self, names: Sequence[Variable]) -> int:
        return sum(part.n_rows for part in self.parts(names))

    def column(self, name: Variable) -> Floats:
        """One column, checked."""
        return self.matrix([name])[:, 0]

    def matrix(self, names: Sequence[Variable]) -> Floats:
        """The events as (n, p), checked."""
        parts = self.parts(names)
        values, end = np.empty((sum(part.n_rows for part in parts), len(names))), 0
        for rows in read_ahead(lambda part: part.opened(names).matrix(names), parts):
            values[end : end + len(rows)] = rows
            end += len(rows)
        return values

    def matching(self, variables: Sequence[Variable] | None, n_variables: int) -> list[Variable]:
        """The columns that stand for a model's variables. Without names, all do, in order."""
        named_in_bare = self.is_bare and any(isinstance(name, str) for name in variables or ())
        if variables is not None and not named_in_bare:
            return list(variables)
        if len(self.names) != n_variables:
            raise ValueError(
                f"Expected {n_variables} columns in {self.role}, one for each variable"
                f"{f' of {list(variables)}' if variables else ''}, but found "
                f"{len(self.names)}. Events go in rows and variables in columns."
            )
        return list(self.names)


class MemoryTable(Table):
    """An array, which may be mapped from a file, or columns by name."""

    def __init__(self, events: EventsLike, role: str, first_row: int = 0) -> None:
        self.role, self._first_row, self._array = role, first_row, None
        is_plain = isinstance(events, np.ndarray | dict)  # Narwhals takes long to see that.
        self._columns = events if is_plain else narwhals.from_native(events, pass_through=True)
        self.is_lazy = isinstance(events, np.memmap)
        if isinstance(self._columns, narwhals.LazyFrame):
            raise ValueError(
                f"Expected {role} as events, but got a lazy {type(events).__name__}. Collect it, "
                "or pass its files or a Dask array."
            )
        if isinstance(self._columns, narwhals.DataFrame):
            self.names = tuple(self._columns.columns)
        elif names := _column_names(events):
            self.names = tuple(names)
        else:
            self._array = _as_rows(events, role)
            self.names = tuple(range(self._array.shape[1]))
            self.is_flat = np.ndim(events) == 1
        self.is_bare = self._array is not None

    def parts(self, names: Sequence[Variable]) -> list[Part]:
        columns = self._numeric_columns(names)
        n_rows, step = len(columns[0]), max(1, _PART_VALUES // len(names))

        def rows(start: int) -> Any:
            if self._array is not None:
                return self._array[start : start + step]
            return {name: x[start : start + step] for name, x in zip(names, columns, strict=True)}

        starts = range(0, max(n_rows, 1), step)
        return [Part(rows(start), self.role, start, min(step, n_rows - start)) for start in starts]

    def is_numeric(self, name: Variable) -> bool:
        is_frame = isinstance(self._columns, narwhals.DataFrame)
        if is_frame and self._columns.get_column(name).dtype == narwhals.String:
            return False  # Converting text would be slow.
        column = self.raw_column(name)
        is_void = column.dtype == object and all(value is None for value in column.flat)
        return flaw_of(column) is None and not is_void

    def holds(self, name: Variable, values: object) -> bool:
        column, other = self.raw_column(name), np.atleast_1d(np.asarray(values))
        return np.array_equal(column[:8], other[:8]) and np.array_equal(column, other)

    def matrix(self, names: Sequence[Variable], checked: bool = True) -> Floats:
        """A clean array is not copied. Unless `checked`, numbers may be out of range."""
        columns = self._numeric_columns(names)
        if self._is_whole_array(names):
            values = np.require(self._array, np.float64, ["C", "A", "E"])
        else:
            values = np.empty((len(columns[0]), len(names)))
            plain = [
                x if _is_plain(x) else self._checked(n, x)
                for n, x in zip(names, columns, strict=True)
            ]
            interleave(plain, list(values.T))
        if checked and not is_in_range(values):
            for name, column in zip(names, columns, strict=True):
                self._checked(name, column)
        return values

    def _is_whole_array(self, names: Sequence[Variable]) -> bool:
        return self._array is not None and tuple(names) == self.names and _is_plain(self._array)

    def _checked(self, name: Variable, column: np.ndarray) -> Floats:
        return as_numbers(column, f"Column {name!r} of {self.role}", self._first_row)

    def _numeric_columns(self, names: Sequence[Variable]) -> list[np.ndarray]:
        if self._is_whole_array(names):
            return list(np.asarray(self._array).T)
        columns: list[np.ndarray] = []
        for name in names:
            require_name(name, self.names, self.role)
            columns.append(self.raw_column(name))
            require_numeric(columns[-1], name, self.role)
            if len(columns[-1]) != len(columns[0]):
                raise ValueError(
                    f"Column {name!r} of {self.role} has {len(columns[-1]):,} rows, but column "
                    f"{names[0]!r} has {len(columns[0]):,}. Each needs one row per event."
                )
        return columns

    def raw_column(self, name: Any) -> np.ndarray:
        if self._array is not None:
            return self._array[:, name]
        if not isinstance(self._columns, narwhals.DataFrame):
            return flat_array(self._columns[name])
        series = self._columns.get_column(name)
        column = flat_array(series.to_native())
        if column.dtype == object and series.dtype in (narwhals.Categorical, narwhals.Enum):
            with suppress(TypeError, ValueError):  # The categories of Polars are always text.
                return column.astype(float)
        return column


class JoinedTable(Table):
    """Tables in memory, one after another."""

    is_lazy = False

    def __init__(self, tables: Sequence[EventsLike], role: str) -> None:
        self.role = role
        self._tables = [MemoryTable(t, f"table {i} of {role}") for i, t in enumerate(tables)]
        self.names, self.is_bare = self._tables[0].names, self._tables[0].is_bare
        for table in self._tables:
            if (self.is_bare or table.is_bare) and table.names != self.names:
                raise ValueError(
                    f"The columns of {table.role}, {list(table.names)}, are not those of the "
                    f"first, {list(self.names)}. Give all the same columns."
                )

    def parts(self, names: Sequence[Variable]) -> list[Part]:
        return [part for table in self._tables for part in table.parts(names)]

    def is_numeric(self, name: Variable) -> bool:
        return any(name in table.names and table.is_numeric(name) for table in self._tables)

    def holds(self, name: Variable, values: object) -> bool:
        ends = np.cumsum([table.n_rows([name]) for table in self._tables])
        shares = np.split(np.atleast_1d(np.asarray(values)), ends[:-1])
        return all(t.holds(name, share) for t, share in zip(self._tables, shares, strict=True))


class FileTable(Table):
    def __init__(self, paths: Any, role: str) -> None:
        self.role, self._files = role, Files(paths)
        self.names = self._files.names
        self.is_bare = all(isinstance(name, int) for name in self.names)

    def parts(self, names: Sequence[Variable]) -> list[Part]:
        return [
            Part(piece, str(piece.file), piece.first_row, piece.n_rows)
            for piece in self._files.pieces(names)
        ]


class DaskTable(Table):
    def __init__(self, array: Any, role: str) -> None:
        if np.isnan(array.shape).any():  # As after a selection.
            array = array.copy().compute_chunk_sizes()
        self.role, self._array = role, array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
        self._empty = MemoryTable(np.empty((0, *array.shape[1:]), array.dtype), role)
        self.names, self.is_bare = self._empty.names, self._empty.is_bare
        self.is_flat = self._empty.is_flat

    def parts(self, names: Sequence[Variable]) -> list[Part]:
        self._empty.parts(names)
        sizes, blocks = self._array.chunks[0], self._array.to_delayed().ravel()
        starts = np.cumsum((0, *sizes)).tolist()
        return [Part(b, self.role, *rows) for b, *rows in zip(blocks, starts, sizes, strict=False)]

    def is_numeric(self, name: Variable) -> bool:
        return self._empty.is_numeric(name)

    def holds(self, name: Variable, values: Any) -> bool:
        if self.is_flat or np.shape(values) != self._array.shape[:1]:
            return False
        column = self._array[:, name] if self.is_bare else self._array[name]
        return bool((column[:8] == values[:8]).all() and (column == values).all())


def open_table(events: EventsLike, role: str) -> Table:
    if names_files(events):
        return FileTable(events, role)
    if is_dask(events) and hasattr(events, "chunks"):
        return DaskTable(events, role)
    if lists_tables(events):
        return JoinedTable(events, role)
    return MemoryTable(events, role)


def lists_tables(events: EventsLike) -> bool:
    """A list of tables, as against one of rows or of numbers."""
    return isinstance(events, list | tuple) and bool(events) and all(map(_is_table, events))


def _is_table(thing: object) -> bool:
    return len(getattr(thing, "shape", ())) == 2 or bool(_column_names(thing))


def is_dask(thing: object) -> bool:
    return type(thing).__module__.startswith("dask") and hasattr(thing, "compute")


def _column_names(events: EventsLike) -> Sequence[Variable] | None:
    if isinstance(events, Mapping):
        return tuple(events)
    if isinstance(events, np.ndarray):
        return events.dtype.names
    # Of Awkward's records, or of Arrow's record batch.
    return getattr(events, "fields", None) or getattr(events, "column_names", None)


def _as_rows(events: EventsLike, role: str) -> np.ndarray:
    array = events if np.ma.isMaskedArray(events) else np.asarray(events)
    if array.ndim not in (1, 2) or array.shape[1:] == (0,):
        found = f"an array of shape {array.shape}" if array.ndim else type(events).__name__
        raise ValueError(
            f"Expected {role} as an array of shape (events, variables), a structured array, "
            f"a dict of columns, a data frame or paths, but got {found}."
        )
    return array[:, None] if array.ndim == 1 else array


def _is_plain(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and not np.ma.is_masked(array)
