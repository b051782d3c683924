"""NumPy's .npy and .npz. Neither is ever unpickled."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from fastpem.events.columns import Variable
from fastpem.events.formats.base import PIECE_ROWS, Source


class NumpyReader:
    def __init__(self, source: Source, stack: ExitStack) -> None:
        loaded: Any = np.load(source, mmap_mode="r" if isinstance(source, Path) else None)
        self._columns: Any = loaded
        if isinstance(loaded, np.ndarray):
            self._columns = _columns_of(loaded)
        elif len(stack.enter_context(loaded)) == 1:
            ((name, array),) = loaded.items()
            is_named = array.ndim == 1 and not array.dtype.names and name != "arr_0"
            self._columns = {name: array} if is_named else _columns_of(array)
        self.names: Sequence[Variable] = list(self._columns)
        n_rows = len(np.atleast_1d(self._columns[self.names[0]])) if self.names else 0
        step = PIECE_ROWS if self._columns is not loaded else max(n_rows, 1)
        self.bounds: Sequence[int] = [*range(0, max(n_rows, 1), step), n_rows]

    def read(self, names: Sequence[Variable], piece: int) -> list[np.ndarray]:
        # An archive's arrays may differ in length, which a slice would hide.
        end = self.bounds[piece + 1] if piece + 2 < len(self.bounds) else None
        return [np.atleast_1d(self._columns[name])[self.bounds[piece] : end] for name in names]


def _columns_of(array: np.ndarray) -> dict[Variable, np.ndarray]:
    if array.dtype.names:
        return {name: array[name] for name in array.dtype.names}
    if array.ndim not in (1, 2):
        raise ValueError(f"it holds an array of shape {array.shape}, and not (events, variables)")
    return dict(enumerate(np.atleast_2d(array.T)))
