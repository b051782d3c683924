"""Which files a path, a glob, a folder or a URL stands for, and which reader opens each."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from fastpem.events.formats.arrow import FeatherReader, ParquetReader, Partition, parts_of
from fastpem.events.formats.base import Reader, Source
from fastpem.events.formats.hdf5 import Hdf5Reader
from fastpem.events.formats.npy import NumpyReader
from fastpem.events.formats.root import RootReader
from fastpem.events.formats.text import UNPACKERS, TextReader
from fastpem.extras import require

_PARQUET = (".parquet", ".pq", ".parq")
_FEATHER = (".feather", ".arrow", ".ipc")
_HDF5 = (".h5", ".hdf5", ".hdf")
_NUMPY = (".npy", ".npz")
_TEXT = (".csv", ".tsv", ".txt", ".dat")
_ROOT = r"\.root(?:\.\d+)?"  # The grid numbers its attempts, as in x.pool.root.1.
_WITH_TREE = re.compile(rf"(.*(?:{_ROOT}|{'|'.join(map(re.escape, _HDF5))})):(.*)", re.IGNORECASE)

_is_url = re.compile(r"[a-zA-Z][\w+]+://").match


@dataclass(frozen=True)
class EventFile:
    location: str  # An absolute path, or a URL.
    tree: str | None = None
    partition: Partition | None = field(default=None, compare=False)  # If it is a folder's part.

    def __str__(self) -> str:
        return repr(self.location)

    @property
    def path(self) -> Path:
        return Path(self.location)

    @contextmanager
    def opened(self) -> Iterator[Reader]:
        with _naming(str(self)), ExitStack() as stack:
            yield self._reader(stack)

    def _reader(self, stack: ExitStack) -> Reader:
        is_remote = _is_url(self.location)
        name = (urlsplit(self.location).path if is_remote else self.location).lower()
        if self.partition is not None:
            return ParquetReader(self.path, self.partition, stack)
        if re.search(_ROOT + "$", name):
            return RootReader(self.location if is_remote else self.path, self.tree, stack)
        source: Source = self.path
        if is_remote:
            fsspec = require("fsspec", "remote", "Reading a URL")
            source = stack.enter_context(fsspec.open(self.location, expand=False))
        if name.endswith(_PARQUET):
            return ParquetReader(source, (), stack)
        if name.endswith(_FEATHER):
            return FeatherReader(source, stack)
        if name.endswith(_HDF5):
            return Hdf5Reader(source, self.tree, stack)
        if name.endswith(_NUMPY):
            return NumpyReader(source, stack)
        packing = next(filter(name.endswith, UNPACKERS), "")
        if name.removesuffix(packing).endswith(_TEXT):
            return TextReader(source, packing, stack)
        suffixes = (".root", *_PARQUET, *_FEATHER, *_HDF5, *_NUMPY, *_TEXT)
        raise ValueError(f"its name must end in one of {', '.join(suffixes)}")


def files_of(entry: str, tree: str | None) -> list[EventFile]:
    if (match := _WITH_TREE.fullmatch(entry)) and not os.path.exists(entry):
        entry, tree = match.groups()
    if _is_url(entry):
        return [EventFile(url, tree) for url in _urls(entry)]
    files = []
    for path in (str(Path(path).absolute()) for path in paths_of(entry)):
        if not os.path.isdir(path):
            files.append(EventFile(path, tree))
            continue
        advice = " A folder is read as Parquet. Name other files, as in 'folder/*.root'."
        with _naming(f"{path!r}, which is a folder", advice):
            files += [EventFile(part, None, partition) for part, partition in parts_of(path)]
    return files


def paths_of(entry: str) -> list[str]:
    """The file of this very name, or else those that match it as a glob."""
    pattern = os.path.expanduser(entry)
    paths = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
    if not paths:
        raise FileNotFoundError(f"No file matches {entry!r}.")
    return paths


def _urls(entry: str) -> list[str]:
    if "*" not in urlsplit(entry).path:
        return [entry]
    system, pattern = require("fsspec", "remote", "Reading a URL").url_to_fs(entry)
    if not (paths := sorted(system.glob(pattern))):
        raise FileNotFoundError(f"No file matches {entry!r}.")
    return [system.unstrip_protocol(path) for path in paths]


@contextmanager
def _naming(what: str, advice: str = "") -> Iterator[None]:
    """Whatever a library raises over a file's contents becomes one line that names it."""
    try:
        yield
    except ImportError, MemoryError, PermissionError:
        raise
    except Exception as error:  # The libraries share no base class.
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        cause = " ".join(lines[:3]).rstrip(".") or type(error).__name__
        if isinstance(error, FileNotFoundError):  # Of a URL, fsspec keeps the reason apart.
            raise FileNotFoundError(f"Cannot open {what}: {error.__cause__ or cause}") from error
        if isinstance(error, UnicodeDecodeError):
            near = error.object[max(error.start - 20, 0) : error.end + 20]
            cause = f"its text is not UTF-8, near {near!r}. Save it again as UTF-8"
        raise ValueError(f"Cannot read {what}: {cause}.{advice}") from error
