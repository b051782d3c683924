"""A weighted sample of events, ready to be fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
    weight_column: str | None = None
    weight_sum: float | None = None  # Of the user's own weights, if any were given.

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


def read_sample(table: Table, variables: Sequence[Variable], weights: WeightsLike = None) -> Sample:
    values = table.matrix(variables, len(variables))
    require_events(len(values), table.role)
    by_position = table.is_bare and tuple(variables) == table.names
    sample = Sample(values, ABSENT, tuple(variables), by_position)
    return sample if weights is None else with_weights(sample, table, weights)


def read_like(table: Table, model: Sample) -> Sample:
    """Unweighted events in the variables of another sample."""
    values = table.matrix(model.names, len(model.variables))
    require_events(len(values), table.role)
    return Sample(values, ABSENT, model.variables, model.by_position)


def with_weights(
    sample: Sample, table: Table, weights: ArrayLike | str, what: str = "`weights`"
) -> Sample:
    """The sample with weights from an array, or from a column of its `table`."""
    is_column = isinstance(weights, str)
    column = table.column(weights) if isinstance(weights, str) else np.asanyarray(weights)
    if column.shape != (len(sample.values),):
        raise ValueError(
            f"{what} has shape {column.shape}, but there are {len(sample.values):,} events in "
            f"{table.role}. Give one weight per event, or the name of a column."
        )
    numbers = as_numbers(column, what)
    return replace(
        sample,
        weights=effective_weights(numbers),
        weight_column=str(weights) if is_column else None,
        weight_sum=float(numbers.sum()),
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
