"""Names for the array types in signatures."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer]
Flags: TypeAlias = NDArray[np.bool_]

# Whatever `numpy.random.default_rng` takes (Scientific Python's SPEC 7).
RandomSource: TypeAlias = int | np.random.SeedSequence | np.random.Generator | None
