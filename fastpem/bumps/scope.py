"""Where the user wants a signal to be sought, in the user's units."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats
from fastpem.events.columns import Variable
from fastpem.events.samples import Sample, effective_weights, require_events

type Range = tuple[float, float]
type RangesLike = Mapping[Variable, Any] | None


class Resonance(NamedTuple):
    """What a search in sidebands looks for."""

    variable: Variable
    least_width: float
    greatest_width: float
    greatest_share: float  # Of the variable's own value, which a width may not exceed either.
    ends: Range  # The cuts on the variable. They are infinite where the spectrum dies out.

    def widest(self, values: Floats) -> Floats:
        share = self.greatest_share * np.maximum(np.abs(values), 1e-300)
        return np.clip(share, self.least_width, self.greatest_width)


@dataclass(frozen=True)
class Scope:
    within: dict[Variable, Range] = field(default_factory=dict)
    outside: dict[Variable, tuple[Range, ...]] = field(default_factory=dict)
    min_width: dict[Variable, float] = field(default_factory=dict)
    resonance: Resonance | None = None

    @classmethod
    def checked(cls, within: RangesLike, outside: RangesLike, min_width: RangesLike) -> Scope:
        return cls(
            {n: checked_range(r, f"`within[{n!r}]`") for n, r in _items(within, "within")},
            {n: _checked_ranges(r, f"`outside[{n!r}]`") for n, r in _items(outside, "outside")},
            {n: _checked_width(w, n) for n, w in _items(min_width, "min_width")},
        )

    @property
    def required(self) -> tuple[Variable, ...]:
        """The variables that every bump has."""
        return (*self.within, *(self.resonance[:1] if self.resonance else ()))

    def loosened(self) -> Scope:
        """For the reported signal, which must be free to show that it is no resonance."""
        if self.resonance is None:
            return self
        variable, least, greatest, share, _ = self.resonance
        return replace(
            self,
            resonance=Resonance(variable, least, 2 * greatest, 2 * share, (-math.inf, math.inf)),
        )

    def require_variables(self, names: tuple[Variable, ...]) -> None:
        for option in ("within", "outside", "min_width"):
            if unknown := [name for name in getattr(self, option) if name not in names]:
                raise ValueError(
                    f"`{option}` names {unknown}, but the search's variables are {list(names)}. "
                    "Name one of those, or add it to `variables`."
                )

    def require_events(self, data: Floats, names: tuple[Variable, ...]) -> None:
        """A range in other units would otherwise end in "no excess"."""
        if len(data) < 2:
            raise ValueError(f"`outside` masks all but {len(data)} observed events. Mask less.")
        for name, (low, high) in self.within.items():
            values = data[:, names.index(name)]
            if high < values.min() or low > values.max():
                raise ValueError(
                    f"`within` asks for {name!r} from {low:g} to {high:g}, but the searched data "
                    f"lie from {values.min():g} to {values.max():g}. Check the units."
                )

    def is_masked(self, name: Variable, values: Floats) -> Flags:
        ranges = np.reshape(self.outside.get(name, ()), (-1, 2, 1))
        return np.asarray(((ranges[:, 0] <= values) & (values <= ranges[:, 1])).any(axis=0))

    def keeps(self, events: Floats, names: tuple[Variable, ...]) -> Flags:
        is_kept = np.ones(len(events), dtype=bool)
        for name in self.outside:
            is_kept &= ~self.is_masked(name, events[:, names.index(name)])
        if self.resonance:
            values = events[:, names.index(self.resonance.variable)]
            is_kept &= values == values.clip(*self.resonance.ends)
        return is_kept


def cut(sample: Sample, scope: Scope, role: str = "the simulation") -> tuple[Sample, float]:
    """The events outside the mask, and their share of the weight."""
    if not scope.outside:
        return sample, 1.0
    rows = np.flatnonzero(scope.keeps(sample.values, sample.variables))
    require_events(len(rows), f"{role} that can be searched")
    weights = effective_weights(sample.all_weights[rows])
    kept = replace(sample, values=sample.values[rows], weights=weights, rows=sample.rows_at(rows))
    size = sample.origin.effective_size * kept.effective_size / sample.effective_size
    return replace(kept, origin=sample.origin._replace(effective_size=size)), float(
        sample.shares[rows].sum()
    )


def _items(given: RangesLike, option: str) -> list[tuple[Variable, Any]]:
    if given is not None and not isinstance(given, Mapping):
        value = "1.5" if option == "min_width" else "(110, 160)"
        raise ValueError(f"`{option}` must be a dict such as {{'mass': {value}}}, not {given!r}.")
    return [*(given or {}).items()]


def _numbers(given: Any) -> Floats:
    try:
        return np.asarray(given, dtype=float)
    except TypeError, ValueError:
        return np.array(math.nan)


def checked_range(given: Any, what: str) -> Range:
    if (ends := _numbers(given)).shape != (2,) or not ends[0] < ends[1]:
        raise ValueError(f"{what} must be two rising numbers, not {given!r}. One may be infinite.")
    return float(ends[0]), float(ends[1])


def _checked_ranges(given: Any, what: str) -> tuple[Range, ...]:
    return tuple(
        checked_range(own, what) for own in (given if _numbers(given).ndim > 1 else [given])
    )


def _checked_width(given: Any, name: Variable) -> float:
    if (width := _numbers(given)).ndim or not 0 <= width < math.inf:
        raise ValueError(f"`min_width[{name!r}]` must be a number of at least 0, not {given!r}.")
    return float(width)
