"""Events in files: one or many, here or on a server."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastpem.events.columns import (
    JAGGED,
    LARGEST_EXACT,
    TEXT,
    Variable,
    flaw_of,
    interleave,
    listed,
    require_name,
    require_numeric,
)
from fastpem.events.formats.opening import EventFile, files_of, paths_of

type PathLike = str | os.PathLike[str]

_MOST_THREADS = 4


class Piece(NamedTuple):
    """Rows of a file that are read at once."""

    file: EventFile
    number: int
    first_row: int
    n_rows: int

    def read(self, names: Sequence[Variable]) -> list[np.ndarray]:
        """Stops at a jagged column, since a file may have a thousand more."""
        columns = []
        with self.file.opened() as reader:
            for name, column in zip(names, reader.read(names, self.number), strict=True):
                columns.append(column)
                if flaw_of(column) == JAGGED:
                    break
                if len(column) != self.n_rows:
                    raise ValueError(
                        f"column {name!r} has {len(column):,} rows, and others {self.n_rows:,}"
                    )
        if columns and flaw_of(columns[-1]) == JAGGED:
            require_numeric(columns[-1], names[len(columns) - 1], str(self.file))
        return columns


class Files:
    """Files with the same kind of events."""

    def __init__(self, source: PathLike | Sequence[PathLike], tree: str | None = None) -> None:
        entries = [source] if isinstance(source, str | os.PathLike) else source
        self.files = [file for entry in entries for file in files_of(os.fspath(entry), tree)]
        trees_by_path: dict[Path, list[str | None]] = {}
        for file in self.files:
            trees = trees_by_path.setdefault(file.path.resolve(), [])
            tree = file.tree and file.tree.partition(";")[0].strip("/")  # Cycles share events.
            if trees and (tree is None or None in trees or tree in trees):  # None: its only one.
                raise ValueError(f"{file} is listed twice: its events would count so.")
            trees.append(tree)

    @property
    def names(self) -> tuple[Variable, ...]:
        return self._contents[0][0]

    def pieces(self, names: Sequence[Variable]) -> list[Piece]:
        """All rows, in order. Raises unless every file has these columns."""
        for file, (present, _) in zip(self.files, self._contents, strict=True):
            for name in names:
                require_name(name, present, str(file))
        return [piece for _, pieces in self._contents for piece in pieces]

    def read(self, names: Sequence[Variable], *, keep_text: bool = False) -> np.ndarray:
        """A structured array, in the types of the files."""
        pieces, lock = self.pieces(names), threading.Lock()
        ends = np.cumsum([piece.n_rows for piece in pieces])
        arrays: list[np.ndarray] = []  # The last is being filled.
        long: dict[Variable, set[np.dtype]] = {}  # Whole numbers that no float can hold.

        def allocate(kinds: list[np.dtype]) -> None:
            arrays.append(np.empty(ends[-1], list(zip(map(str, names), kinds, strict=True))))

        def place(piece: Piece, end: int, is_final: bool = False) -> list[np.dtype]:
            columns = zip(names, piece.read(names), strict=True)
            plain = [_plain(name, column, piece, keep_text) for name, column in columns]
            kinds = [np.result_type(column) for column in plain]
            with lock:
                if not arrays:
                    allocate(kinds)
            fields = [arrays[-1][str(name)][end - piece.n_rows : end] for name in names]
            for name, column, field in zip(names, plain, fields, strict=True):
                if is_final and name in long:
                    _require_whole(name, column, field.dtype, piece)
                elif _has_long_integers(column):
                    long.setdefault(name, set()).add(np.result_type(column))
            if is_final or all(
                map(np.can_cast, kinds, (field.dtype for field in fields), strict=True)
            ):
                interleave(plain, fields)
            return kinds

        found = [set(kinds) for kinds in zip(*read_ahead(place, pieces, ends), strict=True)]
        widest = [
            max(long[name], key=str) if name in long else np.result_type(*kinds)  # uint64 if any.
            for name, kinds in zip(names, found, strict=True)
        ]
        is_widest = widest == [arrays[0].dtype[str(name)] for name in names]
        if not is_widest or any(len(found[names.index(name)]) > 1 for name in long):
            allocate(widest)
            list(read_ahead(partial(place, is_final=True), pieces, ends))
        return arrays[-1]

    @cached_property
    def _contents(self) -> list[tuple[tuple[Variable, ...], list[Piece]]]:
        contents = []
        for file in self.files:
            with file.opened() as reader:
                if not any(name != "" for name in reader.names):
                    raise ValueError("it has no columns")
                bounds = reader.bounds
                spans = enumerate(zip(bounds, np.diff(bounds).tolist(), strict=False))
                contents.append((tuple(reader.names), [Piece(file, i, *span) for i, span in spans]))
        return contents


def read_events(
    source: PathLike | Sequence[PathLike],
    *,
    columns: Sequence[Variable] | None = None,
    tree: str | None = None,
) -> np.ndarray:
    """Read ROOT, Parquet, Feather, HDF5, NumPy or text files into one structured array.

    Parameters
    ----------
    source : path or list of paths
        Each may be a file, a glob, a folder of Parquet parts or a URL.
    columns : sequence of names or positions, optional
        The numeric columns to read. By default all are read, text too.
    tree : str, optional
        The table to read, if a ROOT or HDF5 file has several.

    Examples
    --------
    >>> import fastpem, numpy
    >>> numpy.savez("events.npz", mass=[91.2, 125.1])
    >>> fastpem.read_events("events.npz")["mass"].tolist()
    [91.2, 125.1]
    """
    if not names_files(source):
        raise ValueError(f"`source` must be a path, a glob or a list of those, not {source!r:.80}.")
    files = Files(source, tree)
    if columns is None:
        # A nameless column is the index that pandas writes, which must not pass for a variable.
        return files.read([name for name in files.names if name != ""], keep_text=True)
    return files.read(listed(columns, "columns"))


def names_files(events: Any) -> bool:
    entries = events if isinstance(events, list | tuple) else [events]
    return bool(entries) and all(isinstance(entry, str | os.PathLike) for entry in entries)


def expand(entry: str) -> list[str]:
    """The files that a name or a glob stands for."""
    paths = paths_of(entry)
    if folders := [path for path in paths if os.path.isdir(path)]:
        raise ValueError(f"{folders[0]!r} is a folder. Name its files, as in 'folder/*.json'.")
    return paths


def _plain(name: Variable, column: np.ndarray, piece: Piece, keep_text: bool) -> np.ndarray:
    """A flat column with NaN for what is missing."""
    if keep_text and flaw_of(column) == TEXT:
        return column.astype(object) if column.dtype.kind in "US" else column
    require_numeric(column, name, str(piece.file))
    if column.dtype == object or np.ma.is_masked(column):
        if _has_long_integers(column):
            _require_whole(name, column, column.dtype, piece)
        return np.ma.filled(column.astype(float), np.nan)
    return np.ma.getdata(column)


def _has_long_integers(column: np.ndarray) -> bool:
    if column.dtype.kind not in "iu" or column.itemsize < 8:
        return False
    values = np.ma.filled(column, 0)
    return max(int(values.max(initial=0)), -int(values.min(initial=0))) > LARGEST_EXACT


def _require_whole(name: Variable, column: np.ndarray, kind: np.dtype, piece: Piece) -> None:
    with np.errstate(invalid="ignore"):
        is_lost = np.ma.filled(column.astype(kind) != column, True)
    if is_lost.any():
        raise ValueError(
            f"Column {name!r} has whole numbers whose digits float64 would change, but row "
            f"{piece.first_row + is_lost.argmax()} of {piece.file}, counting from 0, is missing "
            f"or no {kind.name}. Mend it, or leave the column out of `columns`."
        )


def read_ahead[Item](read: Callable[..., Item], *arguments: Iterable[Any]) -> Iterator[Item]:
    """Like `map`, with a few calls under way in threads, since decompressing frees the GIL."""
    n_threads = min(_MOST_THREADS, os.cpu_count() or 1)
    with ThreadPoolExecutor(n_threads) as threads:
        pending: deque[Future[Item]] = deque()
        for each in zip(*arguments, strict=True):
            pending.append(threads.submit(read, *each))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
