"""One adapter from users' arrays and tables to a checked float64 matrix."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import narwhals
import numpy as np

from fastpem.arrays import Floats

Variable: TypeAlias = str | int  # A column's name, or its position in a bare array.
EventsLike: TypeAlias = Any  # An array, a structured array, a dict of columns or a data frame.

LARGEST_VALUE = 1e60  # Squared distances must not overflow.


class Table:
    """A user's events, by column. `role` is what error messages call them."""

    def __init__(self, events: EventsLike, role: str) -> None:
        self.role = role
        self.is_flat = False  # A bare array of one dimension.
        self._source, self._array = events, None
        self._columns = narwhals.from_native(events, eager_only=True, pass_through=True)
        self.names: tuple[Variable, ...]
        if isinstance(self._columns, narwhals.DataFrame):
            self.names = tuple(self._columns.columns)
        elif isinstance(events, Mapping):
            self.names = tuple(events)
        elif isinstance(events, np.ndarray) and events.dtype.names:
            self.names = events.dtype.names
        else:
            self._array = _as_rows(events, role)
            self.names = tuple(range(self._array.shape[1]))
            self.is_flat = np.ndim(events) == 1

    @property
    def is_bare(self) -> bool:
        """Whether the columns have positions only."""
        return self._array is not None

    def lends(self, values: Floats) -> bool:
        """Whether some values are the user's own memory, which the user may change."""
        return isinstance(self._source, np.ndarray) and np.may_share_memory(values, self._source)

    def is_numeric(self, name: Variable) -> bool:
        if isinstance(self._columns, narwhals.DataFrame):
            kind = self._columns.get_column(name).dtype  # type: ignore[arg-type]
            return kind.is_numeric() or kind == narwhals.Boolean
        column = self._raw_column(name)
        if column.dtype == object and len(column):  # Such as a list of numbers with a None.
            return isinstance(column.flat[0], int | float | np.number | None)
        return column.ndim == 1 and column.dtype.kind in "biuf"

    def holds(self, name: Variable, values: object) -> bool:
        """Whether a column is these very values."""
        column, other = self._raw_column(name), np.atleast_1d(np.asarray(values))
        return np.array_equal(column[:8], other[:8]) and np.array_equal(column, other)

    def column(self, name: Variable) -> Floats:
        """One column, checked."""
        if name not in self.names:
            raise ValueError(
                f"There is no column {name!r} in {self.role}. Its columns are {list(self.names)}."
            )
        if not self.is_numeric(name):
            raise ValueError(
                f"Column {name!r} of {self.role} does not hold one number per event. "
                "Convert it, or leave it out with `variables=`."
            )
        return as_numbers(self._raw_column(name), f"Column {name!r} of {self.role}")

    def matrix(self, variables: Sequence[Variable] | None, n_variables: int) -> Floats:
        """The events as (n, p); None takes all columns. A clean array is not copied."""
        named_in_bare = self.is_bare and any(isinstance(name, str) for name in variables or ())
        if variables is None or named_in_bare:
            if len(self.names) != n_variables:
                raise ValueError(
                    f"Expected {n_variables} columns in {self.role}, one for each variable"
                    f"{f' of {list(variables)}' if variables else ''}, but found "
                    f"{len(self.names)}. Events go in rows and variables in columns."
                )
            variables = self.names
        if self._array is not None and tuple(variables) == self.names and _is_plain(self._array):
            values = np.require(self._array, np.float64, ["C", "A", "E"])
            if _is_in_range(values):
                return values
        values = np.empty((len(self.column(variables[0])), len(variables)))
        for index, name in enumerate(variables):
            column = self.column(name)
            if len(column) != len(values):
                raise ValueError(
                    f"Column {name!r} of {self.role} has {len(column):,} rows, but column "
                    f"{variables[0]!r} has {len(values):,}. Each needs one row per event."
                )
            values[:, index] = column
        return values

    def _raw_column(self, name: Any) -> np.ndarray:
        if self._array is not None:
            return self._array[:, name]
        if isinstance(self._columns, narwhals.DataFrame):
            return self._columns.get_column(name).to_numpy()
        try:
            return np.atleast_1d(np.asanyarray(self._columns[name]))
        except ValueError:  # Rows of different lengths.
            return np.empty((0, 0))


def choose_variables(
    tables: Sequence[Table], variables: Sequence[Variable] | None, *weights: object
) -> tuple[Variable, ...]:
    """The variables asked for, or else the numeric columns that the tables share."""
    weight_columns = [given for given in weights if isinstance(given, str)]
    weight_arrays = [w for w in weights if w is not None and not isinstance(w, str)]
    if variables is not None:
        chosen = _listed(variables)
        for table in tables[:1]:
            if table.is_bare and not set(chosen) <= set(table.names):
                raise ValueError(
                    f"`variables` is {list(chosen)}, but {table.role} is a bare array with the "
                    f"columns 0 to {len(table.names) - 1}. Give positions, or pass a table."
                )
        for name in weight_columns:
            if name in chosen:
                raise ValueError(f"{name!r} holds the weights. Take it out of `variables`.")
        return chosen
    first, *others = tables
    for other in others:
        if first.is_bare != other.is_bare or (first.is_bare and first.names != other.names):
            raise ValueError(
                f"The columns of {first.role}, {list(first.names)}, cannot be matched to those of "
                f"{other.role}, {list(other.names)}. Pass two tables with named columns, or two "
                "arrays with the same columns."
            )
    # A column that is text in one table only is kept, so that reading it names the fault.
    chosen = tuple(
        name
        for name in first.names
        if name not in weight_columns
        and all(name in other.names for other in others)
        and (first.is_bare or any(table.is_numeric(name) for table in tables))
    )
    if len(chosen) > 1:
        chosen = tuple(n for n in chosen if not any(first.holds(n, w) for w in weight_arrays))
    if not chosen:
        found = "; ".join(f"{table.role} has {list(table.names)}" for table in tables)
        raise ValueError(f"Found no numeric column to use as a variable: {found}.")
    return chosen


def as_numbers(column: np.ndarray, what: str) -> Floats:
    """A column as float64, or an error that names its first bad row."""
    try:
        values = np.asarray(np.ma.getdata(column), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} holds something other than numbers ({error}).") from None
    if np.ma.is_masked(column):
        row, fault = np.argmax(np.ma.getmaskarray(column)), "a masked value"
    elif _is_in_range(values):
        return values
    else:
        row = np.argmin(np.abs(values) <= LARGEST_VALUE)
        fault = "a missing value (NaN)" if np.isnan(values[row]) else f"the value {values[row]}"
    raise ValueError(
        f"{what} has {fault} in row {row}, counting from 0. Values must be finite and within "
        f"±{LARGEST_VALUE:g}: drop such events, or fill in a number."
    )


def _listed(variables: Any) -> tuple[Variable, ...]:
    names = [variables] if isinstance(variables, str | int | np.integer) else variables
    chosen = tuple(name.item() if isinstance(name, np.generic) else name for name in names)
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"`variables` must name one column or more, each once: got {chosen}.")
    return chosen


def _as_rows(events: EventsLike, role: str) -> np.ndarray:
    array = events if np.ma.isMaskedArray(events) else np.asarray(events)
    if array.ndim not in (1, 2) or array.shape[1:] == (0,):
        found = f"an array of shape {array.shape}" if array.ndim else type(events).__name__
        raise ValueError(
            f"Expected {role} as an array of shape (events, variables), a structured array, "
            f"a dict of columns or a data frame, but got {found}."
        )
    return array[:, None] if array.ndim == 1 else array


def _is_plain(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and not np.ma.is_masked(array)


def _is_in_range(values: Floats) -> bool:
    # A NaN fails both comparisons, and neither needs a temporary array.
    return not values.size or bool(values.max() <= LARGEST_VALUE and values.min() >= -LARGEST_VALUE)
