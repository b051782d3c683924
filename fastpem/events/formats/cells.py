"""A column of text cells as numbers or labels, through PyArrow."""

import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np

from fastpem.events.columns import LARGEST_EXACT, Variable, flat_array
from fastpem.events.formats.layout import GROUPED, MISSING
from fastpem.extras import require

_LIKE_NUMBER = r"^[-+−(]?[\d.,' ]*\d[\d.,]*([eEdD][-+]?\d+)?[-)%]?$"


def parsed(cells: Any, name: Variable, decimal_marks: str = ".") -> np.ndarray:
    """Numbers with a flaw must not pass for labels, so they raise."""
    arrow, compute = _libraries()
    if "." in decimal_marks:
        with suppress(arrow.ArrowInvalid):  # Most columns need no tidying, which takes time.
            return _numbers(cells, name)
    cells = compute.utf8_trim_whitespace(cells)
    tidy = compute.ascii_lower(cells)
    tidy = compute.if_else(compute.is_in(tidy, arrow.array(MISSING)), None, tidy)
    for spelling, plain in (("true", "1"), ("false", "0")):
        tidy = compute.if_else(compute.equal(tidy, spelling), plain, tidy)
    if not compute.all(compute.string_is_ascii(tidy), min_count=0).as_py():
        tidy = compute.replace_substring(tidy, "−", "-")
        tidy = compute.replace_substring_regex(tidy, "[\u00a0\u202f]", "")  # Between thousands.
    for mark in decimal_marks:
        pointed = _pointed(tidy, mark)
        with suppress(arrow.ArrowInvalid):
            return _numbers(pointed, name)
    if compute.mean(compute.match_substring_regex(tidy, _LIKE_NUMBER)).as_py() >= 0.5:
        row = _first_fault(pointed)
        raise ValueError(
            f"column {name!r} has {cells[row].as_py()!r} in row {row}, counting from 0, which is "
            f"not a plain number with a decimal {'point' if mark == '.' else 'comma'}. Remove "
            "titles, units, totals and marks of thousands, or leave the column out"
        )
    encoded = cells.combine_chunks().dictionary_encode()
    # An accent may be a character of its own, which a mask would not match.
    labels = [unicodedata.normalize("NFC", label) for label in encoded.dictionary.to_pylist()]
    return np.array(labels, object)[encoded.indices.to_numpy()]


def _libraries() -> tuple[Any, Any]:
    arrow = require("pyarrow", "csv", "Reading a text file")
    return arrow, require("pyarrow.compute", "csv", "Reading a text file")


def _pointed(cells: Any, mark: str) -> Any:
    """With a decimal point. A lone mark of the other kind is ambiguous, and will not parse."""
    _, compute = _libraries()
    other = "," if mark == "." else "."
    if compute.any(compute.match_substring(cells, other)).as_py():
        is_grouped = compute.match_substring_regex(cells, f"^{GROUPED[mark]}$")
        bare, spoilt = (compute.replace_substring(cells, other, new) for new in ("", "?"))
        cells = compute.if_else(is_grouped, bare, spoilt)
    return cells if mark == "." else compute.replace_substring(cells, ",", ".")


def _numbers(cells: Any, name: Variable) -> np.ndarray:
    """In float64, but for whole numbers that would lose digits there."""
    arrow, compute = _libraries()
    cells.slice(0, 100).cast("float64")  # PyArrow is slow to fail on a whole column.
    values = cells.cast("float64").to_numpy()
    if not (np.abs(values) >= LARGEST_EXACT).any():
        return values
    if not compute.all(compute.match_substring_regex(cells, r"^[-+]?\d+$")).as_py():
        return values
    for kind in ("int64", "uint64"):
        with suppress(arrow.ArrowInvalid):
            return flat_array(compute.ascii_ltrim(cells, "+").cast(kind))
    raise ValueError(
        f"column {name!r} has whole numbers beyond 64 bits, whose digits would change. Leave the "
        "column out, or write them with an exponent"
    )


def _first_fault(cells: Any) -> int:
    """By bisection, since PyArrow does not say which cell it could not parse."""
    start, end = 0, len(cells)
    while end - start > 1:
        middle = (start + end) // 2
        try:
            cells[start:middle].cast("float64")
            start = middle
        except ValueError:
            end = middle
    return start
