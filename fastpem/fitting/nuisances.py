"""The morph of a simulation that describes the data best."""

import math

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.fitting.morphing import Morph, Morpher
from fastpem.fitting.probes import Probes
from fastpem.fitting.starts import draw_rows
from fastpem.kernels.layout import Events

_REFERENCE_EVENTS = 16_384
_SLIDES = np.linspace(0, 1, 7)
_PROBES_EACH = (4, 32)  # The fewest and the most for a variation.
_RELUCTANCE = 0.5  # The pull of a full variation. It settles ties, such as of up against down.
_NEGLIGIBLE = 0.005
_REFINEMENTS = 3


class NuisanceFit:
    """Matches the data's means of the probes that the variations move the most.

    Means of real events, unlike a fitted density, have no error of their own to mistake for one.
    """

    def __init__(self, morpher: Morpher, data: Floats, rng: np.random.Generator) -> None:
        self._morpher, nominal = morpher, morpher.nominal
        samples = [variation.sample for variation in morpher.variations]
        each = _REFERENCE_EVENTS // (len(samples) + 1)
        drawn = [
            sample.values[draw_rows(Events.plain(sample.values, sample.weights), each, rng)]
            for sample in (nominal, *samples)
        ]
        reference = np.vstack([*drawn, data[draw_rows(Events.plain(data), _REFERENCE_EVENTS, rng)]])
        noise = 1 / len(data) + 1 / nominal.effective_size
        self._probes = Probes(reference, max(2 * noise, 4 / _REFERENCE_EVENTS))

        start = self._probes.means(nominal.values, nominal.shares)
        ends = np.array([self._probes.means(s.values, s.shares) for s in samples]) - start
        slides = np.array([self._slide(index, start) for index in range(len(samples))])
        self._chosen = np.unique(
            np.concatenate([self._telling(k, ends[k], slides[k]) for k in range(len(samples))])
        )
        covariance = noise * self._probes.covariance(reference, self._chosen)
        self._whitener = np.linalg.inv(np.linalg.cholesky(covariance)).T
        self._start = start
        self._ends, self._slides = self._in_sigmas(ends), self._in_sigmas(slides)
        self._observed = self._in_sigmas(self._probes.means(data, np.ones(len(data))) - start)

    def best(self, allowed: Integers) -> Morph:
        """The best morph towards the `allowed` variations."""
        from scipy.optimize import least_squares  # Slow to import, and seldom needed.

        def morph_at(amounts: Floats) -> Morph:
            both = np.zeros((2, len(self._ends)))
            both[:, allowed] = amounts.reshape(2, -1)
            return Morph(*both)

        def pulls(amounts: Floats, correction: Floats | float) -> Floats:
            morph = morph_at(amounts)
            slid = self._interpolated(morph.slid) + correction
            means = (1 - morph.shares.sum()) * slid + morph.shares @ self._ends
            return np.append(self._observed - means, _RELUCTANCE * amounts)

        amounts, correction = np.full(2 * len(allowed), 0.3 / len(allowed)), np.zeros(1)
        for _ in range(_REFINEMENTS):
            # The robust loss keeps a signal, which shows in few probes, from dragging the fit.
            amounts = least_squares(
                pulls, amounts, bounds=(0, 1), loss="soft_l1", f_scale=3, args=(correction,)
            ).x
            slid = morph_at(amounts).slid
            exact = self._in_sigmas(self._probes.means(*self._morpher.slid(slid)) - self._start)
            correction = exact - self._interpolated(slid)
        morph = morph_at(amounts)
        # In a large sample even a small part of a variation can matter.
        least = _NEGLIGIBLE / np.maximum(np.linalg.norm(self._ends, axis=1) / 20, 1)
        return Morph(*(amounts * (amounts > least) for amounts in morph))

    def _slide(self, index: int, start: Floats) -> Floats:
        """How the probes' means change as one variation slides: (steps, probes)."""
        alone = np.eye(len(self._morpher.variations))[index]
        means = [self._probes.means(*self._morpher.slid(alone * step)) for step in _SLIDES[1:]]
        return np.array([start, *means]) - start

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

    def _in_sigmas(self, changes: Floats) -> Floats:
        return changes[..., self._chosen] @ self._whitener

    def _interpolated(self, slid: Floats) -> Floats:
        """The change of the means, as if slides were piecewise linear and added up."""
        nearness = (1 - np.abs(slid[:, None] - _SLIDES) / _SLIDES[1]).clip(min=0)
        return np.einsum("ks,ksf->f", nearness, self._slides)
