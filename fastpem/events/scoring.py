"""A number, or a row of them, for each of any number of events."""

import math
import tempfile
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from fastpem.arrays import Floats
from fastpem.events.chunks import Chunk, Chunks
from fastpem.events.columns import Variable
from fastpem.events.tables import EventsLike, open_table

_RESULTS_IN_MEMORY = 2**25  # More numbers than this, of events on disk, go to disk too.
_SUSPECT = -1e9


def for_each_event(
    function: Callable[[Floats], np.ndarray],
    events: EventsLike,
    names: Sequence[Variable] | None,
    n_variables: int,
    is_log_density: bool = False,
) -> np.ndarray:
    """A function's rows for all events, with only a few chunks of them converted at once.

    A Gaussian's log-density shows a value that is out of range, which spares a reading of them all.
    """
    table = open_table(events, "the events")
    variables = table.matching(names, n_variables)
    chunks = Chunks(table, variables, checked=not is_log_density)
    if not chunks.n_events:
        return function(np.empty((0, len(variables))))
    rows = _joined(chunks, function, table.is_lazy)
    if is_log_density and not rows.min() > _SUSPECT:
        return _joined(Chunks(table, variables), function, table.is_lazy)
    return rows


def _joined(chunks: Chunks, function: Callable[[Floats], np.ndarray], is_lazy: bool) -> np.ndarray:
    pieces = chunks.map(_of_values, function)
    first = next(pieces)
    if len(first) == chunks.n_events:
        return first
    shape, end = (chunks.n_events, *first.shape[1:]), 0
    if is_lazy and math.prod(shape) > _RESULTS_IN_MEMORY:
        with tempfile.TemporaryFile() as file:
            file.writelines(rows.data for rows in chain([first], pieces))
            file.flush()
            return np.memmap(file, first.dtype, "r+", shape=shape)
    result = np.empty(shape, first.dtype)
    for rows in chain([first], pieces):
        result[end : end + len(rows)] = rows
        end += len(rows)
    return result


def _of_values(chunk: Chunk, function: Callable[[Floats], np.ndarray]) -> np.ndarray:
    return function(chunk.values)
