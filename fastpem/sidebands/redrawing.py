"""Copies of the observed events, with the resonant variable m drawn anew and all others, x, kept.

A model of p(m | x) guides Metropolis steps of a few widths. Each event first steps to a hub, and
its copies step on from there (Besag and Clifford). If the model is right, an event and its copies
are then exchangeable. Where it is wrong but smooth, short steps still keep the data's density.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import minimum_filter1d
from scipy.special import ndtri

from fastpem.arrays import Floats
from fastpem.background.fit import Settings, fit_scores, fitted_part
from fastpem.background.transform_choice import normal_scores
from fastpem.bumps.confinement import SIDEBAND
from fastpem.bumps.scope import Resonance, Scope
from fastpem.events.matching.precision import NEAREST, rounded_like
from fastpem.events.samples import Sample
from fastpem.kernels.lookup import count_up_to
from fastpem.model.forms import FULL
from fastpem.model.mixture import Mixture
from fastpem.model.transform import Standardization, Transform
from fastpem.progress import OnPass
from fastpem.sidebands.spectrum import Spectrum, smooth_spectrum

_N_STEPS = 3
# A step's rms length, in the greatest width of a resonance, and in events. Among few events no
# error of the model shows, so a step may be long. Among very many, even a slight one does.
_STEP_WIDTHS, _SHORTEST_STEP = 2.5, 1.0
_STEP_EVENTS = (300, 30_000)
_NARROW = 1.5  # A Gaussian of the model with this many greatest widths could be a resonance.
# Full normal scores would diverge at a cut, and a model that is smooth in them would not be in m.
_BEYOND_A_CUT = 0.25
_RISE = 0.2  # Of ln p(x | m), at a resonance.
_DETERMINED = 1.0  # A spread of m at fixed x, in those widths, that leaves no sidebands.


@dataclass(frozen=True, eq=False)
class Redrawing:
    column: int
    spectrum: Spectrum
    distances: Floats  # Of the spectrum's edges from the first, in steps.
    beyond: (
        Floats  # The shares of a normal distribution that the scores of m leave out at each end.
    )
    transform: Transform  # It leaves m alone.
    mixture: Mixture | None  # Of the scores of m and x. None if m is independent of x.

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
        spectrum = smooth_spectrum(_unrounded(data.values[:, column], rng), scope, resonance)
        distances = _distances(spectrum, resonance, is_alone=len(data.variables) == 1)
        few = fitted_part(data, rng)
        maps = list(normal_scores(few).maps)
        maps[column] = Standardization(0.0, 1.0)
        alone = cls(
            column,
            spectrum,
            distances,
            _BEYOND_A_CUT * np.isfinite(resonance.ends),
            Transform(tuple(maps)),
            None,
        )
        if len(maps) == 1:
            return alone
        values = few.values.copy()
        values[:, column] = alone._scores_of(values[:, column])
        settings = Settings(None, FULL, "normal_scores", "auto")
        fit, _ = fit_scores(replace(few, values=values), alone.transform, settings, rng, on_pass)
        if resonance.variable not in fit.selected_variables or len(fit.selected_variables) < 2:
            return alone
        return replace(alone, mixture=alone._without_peaks(fit.mixture, resonance, data))

    def copies(
        self, events: Floats, n_copies: int, rng: np.random.Generator, like: Floats
    ) -> Floats:
        """(copies, events, p). Their m is rounded `like` that of other events, if theirs is."""
        scores = self.transform.forward(events, rng)
        places = np.interp(
            _unrounded(events[:, self.column], rng), self.spectrum.edges, self.distances
        )
        hubs = self._stepped(places, scores, rng)
        places = np.array([self._stepped(hubs, scores, rng) for _ in range(n_copies)])
        drawn = np.interp(places.ravel(), self.distances, self.spectrum.edges)
        copies = np.tile(events, (n_copies, 1, 1))
        copies[..., self.column] = rounded_like(drawn, like[:, self.column], NEAREST).reshape(
            places.shape
        )
        return copies

    def _stepped(self, places: Floats, scores: Floats, rng: np.random.Generator) -> Floats:
        length, now = self.distances[-1], self._log_density(places, scores)
        for _ in range(_N_STEPS):
            # A step is reflected at the ends, which keeps it symmetric.
            trials = np.abs(
                (places + rng.standard_normal(len(places)) + length) % (2 * length) - length
            )
            then = self._log_density(trials, scores)
            is_taken = then - now > -rng.standard_exponential(len(places))
            places, now = np.where(is_taken, trials, places), np.where(is_taken, then, now)
        return places

    def _log_density(self, places: Floats, scores: Floats) -> Floats:
        """The model's ln p(m) + ln p(x | m), with m measured in steps."""
        edges, counts = self.spectrum
        bins = count_up_to(self.distances[1:-1], places)
        logs = np.log((counts + 1e-300) / (np.diff(self.distances) + 1e-300))
        if self.mixture is None:
            return logs[bins]
        centres = self._scores_of((edges[1:] + edges[:-1]) / 2)
        logs -= self.mixture.marginal(np.array([self.column])).log_density(centres[:, None])
        scores[:, self.column] = centres[bins]
        return logs[bins] + self.mixture.log_density(scores)

    def _scores_of(self, values: Floats) -> Floats:
        edges, counts = self.spectrum
        below = np.interp(values, edges, np.append(0, counts.cumsum()))
        low, high = self.beyond
        return np.asarray(ndtri(low + (1 - low - high) * (below + 0.5) / (counts.sum() + 1)))

    def _without_peaks(self, mixture: Mixture, resonance: Resonance, data: Sample) -> Mixture:
        """A resonance must not hold its own events in place."""
        j, edges = self.column, self.spectrum.edges
        centres = np.interp(mixture.means[:, j], self._scores_of(edges), edges)
        low, high = (
            self._scores_of(centres + side * resonance.widest(centres)) for side in (-1, 1)
        )
        widest = (high - low) / 2
        spreads = np.linalg.inv(mixture.covariances)[:, j, j] ** -0.5
        widths = np.sqrt(mixture.covariances[:, j, j])
        is_determined = (spreads < _DETERMINED * widest) & (spreads < widths / 2)
        if mixture.proportions[is_determined].sum() > 0.5:
            others = [name for name in data.variables if name != resonance.variable]
            raise ValueError(
                f"The variables {others} determine {resonance.variable!r} to within the width of a "
                "resonance, so an event with the same values has no sidebands. Leave one of them "
                "out, or divide it by the resonant variable."
            )

        # A peak makes the density of its own x higher at its m than in both its sidebands.
        sides = centres + SIDEBAND * resonance.widest(centres) * np.array([[-1], [1]])
        logs = []
        for scores in (mixture.means[:, j], *map(self._scores_of, sides)):
            points = np.where(np.arange(len(data.variables)) == j, scores[:, None], mixture.means)
            logs.append(
                mixture.log_density(points)
                - mixture.marginal(np.array([j])).log_density(scores[:, None])
            )
        is_peak = (widths < _NARROW * widest) & (logs[0] > np.maximum(logs[1], logs[2]) + _RISE)
        is_peak &= (edges[0] < sides[0]) & (sides[1] < edges[-1])
        kept = ~is_peak | (mixture.proportions == mixture.proportions.max())
        shares = mixture.proportions[kept]
        return Mixture(shares / shares.sum(), mixture.means[kept], mixture.covariances[kept])


def _distances(spectrum: Spectrum, resonance: Resonance, is_alone: bool) -> Floats:
    """Of the spectrum's edges from the first, in steps. Alone, m has an accurate model."""
    edges, counts = spectrum
    widths = np.diff(edges) / resonance.widest(edges[1:])
    crowding = 0 if is_alone else counts / _STEP_EVENTS[1]
    steps = np.clip(crowding, widths / _STEP_WIDTHS, widths / _SHORTEST_STEP)
    return np.append(0, np.minimum(steps, counts / _STEP_EVENTS[0]).cumsum())


def _unrounded(values: Floats, rng: np.random.Generator) -> Floats:
    """If many values are tied, each is spread over the least step between those near it."""
    distinct, places = np.unique(values, return_inverse=True)
    if not 1 < len(distinct) < 0.9 * len(values):
        return values
    steps = minimum_filter1d(np.diff(distinct, append=np.inf), 41)
    return values + steps[places] * rng.uniform(-0.5, 0.5, len(values))
