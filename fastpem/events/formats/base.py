"""What all readers offer."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np

from fastpem.events.columns import Variable

type Source = Path | BinaryIO  # A remote file comes opened.

PIECE_ROWS = 2**20  # Files are read in pieces of about this many rows, where the format allows.


class Reader(Protocol):
    """A file, open until its `ExitStack` ends. Columns without names go by their positions."""

    names: Sequence[Variable]

    @property
    def bounds(self) -> Sequence[int]:
        """The first row of each piece, and then the number of rows."""

    def read(self, names: Sequence[Variable], piece: int) -> Iterable[np.ndarray]:
        """Columns as the file holds them: a jagged one is an array of arrays, or not flat."""


def chosen_tree(trees: list[str], tree: str | None) -> str:
    """The table that was asked for, or else the only one in the file."""
    if tree in trees or (tree is None and len(trees) == 1):
        return tree or trees[0]
    asked = "" if tree is None else f", and not {tree!r}"
    raise ValueError(
        f"it holds the trees {trees}{asked}. Choose with `tree=`, or after a colon, as in "
        "'file.root:tree'"
    )


def merged_bounds(bounds: Sequence[int]) -> list[int]:
    """Join a format's own small pieces."""
    kept = [0]
    for bound in bounds[:-1]:
        if bound - kept[-1] >= PIECE_ROWS // 2:
            kept.append(int(bound))
    return [*kept, int(bounds[-1])]
