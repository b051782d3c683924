"""ROOT's TTree and RNTuple, through uproot."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastpem.events.columns import Variable, flat_array
from fastpem.events.formats.base import merged_bounds
from fastpem.extras import require

_TABLES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_RECORD = 2  # A structural role in the RNTuple format.
_CLUSTER_ROWS = 2**16


class RootReader:
    def __init__(self, path: Path, tree: str | None) -> None:
        uproot = require("uproot", "root", "Reading a ROOT file")
        self.path = path
        # As a dict's key, a path is never split at a colon.
        self._file = uproot.open({str(path): None}, handler=uproot.MemmapSource, array_cache=None)
        kinds = self._file.classnames(cycle=False)
        trees = [name for name, kind in kinds.items() if kind in _TABLES]
        if tree not in trees and (tree is not None or len(trees) != 1):
            self.close()
            asked = "" if tree is None else f", and not {tree!r}"
            raise ValueError(
                f"it holds the trees {trees}{asked}. Choose with `tree=`, or as 'file.root:tree'"
            )
        table = self._file[tree or trees[0]]
        # Never hand uproot a name: it would evaluate `a-b`, or match it as a pattern.
        if hasattr(table, "branches"):
            leaves = [branch for branch in table.itervalues() if not branch.branches]
            self._columns = {branch.name: branch for branch in leaves}
            self.names: Sequence[Variable] = [branch.name for branch in leaves]
            self.bounds: Sequence[int] = merged_bounds(
                [*range(0, table.num_entries, _CLUSTER_ROWS), table.num_entries]
            )
        else:
            self._columns = dict(_leaves(table, ""))
            self.names = list(self._columns)
            starts = [cluster.num_first_entry for cluster in table.cluster_summaries]
            self.bounds = merged_bounds([*starts, table.num_entries])

    def read(self, names: Sequence[Variable], piece: int) -> Iterator[np.ndarray]:
        rows = {"entry_start": self.bounds[piece], "entry_stop": self.bounds[piece + 1]}
        return (flat_array(self._columns[name].array(**rows)) for name in names)

    def close(self) -> None:
        self._file.close()


def _leaves(record: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """An RNTuple's columns. uproot's own walk takes seconds for the thousand of a NanoAOD."""
    for field in record.fields:
        if field.record.struct_role == _RECORD:
            yield from _leaves(field, f"{prefix}{field.name}.")
        elif not field.name.startswith("_collection"):  # Its members appear under other names.
            yield prefix + field.name, field
