"""Parquet, folders of its parts, and Feather, through PyArrow."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from fastpem.events.columns import Variable, flat_array
from fastpem.events.formats.base import Source, merged_bounds
from fastpem.events.formats.cells import parsed
from fastpem.extras import require

Partition = tuple[tuple[str, Any], ...]  # The columns that folders named `key=value` stand for.


class ParquetReader:
    def __init__(self, source: Source, partition: Partition, stack: ExitStack) -> None:
        parquet = require("pyarrow.parquet", "parquet", "Reading a Parquet file")
        self._file = parquet.ParquetFile(
            source, memory_map=True, pre_buffer=False, page_checksum_verification=True
        )
        stack.callback(self._file.close)
        stored, metadata = _names(self._file.schema_arrow), self._file.metadata
        self._constants: dict[Variable, Any] = {k: v for k, v in partition if k not in stored}
        self.names: Sequence[Variable] = [*stored, *self._constants]
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        self._starts = np.cumsum([0, *(group.num_rows for group in groups)])
        self.bounds: Sequence[int] = merged_bounds(self._starts.tolist())

    def read(self, names: Sequence[Variable], piece: int) -> Iterator[np.ndarray]:
        start, end = self.bounds[piece : piece + 2]
        groups = range(*np.searchsorted(self._starts, [start, end]))
        stored = [name for name in names if name not in self._constants]
        table = _flattened(self._file.read_row_groups(groups, stored, use_threads=False))
        for name in names:
            if name in self._constants:
                yield self._constants[name].repeat(end - start)
            else:
                yield flat_array(table.column(name))


class FeatherReader:
    def __init__(self, source: Source, stack: ExitStack) -> None:
        self._arrow = require("pyarrow", "parquet", "Reading a Feather file")
        self._source = self._arrow.memory_map(str(source)) if isinstance(source, Path) else source
        stack.callback(self._source.close)
        self._schema = self._opened([]).schema
        self.names: Sequence[Variable] = _names(self._schema)
        first = self._opened([0])  # Only a batch that has been unpacked tells its length.
        sizes = (first.get_batch(index).num_rows for index in range(first.num_record_batches))
        self._starts = np.cumsum([0, *sizes])
        self.bounds: Sequence[int] = merged_bounds(self._starts.tolist())

    def read(self, names: Sequence[Variable], piece: int) -> Iterator[np.ndarray]:
        holders = [i for i, field in enumerate(self._schema) if set(_names([field])) & set(names)]
        file = self._opened(holders)
        indices = range(*np.searchsorted(self._starts, self.bounds[piece : piece + 2]))
        table = _flattened(
            self._arrow.Table.from_batches(map(file.get_batch, indices), file.schema)
        )
        return (flat_array(table.column(name)) for name in names)

    def _opened(self, fields: list[int]) -> Any:
        options = self._arrow.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        return self._arrow.ipc.open_file(self._source, options=options)


def parts_of(folder: str) -> list[tuple[str, Partition]]:
    """The files of a Parquet dataset, each with one-row arrays of its partition columns."""
    arrow = require("pyarrow", "parquet", "Reading a folder")
    datasets = require("pyarrow.dataset", "parquet", "Reading a folder")
    dataset = datasets.dataset(folder, format="parquet", partitioning="hive")
    if not (parts := list(dataset.get_fragments())):
        raise ValueError("it is empty")
    found = [datasets.get_partition_keys(part.partition_expression) for part in parts]
    columns, partitioned = {}, set().union(*found)
    for key in (name for name in dataset.schema.names if name in partitioned):
        values = [keys.get(key) for keys in found]
        if any(isinstance(value, str) for value in values):  # PyArrow parses only small integers.
            try:
                columns[key] = parsed(arrow.chunked_array([[v or "" for v in values]]), key)
            except ValueError:  # Labels, some of which are numerals.
                columns[key] = np.array(values, object)
        else:
            columns[key] = flat_array(arrow.array(values))
    return [
        (part.path, tuple((key, column[index : index + 1]) for key, column in columns.items()))
        for index, part in enumerate(parts)
    ]


def _names(fields: Any) -> list[str]:
    """The members of a struct are columns, such as `met.pt`. The index of pandas is none."""
    return [
        name
        for field in fields
        if not field.name.startswith("__index_")
        for name in (_names(field.flatten()) if _is_struct(field.type) else [field.name])
    ]


def _flattened(table: Any) -> Any:
    while any(map(_is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _is_struct(kind: Any) -> bool:
    return type(kind).__name__ == "StructType"
