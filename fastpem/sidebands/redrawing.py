"""Copies of the observed events, with the resonant variable m drawn anew and all others, x, kept.

A model of p(m | x) guides Metropolis steps of a few widths. Each event first steps to a hub, and
its copies step on from there (Besag and Clifford). If the model is right, an event and its copies
are then exchangeable. Where it is wrong but smooth, short steps still keep the data's density.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from fastpem.arrays import Floats
from fastpem.bumps.scope import Resonance, Scope
from fastpem.events.matching.precision import Precision
from fastpem.events.samples import Sample
from fastpem.kernels.layout import ABSENT
from fastpem.kernels.lookup import count_up_to
from fastpem.progress import OnPass
from fastpem.sidebands.conditional import Conditional
from fastpem.sidebands.spectrum import Spectrum, smooth_spectrum

_N_STEPS = 3
# A step's rms length, in the greatest width of a resonance, and in events. Among few events no
# error of the model shows, so a step may be long. Among very many, even a slight one does.
_STEP_WIDTHS, _SHORTEST_STEP = 2.5, 1.0
_STEP_EVENTS = (300, 30_000)


@dataclass(frozen=True, eq=False)
class Redrawing:
    column: int
    spectrum: Spectrum
    distances: Floats  # Of the spectrum's edges from the first, in steps.
    conditional: Conditional | None  # None if m is the only variable.

    @classmethod
    def fitted(
        cls,
        data: Sample,
        scope: Scope,
        resonance: Resonance,
        rng: np.random.Generator,
        on_pass: OnPass,
    ) -> Redrawing:
        column = data.variables.index(resonance.variable)
        masses = _unrounded(data.values[:, column], rng)
        spectrum, conditional = smooth_spectrum(masses, scope, resonance), None
        if names := tuple(name for name in data.variables if name != resonance.variable):
            others = replace(data, values=np.delete(data.values, column, axis=1), variables=names)
            conditional = Conditional.fitted(others, masses, spectrum, resonance, rng, on_pass)
        return cls(column, spectrum, _distances(spectrum, resonance, not names), conditional)

    def copies(
        self, events: Floats, n_copies: int, rng: np.random.Generator, like: Floats
    ) -> Floats:
        """(copies, events, p). Their m is rounded `like` that of other events, if theirs is."""
        others = np.delete(events, self.column, axis=1)
        amplitudes = self.conditional.amplitudes(others) if self.conditional else ABSENT
        places = np.interp(
            _unrounded(events[:, self.column], rng), self.spectrum.edges, self.distances
        )
        hubs = self._stepped(places, amplitudes, rng)
        places = np.array([self._stepped(hubs, amplitudes, rng) for _ in range(n_copies)])
        drawn = np.interp(places.ravel(), self.distances, self.spectrum.edges)
        copies = np.tile(events, (n_copies, 1, 1))
        copies[..., self.column] = (
            Precision(like[:, self.column]).rounded(drawn).reshape(places.shape)
        )
        return copies

    def _stepped(self, places: Floats, amplitudes: Floats, rng: np.random.Generator) -> Floats:
        length, now = self.distances[-1], self._log_density(places, amplitudes)
        for _ in range(_N_STEPS):
            # A step is reflected at the ends, which keeps it symmetric.
            trials = np.abs(
                (places + rng.standard_normal(len(places)) + length) % (2 * length) - length
            )
            then = self._log_density(trials, amplitudes)
            is_taken = then - now > -rng.standard_exponential(len(places))
            places, now = np.where(is_taken, trials, places), np.where(is_taken, then, now)
        return places

    def _log_density(self, places: Floats, amplitudes: Floats) -> Floats:
        """The model's ln p(m) + ln p(x | m), with m measured in steps."""
        bins = count_up_to(self.distances[1:-1], places)
        logs = np.log((self.spectrum.counts + 1e-300) / (np.diff(self.distances) + 1e-300))[bins]
        return logs + self.conditional.log_density(amplitudes, bins) if self.conditional else logs


def _distances(spectrum: Spectrum, resonance: Resonance, is_alone: bool) -> Floats:
    """Of the spectrum's edges from the first, in steps. Alone, m has an accurate model."""
    edges, counts, _ = spectrum
    widths = np.diff(edges) / resonance.widest(edges[1:])
    crowding = 0 if is_alone else counts / _STEP_EVENTS[1]
    steps = np.clip(crowding, widths / _STEP_WIDTHS, widths / _SHORTEST_STEP)
    return np.append(0, np.minimum(steps, counts / _STEP_EVENTS[0]).cumsum())


def _unrounded(values: Floats, rng: np.random.Generator) -> Floats:
    """If many values are tied, each is spread over the least step between those near it."""
    distinct, places = np.unique(values, return_inverse=True)
    if not 1 < len(distinct) < 0.9 * len(values):
        return values
    steps = scipy.ndimage.minimum_filter1d(np.diff(distinct, append=np.inf), 41)
    return values + steps[places] * rng.uniform(-0.5, 0.5, len(values))
