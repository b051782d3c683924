"""The samples of a search, read again and adjusted as they were there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastpem.arrays import Floats
from fastpem.background.fit import Background
from fastpem.bumps.scope import cut
from fastpem.events.matching.reconcile import Adjustments, Reconciled, reconcile
from fastpem.events.samples import Sample, WeightsLike
from fastpem.events.tables import EventsLike
from fastpem.inference.comparison import Question, adjust
from fastpem.inference.inputs import (
    read_simulation_again,
    require_same_data,
    require_same_simulation,
    variations_again,
)
from fastpem.inference.masks import masked
from fastpem.inference.result import SearchResult
from fastpem.inference.sidebands import sidebands_again
from fastpem.interpretation.blind import Blind
from fastpem.sidebands.background import Sidebands
from fastpem.signal.excesses import CLEAR_STATISTIC
from fastpem.signal.record import SignalFit
from fastpem.systematics.adjustment import Adjusted
from fastpem.systematics.declared.processes import SimulationLike
from fastpem.systematics.declared.variations import (
    Variation,
    VariationsLike,
    checked_variations,
    following,
    require_plausible,
)


@dataclass(frozen=True, eq=False)
class Analysis:
    search: SearchResult | Blind
    samples: Reconciled  # Without what is masked.
    variations: dict[str, Variation]
    sidebands: Sidebands | None = None

    @classmethod
    def read(
        cls,
        search: SearchResult | Blind,
        simulation: SimulationLike | Background | None,
        data: EventsLike,
        weights: WeightsLike,
        variations: VariationsLike,
        rng: np.random.Generator,
    ) -> Analysis:
        background, scope = search.background, search.settings.scope
        if (data is None) != isinstance(search, Blind):
            raise ValueError("Give both the result and its data, or None for both to work blind.")
        if isinstance(search, SearchResult) and scope.resonance:
            sidebands = sidebands_again(search, data)
            samples = _as_they_are(sidebands.simulation(), sidebands.data.values)
            return cls(search, samples, {}, sidebands)
        declared = (
            checked_variations(variations)
            if isinstance(search, Blind)
            else variations_again(search, variations)
        )
        sample, varied = read_simulation_again(background, simulation, weights, declared, rng)
        require_same_simulation(background, sample)
        require_plausible(varied, has_rate=search.settings.expected_background is not None)
        if isinstance(search, Blind):
            samples, varied, _ = masked(_as_they_are(sample, sample.values[:0]), varied, scope)
            typical = search.typical_data(samples.simulation, rng)
            return cls(search, samples._replace(data=typical), varied)
        samples = reconcile(sample, observed := background.read_data(data))
        samples, varied, _ = masked(samples, following(varied, samples), scope)
        require_same_data(search, len(observed), len(samples.data))
        return cls(search, samples, varied)

    @property
    def is_blind(self) -> bool:
        return isinstance(self.search, Blind)

    @property
    def clear_signal(self) -> SignalFit | None:
        """What the search found, if that is no fluctuation."""
        search = self.search
        if isinstance(search, Blind) or not search.statistic > CLEAR_STATISTIC:
            return None
        return search.signal if search.signal.components else None

    @cached_property
    def rounded_like_data(self) -> Callable[[Sample], Sample]:
        return self.samples.data_precision()

    def adjusted(self, simulation: Sample, data: Floats) -> Adjusted:
        """The simulation, fitted to these data as if they were all background."""
        search, modelling = self.search, self.search.background.settings
        settings = replace(search.settings, mismodelling=None) if self.is_blind else search.settings
        given = simulation, self.variations, data
        return adjust(Question(*given, None, modelling, settings, search.seed, False))[1]

    def n_searchable(self, simulated: Sample) -> int:
        """The events that lie neither in a mask nor beyond the sidebands."""
        flags = self.search.settings.scope.keeps(simulated.values, simulated.variables)
        if self.sidebands:
            masses = simulated.values[:, self.sidebands.redrawing.column]
            flags &= masses == masses.clip(*self.sidebands.redrawing.spectrum.edges[[0, -1]])
        return int(flags.sum())

    def selected(self, simulated: Sample, role: str = "the signal") -> tuple[Sample, float]:
        """Other simulated events as the search would have seen them, and their share of all."""
        kept, share = cut(simulated, self.search.settings.scope, role)
        if self.sidebands:
            kept, in_range = self.sidebands.in_range(kept)
            return kept, share * in_range
        return kept if self.is_blind else self.rounded_like_data(kept), share


def _as_they_are(simulation: Sample, data: Floats) -> Reconciled:
    return Reconciled(simulation, data, Adjustments(), None, {})
