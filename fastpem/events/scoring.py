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


def for_each_event(
    function: Callable[[Floats], np.ndarray],
    events: EventsLike,
    names: Sequence[Variable] | None,
    n_variables: int,
) -> np.ndarray:
    """A function's rows for all events, with only a few chunks of them converted at once."""
    table = open_table(events, "the events")
    variables = table.matching(names, n_variables)
    chunks = Chunks(table, variables)
    if not chunks.n_events:
        return function(np.empty((0, len(variables))))
    pieces = chunks.map(_of_values, function)
    first = next(pieces)
    if len(first) == chunks.n_events:
        return first
    shape, end = (chunks.n_events, *first.shape[1:]), 0
    if table.is_lazy and math.prod(shape) > _RESULTS_IN_MEMORY:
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
