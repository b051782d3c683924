"""A simulation and its systematic variations, read from what the user declares."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from fastpem.events.chunks import Weighting
from fastpem.events.columns import Variable
from fastpem.events.files import names_files
from fastpem.events.matching.reconcile import Reconciled, reconcile
from fastpem.events.samples import Sample, WeightsLike
from fastpem.events.sampling import Budget, read_like, read_samples
from fastpem.events.tables import MemoryTable, Table, lists_tables, open_table
from fastpem.systematics.declared.ratios import Misreading, misreadings

type VariationsLike = Mapping[str, Any] | None

MOST_VARIATIONS = 256

_LARGEST_RATE_RATIO = 5.0


@dataclass(frozen=True, eq=False)
class UpDown:
    """The simulation at +1σ and at −1σ of one nuisance parameter with a Gaussian constraint.

    Parameters
    ----------
    up, down : column name, array, table, paths or (events, weights)
        Other weights or other events, as for a lone variation.

    Examples
    --------
    >>> import numpy as np
    >>> import fastpem
    >>> rng = np.random.default_rng(0)
    >>> mass, data = rng.normal(91, 2, (20_000, 1)), rng.normal(91 * 1.01, 2, (5000, 1))
    >>> variations = {"scale": fastpem.UpDown(mass * 1.02, mass * 0.98)}
    >>> result = fastpem.search(mass, data, variations=variations, n_toys=0, rng=0)
    >>> round(result.nuisances["scale"].pull, 1)
    0.5
    """

    up: Any
    down: Any


@dataclass(frozen=True, eq=False)
class Side:
    """The simulation at one end of a variation."""

    sample: Sample
    reweights: bool  # Its events are the nominal ones.
    rate_ratio: float  # Its total over the nominal one.
    misreading: Misreading = Misreading.NONE


@dataclass(frozen=True, eq=False)
class Variation:
    """A nuisance parameter, which is +1 at the first side and −1 at the second, if there is one."""

    sides: tuple[Side, ...]
    width: float = 1.0  # Of its Gaussian constraint.
    is_process: bool = False

    @property
    def lowest(self) -> float:
        return 0.0 if len(self.sides) == 1 else -math.inf

    @property
    def moves_events(self) -> bool:
        return not all(side.reweights for side in self.sides)


def sides_of(declared: dict[str, Any]) -> dict[str, Any]:
    """What was declared for each side, by the name that messages give it."""
    sides = [side for name, given in declared.items() for side in named_sides(name, given).items()]
    if len(dict(sides)) < len(sides):
        raise ValueError("A variation is named like the side of an UpDown. Rename it.")
    return dict(sides)


def variations_from(declared: dict[str, Any], sides: dict[str, Side]) -> dict[str, Variation]:
    return {
        name: Variation(tuple(sides[side] for side in named_sides(name, given)))
        for name, given in declared.items()
    }


def named_sides(name: str, given: Any) -> dict[str, Any]:
    if isinstance(given, UpDown):
        return {f"{name} (up)": given.up, f"{name} (down)": given.down}
    return {name: given}


def require_plausible(variations: dict[str, Variation], has_rate: bool) -> None:
    """A variation that is far too large would explain any excess away."""
    for name, side in ((name, side) for name, v in variations.items() for side in v.sides):
        ratio = side.rate_ratio
        if side.misreading >= (Misreading.RATE if has_rate else Misreading.SHAPE):
            raise ValueError(
                f"The variation {name!r} looks like a ratio to the nominal weights: its values are "
                f"near 1, unlike theirs, and sum to {ratio:.3g} times theirs. It is used in their "
                "place, so multiply it by them. If these are whole weights already, give the pair "
                "(simulation, weights)."
            )
        if has_rate and not 1 / _LARGEST_RATE_RATIO <= ratio <= _LARGEST_RATE_RATIO:
            raise ValueError(
                f"The weights of the variation {name!r} sum to {ratio:.3g} times the nominal ones, "
                "and so would the expected background. If they are ratios, multiply them by the "
                "nominal weights; else normalise them as those are. A rate that is really so "
                "uncertain belongs in the sd of `expected_background`."
            )


def following(variations: dict[str, Variation], samples: Reconciled) -> dict[str, Variation]:
    """The variations without copies, and at the precision at which the samples are compared."""
    precision = cache(samples.data_precision)  # It sorts the data, which only moved events need.

    def matched(side: Side) -> Side:
        if side.reweights:
            return replace(side, sample=samples.reweighted(side.sample))
        return replace(side, sample=reconcile(precision()(side.sample), samples.data).simulation)

    return {name: replace(v, sides=(*map(matched, v.sides),)) for name, v in variations.items()}


def columns_of(
    declared: VariationsLike, variations: dict[str, Variation]
) -> dict[str, tuple[str, ...]]:
    """The variations that were declared as the names of columns of weights."""
    sides = {
        name: (*named_sides(name, given).values(),) for name, given in (declared or {}).items()
    }
    return {
        name: own
        for name, own in sides.items()
        if all(isinstance(side, str) for side in own) and not variations[name].moves_events
    }


def checked_variations(declared: VariationsLike) -> dict[str, Any]:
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
    return dict(declared)


def reweightings(declared: dict[str, Any], table: Table) -> dict[str, Weighting]:
    """Those variations that are other weights for the events of the nominal table."""
    return {
        name: Weighting(given, f"The variation {name!r}")
        for name, given in declared.items()
        if _is_weights(given, name, table)
    }


def read_sides(
    table: Table,
    variables: Sequence[Variable],
    weights: WeightsLike,
    declared: dict[str, Any],
    budget: Budget,
) -> tuple[Sample, dict[str, Side]]:
    """The nominal sample, and the `declared` sides of its variations."""
    others = reweightings(declared, table)
    nominal, *samples = read_samples(
        table, variables, [Weighting(weights), *others.values()], budget
    )
    reweighted = dict(zip(others, samples, strict=True))
    misread = misreadings(table, variables, weights, others, budget.executor)
    return nominal, _sides(nominal, weights, declared, reweighted, misread, budget)


def vary_sample(
    nominal: Sample, variations: dict[str, Any], budget: Budget
) -> dict[str, Variation]:
    """Variations of a sample whose table is gone, as a Background's is."""
    columns = dict(zip(nominal.variables, nominal.values.T, strict=True))
    table = MemoryTable(nominal.values if nominal.by_position else columns, "the simulation")
    declared = sides_of(variations)
    others = reweightings(declared, table)
    is_whole = len(nominal.values) == nominal.origin.n_events
    for name, (given, _) in others.items():
        if isinstance(given, str) or not is_whole:
            raise ValueError(
                f"The variation {name!r} needs columns or rows that a Background does not keep. "
                "Pass the simulation itself in its place."
            )
    samples = read_like(table, nominal, list(others.values())) if others else []
    weights = nominal.origin.weight_column or (nominal.weights if len(nominal.weights) else None)
    reweighted, total = dict(zip(others, samples, strict=True)), nominal.origin.weight_sum
    as_given = None if total is None else total * nominal.shares
    misread = misreadings(table, table.names, as_given, others)
    sides = _sides(nominal, weights, declared, reweighted, misread, budget)
    return variations_from(variations, sides)


def _sides(
    nominal: Sample,
    weights: WeightsLike,
    declared: dict[str, Any],
    reweighted: dict[str, Sample],
    misread: dict[str, Misreading],
    budget: Budget,
) -> dict[str, Side]:
    total = nominal.origin.weight_sum or nominal.origin.n_events
    sides = {}
    for name, given in declared.items():
        if name in reweighted:
            sample, has_rate = reweighted[name], True
        else:
            sample, has_rate = _other_events(given, name, nominal, weights, budget)
        ratio = (sample.origin.weight_sum or 0.0) / total if has_rate else 1.0
        sides[name] = Side(sample, name in reweighted, ratio, misread.get(name, Misreading.NONE))
    return sides


def _other_events(
    given: Any, name: str, nominal: Sample, weights: WeightsLike, budget: Budget
) -> tuple[Sample, bool]:
    """A variation's own events, and whether they have weights of their own, to give a rate."""
    is_pair = isinstance(given, tuple) and len(given) == 2
    events, own = given if is_pair else (given, weights if isinstance(weights, str) else None)
    table = open_table(events, f"the variation {name!r}")
    if own is None and weights is not None:  # The nominal events, changed, keep their weights.
        columns = table.matching(nominal.names, len(nominal.variables))
        if table.n_rows(columns) != np.shape(weights)[0]:
            raise ValueError(
                f"The simulation has weights, but the variation {name!r} has none, and other "
                "rows. Give it as a pair, (sample, weights)."
            )
    weighting = Weighting(weights if own is None else own, f"The weights of {name!r}")
    return read_like(table, nominal, [weighting], budget)[0], own is not None


def _is_weights(given: Any, name: str, table: Table) -> bool:
    if isinstance(given, str):  # Else a path.
        return given in table.names or not set(given) & set("./*")
    is_series = isinstance(given, list) or getattr(given, "ndim", 0) == 1
    if not is_series or names_files(given) or lists_tables(given) or np.ndim(given) != 1:
        return False
    if np.asarray(given[:1]).dtype.names:
        return False
    if not table.is_bare or len(table.names) > 1:
        return True
    is_as_long = len(given) == table.n_rows(table.names)
    if is_as_long and table.is_flat:
        raise ValueError(
            f"With a simulation that is one flat array, the variation {name!r} could be weights or "
            "events. Give events the shape (n, 1), as with events[:, None]."
        )
    return is_as_long
