"""Checked events in chunks, here or on a Dask cluster, and functions mapped over them."""

import mmap
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.events.columns import Variable, as_numbers, flat_array
from fastpem.events.files import read_ahead
from fastpem.events.tables import DaskTable, FileTable, Part, Table, is_dask
from fastpem.extras import require
from fastpem.kernels.compiler.threads import one_thread

_GATHERED_AT_ONCE = 64


class Weighting(NamedTuple):
    """Weights as a column's name or an array, and what messages call them."""

    given: Any
    what: str = "`weights`"


class Chunk(NamedTuple):
    values: Floats  # (n, p)
    weights: Floats  # (weightings, n), as the user gave them
    first_row: int


class _Recipe(NamedTuple):
    """For one chunk. Arrays among the weightings are cut to its rows."""

    part: Part
    variables: Sequence[Variable]
    weightings: list[Weighting]
    first_row: int
    checked: bool


class Chunks:
    """Some columns of a table. If `executor` is a Dask client, its workers read files."""

    def __init__(
        self,
        table: Table,
        variables: Sequence[Variable],
        weightings: Sequence[Weighting] = (),
        executor: Any = None,
        checked: bool = True,
    ) -> None:
        parts = table.parts([*variables, *_columns(weightings)])
        starts = np.cumsum([0, *(part.n_rows for part in parts)]).tolist()
        self.n_events: int = starts[-1]
        cuts = [_cut(weighting, starts, table.role) for weighting in weightings]
        self._recipes = [
            _Recipe(part, variables, [cut[index] for cut in cuts], starts[index], checked)
            for index, part in enumerate(parts)
            if part.n_rows
        ]
        self._client = _client_for(table, executor)
        self.is_remote, self._is_lazy = self._client is not None, table.is_lazy
        self._kept: list[Any] | None = None

    def map[Result](
        self, function: Callable[..., Result], *arguments: Any, weights_only: bool = False
    ) -> Iterator[Result]:
        """`function(chunk, *arguments)` for each chunk, in order. A cluster returns just that."""
        recipes = [r._replace(variables=()) if weights_only else r for r in self._recipes]
        if self._client is not None:
            chunks = self._kept or self._on_cluster(recipes)
            # The partial hides the arguments from Dask, which would search them for tasks.
            futures = self._client.map(partial(_serially, function, arguments), chunks, pure=False)
            for start in range(0, len(futures), _GATHERED_AT_ONCE):
                yield from self._client.gather(futures[start : start + _GATHERED_AT_ONCE])
        else:
            for chunk in self._kept or self._loaded(recipes):
                yield function(chunk, *arguments)

    def whole(self) -> Chunk:
        """A copy of all chunks as one, with only a few of them held beside it."""
        values = np.empty((self.n_events, len(self._recipes[0].variables)))
        weights = np.empty((len(self._recipes[0].weightings), self.n_events))
        for chunk in self.map(unchanged):
            rows = slice(chunk.first_row, chunk.first_row + len(chunk.values))
            values[rows], weights[:, rows] = chunk.values, chunk.weights
        return Chunk(values, weights, 0)

    def keep(self) -> None:
        """Prepare the chunks once, for many passes: on the workers, or in a temporary file."""
        if self._client is not None:
            self._kept = self._on_cluster(self._recipes)
            return
        with tempfile.TemporaryFile() as file:  # Its map outlives it, and has no name to leak.
            stored = [
                [_stored(array, file) for array in chunk[:2]]
                for chunk in self._loaded(self._recipes)
            ]
            file.flush()
            numbers = np.memmap(file, float, "r") if file.tell() else np.empty(0)
        self._kept = [
            Chunk(values(numbers), weights(numbers), recipe.first_row)
            for (values, weights), recipe in zip(stored, self._recipes, strict=True)
        ]

    def _loaded(self, recipes: list[_Recipe]) -> Iterator[Chunk]:
        return read_ahead(_load, recipes) if self._is_lazy else map(_load, recipes)

    def _on_cluster(self, recipes: list[_Recipe]) -> list[Any]:
        """Futures that keep their recipes, so that a lost chunk is read again."""
        load = require("dask", "dask", "Work on a cluster").delayed(_load, pure=False)
        with sending_events():
            return list(self._client.compute([load(recipe) for recipe in recipes]))


def unchanged[Result](thing: Result) -> Result:
    return thing


def is_client(executor: Any) -> bool:
    return hasattr(executor, "scheduler_info")


def require_reader(executor: Any, table: Table) -> None:
    """For calls in which an executor can do nothing but read events."""
    if executor is not None and not is_client(executor):
        raise ValueError(
            f"`executor` must be a Dask client here, but is a {type(executor).__name__}. Leave it "
            "out: a fit uses all cores by itself, or as many as NUMBA_NUM_THREADS says."
        )
    if executor is not None and _client_for(table, executor) is None:
        raise ValueError(
            f"A Dask client as `executor` reads files or a Dask array, but this process holds "
            f"{table.role}. Pass one of those, or leave `executor` out."
        )


def _client_for(table: Table, executor: Any) -> Any:
    """The Dask client that should read a table, if any. A Dask array goes to the one in use."""
    if is_client(executor) and isinstance(table, FileTable | DaskTable):
        return executor
    if isinstance(table, DaskTable) and (distributed := sys.modules.get("distributed")):
        with suppress(ValueError):
            return distributed.default_client()
    return None


@contextmanager
def sending_events() -> Iterator[None]:
    """Dask advises scattering large inputs, but cannot recover them then."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def _serially[Result](
    function: Callable[..., Result], arguments: tuple[Any, ...], chunk: Chunk
) -> Result:
    with one_thread():
        return function(chunk, *arguments)


def _columns(weightings: Sequence[Weighting]) -> list[str]:
    return [weighting.given for weighting in weightings if isinstance(weighting.given, str)]


def _cut(weighting: Weighting, starts: list[int], role: str) -> list[Weighting]:
    """The weighting of each chunk."""
    given, what = weighting
    if isinstance(given, str):
        return [weighting] * (len(starts) - 1)
    if not is_dask(given):
        given = flat_array(given)
    elif np.isnan(given.shape).any():
        given = given.copy().compute_chunk_sizes()
    if given.shape != (starts[-1],):
        raise ValueError(
            f"{what} has shape {given.shape}, but there are {starts[-1]:,} events in "
            f"{role}. Give one weight per event, or the name of a column."
        )
    return [Weighting(given[start:end], what) for start, end in pairwise(starts)]


def _load(recipe: _Recipe) -> Chunk:
    part, variables, weightings, first_row, checked = recipe
    if names := list(dict.fromkeys([*variables, *_columns(weightings)])):
        table = part.opened(names)
    weights = np.empty((len(weightings), part.n_rows))
    for row, (given, what) in zip(weights, weightings, strict=True):
        is_column = isinstance(given, str)
        row[:] = (
            table.column(given) if is_column else as_numbers(np.asanyarray(given), what, first_row)
        )
    values = table.matrix(variables, checked) if variables else np.empty((part.n_rows, 0))
    return Chunk(values, weights, first_row)


def _stored(array: Floats, file: Any) -> Callable[[Floats], Floats]:
    """Write an array to a file, unless it lies in one. Returns how to find it in the map."""
    if _is_mapped(array) or not array.size:
        return lambda numbers: array
    start, size, shape = file.tell() // array.itemsize, array.size, array.shape
    file.write(array.data)
    return lambda numbers: np.asarray(numbers[start : start + size]).reshape(shape)


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)
