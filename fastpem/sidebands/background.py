"""The copies that stand in for a simulation."""

from dataclasses import dataclass, replace

import numpy as np

from fastpem.arrays import Floats
from fastpem.blas import serial_blas
from fastpem.bumps.scope import Resonance, Scope, cut
from fastpem.events.matching.copies import originals
from fastpem.events.matching.precision import Precision
from fastpem.events.samples import Origin, Sample, effective_weights
from fastpem.progress import progress_bar
from fastpem.sidebands.redrawing import Redrawing
from fastpem.signal.record import SignalFit

_POOLED_EVENTS = 2**17  # More copies than make up these would cost time and add little power.
_N_COPIES = (2, 8)


@dataclass(frozen=True, eq=False)
class Sidebands:
    data: Sample
    redrawing: Redrawing
    copies: Floats  # (copies, events, p)

    @classmethod
    def of(
        cls, data: Sample, scope: Scope, rng: np.random.Generator, progress: bool | None
    ) -> Sidebands:
        assert scope.resonance
        data = _without_repeats(data, scope.resonance, rng)
        with serial_blas(), progress_bar(progress, "Fitting the sidebands", "passes") as bar:
            redrawing = Redrawing.fitted(data, scope, scope.resonance, rng, bar.update)
        n_copies = int(np.clip(_POOLED_EVENTS // len(data.values), *_N_COPIES))
        return cls(data, redrawing, redrawing.copies(data.values, n_copies, rng, data.values))

    def copies_of(self, events: Floats, rng: np.random.Generator) -> Floats:
        """As many copies of other events, such as a simulated signal."""
        if not len(events):
            return self.copies[:, :0]
        return self.redrawing.copies(events, len(self.copies), rng, self.data.values)

    def in_range(self, signal: Sample) -> tuple[Sample, float]:
        """The events within the spectrum, and their share of the weight."""
        (low, high), name = (
            self.redrawing.spectrum.edges[[0, -1]],
            self.data.variables[self.redrawing.column],
        )
        return cut(signal, Scope(outside={name: ((-np.inf, low), (high, np.inf))}), "the signal")

    def simulation(self, signal: SignalFit | None = None) -> Sample:
        """The copies of a `signal`'s events are no background, and lose their weight."""
        values = self.copies.reshape(-1, self.copies.shape[2])
        weights = np.ones(len(self.data.values))
        if signal is not None and signal.components:
            weights = np.maximum(1 - signal.scorer(signal.proportion)(self.data.values), 1e-3)
        sample = replace(
            self.data, values=values, weights=effective_weights(np.tile(weights, len(self.copies)))
        )
        origin = Origin(
            len(values), sample.effective_size, identifiers=self.data.origin.identifiers
        )
        return replace(sample, origin=origin)


def _without_repeats(data: Sample, resonance: Resonance, rng: np.random.Generator) -> Sample:
    """Slightly smeared events show how many ties chance would make, under a peak too."""
    column, smeared = data.variables.index(resonance.variable), data.values.copy()
    values = data.values[:, column]
    smeared[:, column] = Precision(values).rounded(rng.normal(values, resonance.least_width))
    firsts = originals(data.values, smeared, np.ones(len(values)))
    return data if firsts is None else replace(data, values=data.values[np.unique(firsts)])
