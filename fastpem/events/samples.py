"""A weighted sample of events, ready to be fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastpem.arrays import Floats
from fastpem.events.tables import Table, Variable, as_numbers
from fastpem.kernels.layout import ABSENT

WeightsLike: TypeAlias = ArrayLike | str | None


@dataclass(frozen=True, eq=False)
class Sample:
    """Checked events. Weights sum to the effective size, and are empty if they are all equal."""

    values: Floats
    weights: Floats
    variables: tuple[Variable, ...]
    by_position: bool  # The variables are all the columns of a bare array.

    @property
    def effective_size(self) -> float:
        return float(self.weights.sum()) if len(self.weights) else float(len(self.values))

    @property
    def names(self) -> tuple[Variable, ...] | None:
        """What to look for in another table: None means all its columns, in order."""
        return None if self.by_position else self.variables


def read_sample(table: Table, variables: Sequence[Variable], weights: WeightsLike = None) -> Sample:
    values = table.matrix(variables, len(variables))
    require_events(len(values), table.role)
    return Sample(
        values,
        ABSENT if weights is None else _read_weights(table, weights, len(values)),
        tuple(variables),
        table.is_bare and tuple(variables) == table.names,
    )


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
    if total <= 0 or total**2 < squares:
        raise ValueError(
            f"The weights sum to {weights.sum():g}, which is less than one effective event: they "
            "are zero, or negative weights cancel the rest. Check their sign, or add events."
        )
    scaled *= total / squares
    return scaled


def _read_weights(table: Table, weights: ArrayLike | str, n_events: int) -> Floats:
    if isinstance(weights, str):
        column: np.ndarray = table.column(weights)
    else:
        column = np.asanyarray(weights)
    if column.shape != (n_events,):
        raise ValueError(
            f"`weights` has shape {column.shape}, but there are {n_events:,} events in "
            f"{table.role}. Give one weight per event, or the name of a column."
        )
    return effective_weights(as_numbers(column, "`weights`"))
