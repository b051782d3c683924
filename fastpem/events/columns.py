"""Single columns: what they hold, and their checked numbers."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from fastpem.arrays import Floats
from fastpem.kernels.layout import Events
from fastpem.kernels.magnitudes import largest_squares

type Variable = str | int  # A column's name, or its position in a bare array.

LARGEST_VALUE = 1e60  # Squared distances must not overflow.
LARGEST_EXACT = 2**53  # Beyond it, float64 changes whole numbers.

JAGGED = "is jagged, and not one number per event"
TEXT = "holds text or the like, and not one number per event"

_REMEDIES = {
    JAGGED: "Reduce it to one first, such as its leading value or its sum",
    TEXT: "Convert it",
}
_NOT_FLAT = np.empty((0, 0))
_ONE_COLUMN = Events.plain(np.empty((0, 1)))
_MOST_LISTED = 30
_COPIED_ROWS = 16_384  # Rows that stay in the cache while their columns are interleaved.


def flat_array(column: Any) -> np.ndarray:
    """Any library's column in NumPy. A jagged one comes out with more than one dimension."""
    library = type(column).__module__.partition(".")[0]
    if library == "awkward":  # Only its own method keeps a mask.
        return column.to_numpy() if column.ndim == 1 and not column.fields else _NOT_FLAT
    if library == "pyarrow" and hasattr(column, "null_count"):
        return _from_arrow(column)
    if library == "pandas" and hasattr(column, "array"):
        if hasattr(column.dtype, "pyarrow_dtype"):
            return _from_arrow(column.array.__arrow_array__())
        values = np.asarray(column)
        return np.where(column.isna(), None, values) if values.dtype == object else values  # type: ignore[call-overload]
    if library == "polars" and str(getattr(column, "dtype", "")).endswith("Int128"):
        column = column.cast(float)  # NumPy has no such type.
    try:
        return np.atleast_1d(np.asanyarray(column))
    except ValueError:  # Rows of different lengths.
        return _NOT_FLAT


def _from_arrow(column: Any) -> np.ndarray:
    """Encodings are undone first: `to_numpy` gives a dictionary's nulls one of its values."""
    arrow, kind = import_module("pyarrow"), column.type
    if isinstance(column, arrow.Array):
        column = arrow.chunked_array([column])
    if arrow.types.is_dictionary(kind):
        # PyArrow cannot take from the string views of Polars.
        plain = arrow.large_string() if kind.value_type == "string_view" else kind.value_type
        chunks = [chunk.dictionary.cast(plain).take(chunk.indices) for chunk in column.chunks]
        return _from_arrow(arrow.chunked_array(chunks, plain))
    if arrow.types.is_run_end_encoded(kind):
        return _from_arrow(import_module("pyarrow.compute").run_end_decode(column))
    if isinstance(kind, arrow.BaseExtensionType):
        if kind.extension_name == "pandas.period":  # Dates, though stored as numbers.
            return np.full(len(column), "", object)
        chunks = [chunk.storage for chunk in column.chunks]
        return _from_arrow(arrow.chunked_array(chunks, kind.storage_type))
    if column.null_count and kind in (arrow.int64(), arrow.uint64()):  # NaN would cost digits.
        return np.ma.masked_array(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    return column.to_numpy()


def flaw_of(column: np.ndarray) -> str | None:
    """Why a column is not one number per event, if it is not."""
    if column.dtype != object:
        return JAGGED if column.ndim != 1 else None if column.dtype.kind in "biuf" else TEXT
    first = next((value for value in column.flat if value is not None), 0)
    if isinstance(first, list | tuple | dict | np.ndarray) or column.ndim != 1:
        return JAGGED
    return TEXT if isinstance(first, str | bytes) or not hasattr(first, "__float__") else None


def require_numeric(column: np.ndarray, name: Variable, role: str) -> None:
    if flaw := flaw_of(column):
        raise ValueError(f"Column {name!r} of {role} {flaw}. {_REMEDIES[flaw]}, or leave it out.")


def require_name(name: Variable, names: tuple[Variable, ...], role: str) -> None:
    if names.count(name) > 1:
        raise ValueError(f"Several columns of {role} are named {name!r}. Rename them.")
    if name not in names:
        raise ValueError(f"There is no column {name!r} in {role}. {_choices(name, names)}")


def _choices(name: Variable, names: tuple[Variable, ...]) -> str:
    if len(names) <= _MOST_LISTED:
        return f"Its columns are {list(names)}."
    from difflib import get_close_matches

    nearest = get_close_matches(str(name), list(map(str, names)), n=5, cutoff=0)
    return f"Of its {len(names):,} columns, the nearest are {nearest}."


def as_numbers(column: np.ndarray, what: str, first_row: int = 0) -> Floats:
    """A column as float64, or an error that names its first bad row."""
    try:
        values = np.asarray(np.ma.getdata(column), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} holds something other than numbers ({error}).") from None
    if np.ma.is_masked(column):
        row, fault = np.argmax(np.ma.getmaskarray(column)), "a missing or masked value"
    elif is_in_range(values):
        return values
    else:
        row = np.argmin(np.abs(values) <= LARGEST_VALUE)
        fault = "a missing value (NaN)" if np.isnan(values[row]) else f"the value {values[row]}"
    raise ValueError(
        f"{what} has {fault} in row {first_row + row}, counting from 0. Values must be finite and "
        f"within ±{LARGEST_VALUE:g}: drop such events, or fill in a number."
    )


def is_in_range(values: Floats) -> bool:
    """A NaN is not."""
    (square,) = largest_squares(_ONE_COLUMN._replace(values=values.reshape(-1, 1)))
    return bool(square <= LARGEST_VALUE**2)


def interleave(columns: Sequence[np.ndarray], targets: Sequence[np.ndarray]) -> None:
    """Copy columns into `targets` that share their rows' memory."""
    for start in range(0, len(columns[0]), _COPIED_ROWS):
        rows = slice(start, start + _COPIED_ROWS)
        for target, column in zip(targets, columns, strict=True):
            target[rows] = column[rows]


def listed(variables: Any, option: str) -> tuple[Variable, ...]:
    names = [variables] if isinstance(variables, str | int | np.integer) else variables
    chosen = tuple(name.item() if isinstance(name, np.generic) else name for name in names)
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"`{option}` must name one column or more, each once: got {chosen}.")
    return chosen
