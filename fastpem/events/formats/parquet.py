"""Parquet, through PyArrow."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fastpem.events.columns import Variable
from fastpem.events.formats.base import merged_bounds
from fastpem.extras import require


class ParquetReader:
    def __init__(self, path: Path) -> None:
        self._parquet = require("pyarrow.parquet", "parquet", "Reading a Parquet file")
        self.path = path
        with self._parquet.ParquetFile(path) as file:
            self._metadata, schema = file.metadata, file.schema_arrow
        self.names: Sequence[Variable] = [n for n in schema.names if not n.startswith("__index_")]
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self._starts = np.cumsum([0, *(group.num_rows for group in groups)])
        self.bounds: Sequence[int] = merged_bounds(self._starts.tolist())

    def read(self, names: Sequence[Variable], piece: int) -> list[np.ndarray]:
        groups = range(*np.searchsorted(self._starts, self.bounds[piece : piece + 2]))
        options = {"metadata": self._metadata, "memory_map": True, "pre_buffer": False}
        with self._parquet.ParquetFile(self.path, **options) as file:
            table = file.read_row_groups(groups, list(names), use_threads=False)
        return [table.column(name).to_numpy() for name in names]

    def close(self) -> None:
        pass
