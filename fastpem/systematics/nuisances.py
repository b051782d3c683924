"""The morph of a simulation that describes the data best."""

import math
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats, Integers
from fastpem.events.subsamples import subsample
from fastpem.kernels.layout import Events
from fastpem.systematics.morphing import Morph, Morpher
from fastpem.systematics.summaries import Probes

_REFERENCE_EVENTS = 2**16
_FINEST_EVENTS = 4
_FIRST_STEPS = np.linspace(0, 1, 7)
_FINEST_ZOOM = 2.0  # In negligible amounts.
_OUTLYING = 4.0  # Larger misfits count less, so that a signal, which shows in few, drags little.
_PROBES_EACH = (4, 32)  # The fewest and the most for a variation.
_LOCAL_PROBES = 4
_RELUCTANCE = 0.4  # The pull of a full variation. It settles ties: up and down, mixed and slid.
_NEGLIGIBLE = 0.05  # Of a standard deviation, and of a variation.


class _Slides(NamedTuple):
    """The readings after sliding, as if each slide were piecewise linear and they added up."""

    base: Floats
    steps: list[Floats]  # For each variation...
    changes: list[Floats]  # ...and at each of its steps, from the base.

    def at(self, amounts: Floats) -> Floats:
        readings = self.base.copy()
        for amount, steps, changes in zip(amounts, self.steps, self.changes, strict=True):
            place = np.interp(amount, steps, np.arange(len(steps)))
            readings += (changes.T @ (1 - np.abs(place - np.arange(len(steps)))).clip(min=0)).T
        return readings

    def of(self, probes: Integers) -> "_Slides":
        return _Slides(self.base[:, probes], self.steps, [c[..., probes] for c in self.changes])


class NuisanceFit:
    """Matches the data in the probes that the variations move the most.

    Real events, unlike a fitted density, have no error of their own to mistake for a variation.
    """

    def __init__(self, morpher: Morpher, data: Floats, rng: np.random.Generator) -> None:
        self._morpher, nominal = morpher, morpher.nominal
        reference = subsample(Events.plain(data), _REFERENCE_EVENTS, rng).values
        self._probes = Probes(reference, _FINEST_EVENTS / len(reference))
        self._sizes = np.array([len(data), nominal.effective_size])

        self._observed = self._probes.read(data, np.ones(len(data)))
        self._start = self._probes.read(nominal.values, nominal.shares)
        samples = [variation.sample for variation in morpher.variations]
        self._ends = np.array([self._probes.read(s.values, s.shares) for s in samples])
        self._first_slides = [
            np.array([self._slid(alone * step) for step in _FIRST_STEPS]) - self._start
            for alone in np.eye(len(samples))
        ]
        self._telling, reaches = zip(*map(self._telling_of, range(len(samples))), strict=True)
        self._least = _NEGLIGIBLE / np.maximum(reaches, 1)

    def best(self, allowed: Integers, mixes: Flags) -> Morph:
        """The best morph towards the `allowed` variations.

        Other weights may both mix and slide. Other events only mix, or only slide, as `mixes` says
        for each: mixing averages the noise of two samples, which the fit would take for a gain.
        """
        moves = np.array([not self._morpher.variations[index].reweights for index in allowed])
        paths = np.array([mixes, ~mixes]) | ~moves
        changes = [self._first_slides[index] for index in allowed]
        slides = _Slides(self._start, [_FIRST_STEPS] * len(allowed), changes)
        probes = np.unique(np.concatenate([self._telling[index] for index in allowed]))
        start = np.zeros((2, len(self._ends)))
        start[:, allowed] = paths * 0.3 / len(allowed)
        morph = self._fitted(allowed, paths, slides, probes, Morph(*start))
        smooth = paths & np.array([np.ones_like(moves), ~moves])
        reach = _FIRST_STEPS[1]
        while morph.slid.any() and reach > _FINEST_ZOOM * self._least[morph.slid > 0].min():
            for index in allowed[moves & (morph.slid[allowed] > 0)]:
                morph, probes = self._stepped(morph, index, reach, probes)
            if smooth.any():
                slides = self._around(morph.slid, allowed, smooth[1], reach)
                morph = self._fitted(allowed, smooth, slides, probes, morph)
            reach /= 3
        return morph

    def _stepped(
        self, morph: Morph, index: int, reach: float, probes: Integers
    ) -> tuple[Morph, Integers]:
        """The best of a few slides of events. Between two, an edge would be blurred."""
        _, trials, readings = self._trials(morph.slid, index, reach * np.linspace(-1, 1, 7))
        squares = self._squared_pulls(readings[len(readings) // 2], readings)
        probes = np.union1d(probes, np.argsort(-squares)[:_LOCAL_PROBES])
        whitener, ends = self._whitener(probes), self._ends[..., probes]
        mixed = [self._mixed(slid[:, probes], morph, ends) for slid in readings]
        misfits = np.array([self._misfits(each, probes, whitener) for each in mixed])
        costs = np.hypot(_OUTLYING, misfits).sum(axis=1)  # That is SciPy's soft_l1.
        return morph._replace(slid=trials[costs.argmin()]), probes

    def _trials(self, slid: Floats, index: int, offsets: Floats) -> tuple[Floats, Floats, Floats]:
        """Steps of one slide, with all the slides and the readings at each."""
        steps = np.unique((slid[index] + offsets).clip(0, 1))
        trials = np.where(np.arange(len(slid)) == index, steps[:, None], slid)
        return steps, trials, np.array([*map(self._slid, trials)])

    def _fitted(
        self, allowed: Integers, paths: Flags, slides: _Slides, probes: Integers, last: Morph
    ) -> Morph:
        from scipy.optimize import least_squares  # Slow to import, and seldom needed.

        slides, ends, whitener = slides.of(probes), self._ends[..., probes], self._whitener(probes)
        is_free = np.zeros((2, len(ends)), dtype=bool)
        is_free[:, allowed] = paths

        def morph_at(amounts: Floats) -> Morph:
            both = np.array(last)
            both[is_free] = amounts
            return Morph(*both)

        def pulls(amounts: Floats) -> Floats:
            morph = morph_at(amounts)
            readings = self._mixed(slides.at(morph.slid[allowed]), morph, ends)
            ties = _RELUCTANCE * np.array([morph.strengths[allowed], morph.mixed[allowed] / 4])
            return np.append(self._misfits(readings, probes, whitener), ties)

        low, high = np.array([[(0, 1)] * len(allowed), [s[[0, -1]] for s in slides.steps]])[paths].T
        margin = 0.02 * (high - low)
        start = np.array(last)[is_free].clip(low + margin, high - margin)
        best = least_squares(pulls, start, bounds=(low, high), loss="soft_l1", f_scale=_OUTLYING).x
        return Morph(*(amounts * (amounts > self._least) for amounts in morph_at(best)))

    def _around(self, slid: Floats, allowed: Integers, is_free: Flags, reach: float) -> _Slides:
        """Slides close to these, among which their joint effect is exact."""
        slides = _Slides(self._slid(slid), [], [])
        for index, free in zip(allowed, is_free, strict=True):
            steps, changes = _FIRST_STEPS[:2], self._first_slides[index][:2] * free
            if free and slid[index]:
                steps, _, readings = self._trials(slid, index, reach * np.linspace(-1, 1, 3))
                changes = readings - slides.base
            slides.steps.append(steps)
            slides.changes.append(changes)
        return slides

    def _telling_of(self, index: int) -> tuple[Integers, float]:
        """The probes that a variation moves the most, and by how many standard deviations in all.

        They are few unless it stands out from the noise of its own events, which they would fit.
        """
        nominal, variation = self._morpher.nominal, self._morpher.variations[index]
        if variation.reweights:
            noise = ((variation.sample.shares - nominal.shares) ** 2).sum()
        else:
            noise = 1 / nominal.effective_size + 1 / variation.sample.effective_size
        moved = np.vstack([self._ends[[index]], self._start + self._first_slides[index]])
        squares = self._squared_pulls(self._start, moved)
        clear = 2 * math.log(len(squares)) * noise / (1 / self._sizes).sum()
        telling = np.argsort(-squares)[: np.clip(np.count_nonzero(squares > clear), *_PROBES_EACH)]
        return telling, math.sqrt(squares[telling].sum())

    def _squared_pulls(self, base: Floats, others: Floats) -> Floats:
        """For each probe, the largest that data with any of the `others` readings would show."""
        every = np.arange(base.shape[1])
        pulls = [
            self._probes.pulls(np.array([other, base]), self._sizes, every) for other in others
        ]
        return np.square(pulls).max(axis=0)

    def _misfits(self, readings: Floats, probes: Integers, whitener: Floats) -> Floats:
        both = np.array([self._observed[:, probes], readings])
        return whitener @ self._probes.pulls(both, self._sizes, probes)

    def _whitener(self, probes: Integers) -> Floats:
        return np.linalg.inv(np.linalg.cholesky(self._probes.covariance(probes)))

    def _slid(self, amounts: Floats) -> Floats:
        return self._probes.read(*self._morpher.slid(amounts))

    @staticmethod
    def _mixed(slid: Floats, morph: Morph, ends: Floats) -> Floats:
        return (1 - morph.shares.sum()) * slid + (ends.T @ morph.shares).T
