"""The morph of a simulation that describes the data best."""

import math
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.fitting.morphing import Morph, Morpher
from fastpem.fitting.probes import Probes
from fastpem.fitting.starts import subsample
from fastpem.kernels.layout import Events

_REFERENCE_EVENTS = 2**16
_FINEST_EVENTS = 4
_FIRST_STEPS = np.linspace(0, 1, 7)
_ZOOMS = (1 / 6, 1 / 24, 1 / 96)  # A hard edge pins a slide down to a few events.
_PROBES_EACH = (4, 32)  # The fewest and the most for a variation.
_RELUCTANCE = 0.4  # The pull of a full variation. It settles ties: up and down, mixed and slid.
_NEGLIGIBLE = 0.05  # Of a standard deviation, and of a variation.


class _Slides(NamedTuple):
    """The probes' means after sliding, as if each slide were piecewise linear and they added up."""

    base: Floats
    steps: list[Floats]  # For each variation...
    changes: list[Floats]  # ...and (steps, probes) from the base.

    def at(self, amounts: Floats) -> Floats:
        means = self.base.copy()
        for amount, steps, changes in zip(amounts, self.steps, self.changes, strict=True):
            place = np.interp(amount, steps, np.arange(len(steps)))
            means += (1 - np.abs(place - np.arange(len(steps)))).clip(min=0) @ changes
        return means


class NuisanceFit:
    """Matches the data's means of the probes that the variations move the most.

    Means of real events, unlike a fitted density, have no error of their own to mistake for one.
    """

    def __init__(self, morpher: Morpher, data: Floats, rng: np.random.Generator) -> None:
        self._morpher, nominal = morpher, morpher.nominal
        reference = subsample(Events.plain(data), _REFERENCE_EVENTS, rng).values
        self._noise = 1 / len(data) + 1 / nominal.effective_size
        self._probes = Probes(reference, _FINEST_EVENTS / len(reference))

        start = self._probes.means(nominal.values, nominal.shares)
        samples = [variation.sample for variation in morpher.variations]
        ends = np.array([self._probes.means(s.values, s.shares) for s in samples]) - start
        slides = [
            np.array([start, *(self._slid(alone * step) for step in _FIRST_STEPS[1:])]) - start
            for alone in np.eye(len(samples))
        ]
        self._chosen = np.unique(
            np.concatenate([self._telling(k, ends[k], slides[k]) for k in range(len(samples))])
        )
        self._start, self._ends = start[self._chosen], (ends + start)[:, self._chosen]
        self._first_slides = [changes[:, self._chosen] for changes in slides]
        self._observed = self._probes.means(data, np.ones(len(data)))[self._chosen]
        self._data_whitener = self._whitener(Events.plain(reference))
        sizes = np.linalg.norm((self._ends - self._start) @ self._data_whitener, axis=1)
        self._least = _NEGLIGIBLE / sizes.clip(min=1)

    def best(self, allowed: Integers, rng: np.random.Generator) -> Morph:
        """The best morph towards the `allowed` variations."""
        changes = [self._first_slides[index] for index in allowed]
        first = _Slides(self._start, [_FIRST_STEPS] * len(allowed), changes)
        mixed = np.full(len(allowed), 0.3 / len(allowed))
        morph = self._fitted(allowed, first, mixed, self._data_whitener)
        # Variances from the data would bias the fit, as in Neyman's chi-squared.
        events = Events.plain(*map(np.concatenate, zip(*self._morpher.parts(morph), strict=True)))
        whitener = self._whitener(subsample(events, _REFERENCE_EVENTS, rng))
        morph = self._fitted(allowed, first, morph.mixed[allowed], whitener)
        for reach in _ZOOMS:
            if morph.slid.any():
                slides = self._around(morph.slid, allowed, reach)
                morph = self._fitted(allowed, slides, morph.mixed[allowed], whitener)
        return morph

    def _whitener(self, events: Events) -> Floats:
        covariance = self._probes.covariance(events.values, np.abs(events.weights), self._chosen)
        return np.linalg.inv(np.linalg.cholesky(self._noise * covariance)).T

    def _fitted(self, allowed: Integers, slides: _Slides, mixed: Floats, whitener: Floats) -> Morph:
        from scipy.optimize import least_squares  # Slow to import, and seldom needed.

        def morph_at(amounts: Floats) -> Morph:
            both = np.zeros((2, len(self._ends)))
            both[:, allowed] = amounts.reshape(2, -1)
            return Morph(*both)

        def pulls(amounts: Floats) -> Floats:
            morph = morph_at(amounts)
            means = (1 - morph.shares.sum()) * slides.at(morph.slid[allowed])
            means += morph.shares @ self._ends
            ties = (morph.strengths[allowed], morph.mixed[allowed] / 4)
            return np.append((self._observed - means) @ whitener, _RELUCTANCE * np.array(ties))

        low, high = np.transpose([(0, 1)] * len(allowed) + [s[[0, -1]] for s in slides.steps])
        start = np.append(mixed.clip(1e-3, 0.999), (0.55 * low + 0.45 * high)[len(allowed) :])
        # The robust loss keeps a signal, which shows in few probes, from dragging the fit.
        best = least_squares(pulls, start, bounds=(low, high), loss="soft_l1", f_scale=3).x
        return Morph(*(amounts * (amounts > self._least) for amounts in morph_at(best)))

    def _around(self, slid: Floats, allowed: Integers, reach: float) -> _Slides:
        """Slides close to these, among which their joint effect is exact."""
        slides = _Slides(self._slid(slid)[self._chosen], [], [])
        for index in allowed:
            steps = np.unique((slid[index] + reach * np.linspace(-1, 1, 5)).clip(0, 1))
            trials = np.where(np.arange(len(slid)) == index, steps[:, None], slid)
            if slid[index]:
                changes = np.array(list(map(self._slid, trials)))[:, self._chosen] - slides.base
            else:
                steps, changes = _FIRST_STEPS[:2], self._first_slides[index][:2]
            slides.steps.append(steps)
            slides.changes.append(changes)
        return slides

    def _slid(self, amounts: Floats) -> Floats:
        return self._probes.means(*self._morpher.slid(amounts))

    def _telling(self, index: int, end: Floats, slide: Floats) -> Integers:
        """The probes that a variation moves by more than the noise of its events could."""
        nominal, variation = self._morpher.nominal, self._morpher.variations[index]
        if variation.reweights:
            noise = ((variation.sample.shares - nominal.shares) ** 2).sum()
        else:
            noise = 1 / nominal.effective_size + 1 / variation.sample.effective_size
        changes = np.maximum(end**2, (slide**2).max(axis=0))
        n_clear = np.count_nonzero(changes > 2 * math.log(len(changes)) * noise)
        return np.argsort(-changes)[: np.clip(n_clear, *_PROBES_EACH)]
