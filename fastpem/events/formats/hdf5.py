"""HDF5, through h5py. What pandas has pickled in a file is left alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from fastpem.events.columns import Variable
from fastpem.events.formats.base import PIECE_ROWS, Source, chosen_tree
from fastpem.extras import require

_Column = tuple[Any, Any]  # A dataset, and the index that takes the column from its rows.


class Hdf5Reader:
    def __init__(self, source: Source, tree: str | None, stack: ExitStack) -> None:
        h5py = require("h5py", "hdf5", "Reading an HDF5 file")
        require("hdf5plugin", "hdf5", "Reading an HDF5 file")  # It gives h5py Blosc and Zstandard.
        file = stack.enter_context(h5py.File(source, "r"))
        if tree is None or tree not in file:
            tree = chosen_tree(list(dict.fromkeys(_tables(file))), tree)
        self._columns = _columns(file[tree])
        self.names: Sequence[Variable] = list(self._columns)
        lengths = Counter(len(dataset) for dataset, _ in self._columns.values())
        n_rows = max(lengths, key=lambda n: (lengths[n], n), default=0)
        self.bounds: Sequence[int] = [*range(0, max(n_rows, 1), PIECE_ROWS), n_rows]

    def read(self, names: Sequence[Variable], piece: int) -> Iterator[np.ndarray]:
        # Datasets may differ in length, which a slice would hide.
        end = self.bounds[piece + 1] if piece + 2 < len(self.bounds) else None
        rows = {}  # Columns that share a dataset are unpacked together.
        for dataset, index in map(self._columns.__getitem__, names):
            if dataset.name not in rows:
                rows[dataset.name] = dataset[self.bounds[piece] : end]
            column = rows[dataset.name][index]
            is_text = column.dtype.kind in "SO" and all(isinstance(x, bytes) for x in column[:1])
            yield np.char.decode(column.astype(bytes), "utf-8") if is_text else column


def _tables(file: Any) -> Iterator[str]:
    """Each matrix, compound dataset, frame of pandas, and group with flat datasets of numbers."""
    nodes: list[Any] = []
    file.visititems(lambda name, node: nodes.append(node))
    frames = [node.name for node in nodes if "pandas_type" in node.attrs]
    yield from (name[1:] for name in frames)
    for node in nodes:
        if getattr(node, "ndim", 0) and not node.name.startswith(tuple(f + "/" for f in frames)):
            if node.ndim == 2 or node.dtype.names:
                yield node.name[1:]
            elif node.ndim == 1 and node.dtype.kind in "biuf":
                yield node.parent.name[1:] or "/"


def _columns(node: Any) -> dict[Variable, _Column]:
    if "pandas_type" in node.attrs:
        return _frame_columns(node)
    if not hasattr(node, "dtype"):
        return {name: (child, ...) for name, child in node.items() if getattr(child, "ndim", 0)}
    if node.dtype.names:
        return {name: (node, name) for name in node.dtype.names}
    if node.ndim not in (1, 2):
        raise ValueError(f"{node.name!r} has the shape {node.shape}, and not (events, variables)")
    return dict(enumerate([(node, ...)] if node.ndim == 1 else _matrix_columns(node)))


def _matrix_columns(dataset: Any) -> list[_Column]:
    return [(dataset, np.s_[:, place]) for place in range(dataset.shape[1])]


def _frame_columns(group: Any) -> dict[Variable, _Column]:
    """The numeric columns of `DataFrame.to_hdf`, which stores a matrix for each type."""
    if "axis0" not in group:
        raise ValueError(
            f"pandas wrote {group.name!r} in a form that only it reads. Pass the result of "
            "pandas.read_hdf, if you trust the file"
        )
    columns: dict[Variable, _Column] = {}
    for block in range(group.attrs["nblocks"]):
        values = group[f"block{block}_values"]
        if values.ndim == 2 and "value_type" not in values.attrs:  # Else text, dates, or no rows.
            columns |= zip(
                _labels(group[f"block{block}_items"]), _matrix_columns(values), strict=True
            )
    return {name: columns[name] for name in _labels(group["axis0"]) if name in columns}


def _labels(dataset: Any) -> list[Variable]:
    if dataset.dtype.kind not in "Siu":
        raise ValueError("the names of its columns are pickled. Make them all text, and save again")
    return [name.decode() if isinstance(name, bytes) else name for name in dataset[:].tolist()]
