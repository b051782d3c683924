"""ROOT's TTree and RNTuple, through uproot."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from fastpem.events.columns import Variable, flat_array
from fastpem.events.formats.base import chosen_tree, merged_bounds
from fastpem.extras import require

_TABLES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_RECORD = 2  # A structural role in the RNTuple format.
_CLUSTER_ROWS = 2**16


class RootReader:
    def __init__(self, source: Path | str, tree: str | None, stack: ExitStack) -> None:
        """A string is a URL."""
        uproot = require("uproot", "root", "Reading a ROOT file")
        handler = uproot.MemmapSource if isinstance(source, Path) else None
        # As a dict's key, a path is never split at a colon.
        file = uproot.open({str(source): None}, handler=handler, array_cache=None)
        stack.callback(file.close)
        cycles = [name for name, kind in file.classnames().items() if kind in _TABLES]
        trees = list(dict.fromkeys(name.rpartition(";")[0] for name in cycles))
        tree = tree and tree.strip("/")
        table = file[chosen_tree(cycles if ";" in (tree or "") else trees, tree)]
        # Never hand uproot a name: it would evaluate `a-b`, or match it as a pattern.
        if hasattr(table, "branches"):
            columns = list(_branches(table))
            n_rows = int(table.num_entries)  # Geant4 writes it as a float.
            starts = list(range(0, n_rows, _CLUSTER_ROWS))
        else:
            columns = [(name, field, None) for name, field in _leaves(table, "")]
            n_rows = table.num_entries
            starts = [cluster.num_first_entry for cluster in table.cluster_summaries]
        self.names: Sequence[Variable] = [name for name, *_ in columns]
        self._columns: dict[Variable, Any] = {name: place for name, *place in columns}
        self.bounds: Sequence[int] = merged_bounds([*starts, n_rows])

    def read(self, names: Sequence[Variable], piece: int) -> Iterator[np.ndarray]:
        rows = {"entry_start": self.bounds[piece], "entry_stop": self.bounds[piece + 1]}
        for branch, leaf in map(self._columns.__getitem__, names):
            array = branch.array(**rows)
            yield flat_array(array if leaf is None else array[leaf])


def _branches(tree: Any) -> Iterator[tuple[str, Any, str | None]]:
    """A TTree's columns: a name, a branch, and the leaf if the branch is a list of them."""
    ends = [(path, branch) for path, branch in tree.iteritems() if not branch.branches]
    counts = Counter(branch.name for _, branch in ends)
    for path, branch in ends:
        name = branch.name if counts[branch.name] == 1 else path
        if len(leaves := branch.member("fLeaves")) > 1:
            for leaf in leaves:
                yield f"{name}.{leaf.member('fName')}", branch, leaf.member("fName")
        else:
            yield name, branch, None


def _leaves(record: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """An RNTuple's columns. uproot's own walk takes seconds for the thousand of a NanoAOD."""
    for field in record.fields:
        if field.record.struct_role == _RECORD:
            yield from _leaves(field, f"{prefix}{field.name}.")
        elif not field.name.startswith("_collection"):  # Its members appear under other names.
            yield prefix + field.name, field
