"""Systematic variations of a simulation, read from what the user declares."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from fastpem.events.samples import Sample, read_like, with_weights
from fastpem.events.tables import Table

VariationsLike: TypeAlias = Mapping[str, Any] | None

MOST_VARIATIONS = 256


@dataclass(frozen=True, eq=False)
class Variation:
    sample: Sample
    reweights: bool  # Its events are the nominal ones.
    rate_ratio: float  # Its total over the nominal one.


def read_variations(
    declared: VariationsLike, nominal: Sample, table: Table | None
) -> dict[str, Variation]:
    """`table` holds the nominal events, unless a Background brought them."""
    if declared is None:
        return {}
    if not isinstance(declared, Mapping) or not all(isinstance(name, str) for name in declared):
        raise ValueError(
            '`variations` must be a dict from names to weights or samples, such as {"scale up": '
            '"weight_up"}.'
        )
    if len(declared) > MOST_VARIATIONS:
        raise ValueError(
            f"Found {len(declared):,} variations, but the limit is {MOST_VARIATIONS}. "
            "Keep those that change the variables' distribution the most."
        )
    return {
        name: _read(given, f"the variation {name!r}", nominal, table)
        for name, given in declared.items()
    }


def weights_among(declared: VariationsLike) -> list[Any]:
    """The variations that may be columns of the nominal table, which are then no variables."""
    givens = declared.values() if isinstance(declared, Mapping) else ()
    return [given for given in givens if isinstance(given, str) or _is_column(given)]


def _is_column(given: Any) -> bool:
    is_series = isinstance(given, list) or len(getattr(given, "shape", ())) == 1
    return is_series and np.ndim(given) == 1 and np.asarray(given[:1]).dtype.names is None


def _read(given: Any, role: str, nominal: Sample, table: Table | None) -> Variation:
    n_events = len(nominal.values)
    nominal_sum = n_events if nominal.weight_sum is None else nominal.weight_sum
    if _is_weights(given, role, nominal, table):
        source = table or Table(nominal.values, "the simulation")
        sample = with_weights(nominal, source, given, f"The weights of {role}")
        return Variation(sample, True, (sample.weight_sum or 0.0) / nominal_sum)

    events, weights = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
    other = Table(events, role)
    sample = read_like(other, nominal)
    weights = nominal.weight_column if weights is None else weights
    if weights is not None:
        sample = with_weights(sample, other, weights, f"The weights of {role}")
        return Variation(sample, False, (sample.weight_sum or 0.0) / nominal_sum)
    if len(nominal.weights):
        if len(sample.values) != n_events:
            raise ValueError(
                f"The simulation has weights, but {role} has none, and other rows. "
                "Give it as a pair, (sample, weights)."
            )
        sample = replace(sample, weights=nominal.weights)
    return Variation(sample, False, 1.0)


def _is_weights(given: Any, role: str, nominal: Sample, table: Table | None) -> bool:
    if isinstance(given, str):
        if table is None:
            raise ValueError(
                f"A Background keeps no other columns, so {role} cannot be the column {given!r}. "
                "Give its weights as an array."
            )
        return True
    if not _is_column(given):
        return False
    if not nominal.by_position or len(nominal.variables) > 1:
        return True
    if len(given) == len(nominal.values) and (table is None or table.is_flat):
        raise ValueError(
            f"With a simulation that is one bare column, {role} could be weights or events. "
            "Give events in the shape (n, 1), and weights as the pair (simulation, weights)."
        )
    return len(given) == len(nominal.values)
