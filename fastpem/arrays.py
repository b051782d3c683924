"""Names for the array types in signatures, and rows of batched records."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Integers = NDArray[np.integer]
type Flags = NDArray[np.bool_]

# Whatever `numpy.random.default_rng` takes (Scientific Python's SPEC 7).
type RandomSource = int | np.random.SeedSequence | np.random.Generator | None


def rows_of(arrays: Iterable[np.ndarray], rows: np.ndarray | slice | list[int]) -> list[Any]:
    """The same rows of each of a record's arrays."""
    return [array[rows] for array in arrays]
