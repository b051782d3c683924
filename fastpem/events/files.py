"""Events in files: one, a list or a glob."""

import glob
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fastpem.events.columns import (
    JAGGED,
    TEXT,
    Variable,
    flaw_of,
    interleave,
    listed,
    require_name,
    require_numeric,
)
from fastpem.events.formats.base import Reader
from fastpem.events.formats.npy import NumpyReader
from fastpem.events.formats.parquet import ParquetReader
from fastpem.events.formats.root import RootReader
from fastpem.events.formats.text import TextReader

PathLike: TypeAlias = str | os.PathLike[str]
Item = TypeVar("Item")

_READERS: dict[str, Callable[[Path], Reader]] = {
    ".parquet": ParquetReader,
    ".pq": ParquetReader,
    ".npy": NumpyReader,
    ".npz": NumpyReader,
    **{text + zipped: TextReader for text in (".csv", ".tsv", ".txt") for zipped in ("", ".gz")},
}
_MOST_THREADS = 4


@dataclass(frozen=True)
class EventFile:
    path: Path
    tree: str | None

    @contextmanager
    def opened(self) -> Iterator[Reader]:
        """Whatever a library raises over the file's contents becomes one line that names it."""
        try:
            with closing(self._reader()) as reader:
                yield reader
        except (ImportError, MemoryError, PermissionError):
            raise
        except Exception as error:  # The libraries share no base class.
            lines = [line.strip() for line in str(error).splitlines() if line.strip()]
            cause = " ".join(lines[:3]).rstrip(".") or type(error).__name__
            raise ValueError(f"Cannot read {str(self.path)!r}: {cause}.") from error

    def _reader(self) -> Reader:
        name = self.path.name.lower()
        if name.endswith(".root"):
            return RootReader(self.path, self.tree)
        for suffix, reader in _READERS.items():
            if name.endswith(suffix):
                return reader(self.path)
        raise ValueError(f"its name must end in one of .root, {', '.join(_READERS)}")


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
            require_numeric(columns[-1], names[len(columns) - 1], repr(str(self.file.path)))
        return columns


class Files:
    """Files with the same kind of events."""

    def __init__(self, source: PathLike | Sequence[PathLike], tree: str | None = None) -> None:
        entries = [source] if isinstance(source, str | os.PathLike) else source
        self.files = [file for entry in entries for file in _matching(os.fspath(entry), tree)]
        trees_by_path: dict[Path, list[str | None]] = {}
        for file in self.files:
            trees = trees_by_path.setdefault(file.path.resolve(), [])
            trees.append(file.tree)
            if len(trees) > 1 and (None in trees or file.tree in trees[:-1]):  # None: its only one.
                raise ValueError(f"{str(file.path)!r} is listed twice: its events would count so.")

    @property
    def names(self) -> tuple[Variable, ...]:
        return self._contents[0][0]

    def pieces(self, names: Sequence[Variable]) -> list[Piece]:
        """All rows, in order. Raises unless every file has these columns."""
        for file, (present, _) in zip(self.files, self._contents, strict=True):
            for name in names:
                require_name(name, present, repr(str(file.path)))
        return [piece for _, pieces in self._contents for piece in pieces]

    def read(self, names: Sequence[Variable], *, keep_text: bool = False) -> np.ndarray:
        """A structured array, in the types of the files."""
        pieces, lock = self.pieces(names), threading.Lock()
        ends = np.cumsum([piece.n_rows for piece in pieces])
        arrays: list[np.ndarray] = []  # The last is being filled.

        def allocate(kinds: list[np.dtype]) -> None:
            arrays.append(np.empty(ends[-1], list(zip(map(str, names), kinds, strict=True))))

        def place(piece: Piece, end: int) -> list[np.dtype]:
            columns = zip(names, piece.read(names), strict=True)
            plain = [_plain(name, column, piece, keep_text) for name, column in columns]
            kinds = [np.result_type(column) for column in plain]
            with lock:
                if not arrays:
                    allocate(kinds)
            fields = [arrays[-1][str(name)][end - piece.n_rows : end] for name in names]
            if all(map(np.can_cast, kinds, (field.dtype for field in fields))):
                interleave(plain, fields)
            return kinds

        found = zip(*read_ahead(place, pieces, ends), strict=True)
        widest = [np.result_type(*set(kinds)) for kinds in found]
        if widest != [arrays[0].dtype[str(name)] for name in names]:  # The pieces differ.
            allocate(widest)
            list(read_ahead(place, pieces, ends))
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
    """Read ROOT, Parquet, NumPy or CSV files into one structured array.

    `source` is a path, a glob, or a list of those. Only the `columns` asked for are read, and they
    must be numeric. By default all are, text too. `tree` is needed if a ROOT file has several.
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
    """The file of this very name, or else those that match it as a glob."""
    pattern = os.path.expanduser(entry)
    paths = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
    if not paths:
        raise FileNotFoundError(f"No file matches {entry!r}.")
    if folders := [path for path in paths if os.path.isdir(path)]:
        raise ValueError(f"{folders[0]!r} is a folder. Name its files, as in 'folder/*.parquet'.")
    return paths


def _matching(entry: str, tree: str | None) -> list[EventFile]:
    if ".root:" in entry and not os.path.exists(entry):
        stem, _, tree = entry.rpartition(".root:")
        entry = stem + ".root"
    return [EventFile(Path(path).absolute(), tree) for path in expand(entry)]


def _plain(name: Variable, column: np.ndarray, piece: Piece, keep_text: bool) -> np.ndarray:
    """A flat column with NaN for what is missing."""
    if keep_text and flaw_of(column) == TEXT:
        return column.astype(object) if column.dtype.kind in "US" else column
    require_numeric(column, name, repr(str(piece.file.path)))
    if column.dtype == object or np.ma.is_masked(column):
        return np.ma.filled(column.astype(float), np.nan)
    return np.ma.getdata(column)


def read_ahead(read: Callable[..., Item], *arguments: Iterable[Any]) -> Iterator[Item]:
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
