"""A weighted sample of events, ready to be fitted."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastpem.arrays import Floats, Integers
from fastpem.events.columns import Variable
from fastpem.kernels.layout import ABSENT

type WeightsLike = ArrayLike | str | None


class Origin(NamedTuple):
    """The user's events, of which a sample may hold only some."""

    n_events: int = 0
    effective_size: float = 0.0
    weight_column: str | None = None
    weight_sum: float | None = None  # If weights were given.
    identifiers: tuple[Variable, ...] = ()  # Columns that were left out of the default variables.


@dataclass(frozen=True, eq=False)
class Sample:
    """Checked events. Weights sum to the effective size, and are empty if they are all equal."""

    values: Floats
    weights: Floats
    variables: tuple[Variable, ...]
    by_position: bool  # The variables are all the columns of a bare array.
    origin: Origin = Origin()  # noqa: RUF009 (it is immutable)
    # The user's row of each event. It is empty if the sample has them all.
    rows: Integers = field(default_factory=lambda: np.empty(0, dtype=np.int64))

    def without(self, identifiers: tuple[Variable, ...]) -> Sample:
        return replace(self, origin=self.origin._replace(identifiers=identifiers))

    def rows_at(self, places: Integers) -> Integers:
        return self.rows[places] if len(self.rows) else places

    @property
    def all_weights(self) -> Floats:
        return self.weights if len(self.weights) else np.ones(len(self.values))

    @property
    def shares(self) -> Floats:
        """Weights that sum to 1."""
        return self.all_weights / self.effective_size

    @property
    def effective_size(self) -> float:
        return float(self.weights.sum()) if len(self.weights) else float(len(self.values))

    @property
    def names(self) -> tuple[Variable, ...] | None:
        """What to look for in another table: None means all its columns, in order."""
        return None if self.by_position else self.variables


def require_events(n_events: int, role: str) -> None:
    if n_events < 2:
        raise ValueError(
            f"Found {n_events} event{'s' * (n_events != 1)} in {role}, but a fit needs at least "
            "2. Check the selection, and that events are rows and variables are columns."
        )


def effective_weights(weights: Floats) -> Floats:
    """Weights rescaled to sum to the effective sample size, (Σw)² / Σw²."""
    low, high = weights.min(), weights.max()
    if low == high > 0:
        return ABSENT
    scaled = weights / (max(high, -low) or 1.0)
    total, squares = scaled.sum(), np.einsum("i,i", scaled, scaled)
    require_net_weight(total, squares, weights.sum())
    scaled *= total / squares
    return scaled


def require_net_weight(total: float, squares: float, as_given: float) -> None:
    if total <= 0 or total**2 < squares:
        raise ValueError(
            f"The weights sum to {as_given:g}, which is less than one effective event: they "
            "are zero, or negative weights cancel the rest. Check their sign, or add events."
        )
