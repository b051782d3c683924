"""CLs where the events are too few for the asymptotic formulae.

The statistic is the log-likelihood ratio of two fits to the data: at the tested yield, and at the
likeliest smaller one. It is linear in the counts, so a Fourier transform gives what infinitely
many toys would.
"""

from itertools import repeat
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.interpretation.limits.counts import Counts, Fits

_N_PLACES, _REACH, _LONGEST_JUMP = 2048, 10.0, 3.0  # The last two are in standard deviations.
_MANY, _SHORTEST_JUMP = 30, 12  # So many events, of fewer places each, have a Gaussian sum.
_TIE = 1 / 3  # Noise below this share of one event's jump only breaks ties, and is left out.
_LEAST_CLB = 1e-9  # The transform's rounding hides smaller ones.
_NEGLIGIBLE = -40.0  # The log of a wave's amplitude. Most are below it, and need no exponential.
_PLACES = np.arange(float(_N_PLACES))
_FREQUENCIES = 2 * np.pi * np.fft.rfftfreq(_N_PLACES)


class _Distributions(NamedTuple):
    """The distributions of the statistic less its measured value, with each yield and with none."""

    lowest: Floats  # (2, yields, 1): the statistic at the first place
    cumulative: Floats  # (2, yields, places)

    def cls(self, statistics: Floats) -> Floats:
        """CLs at the `statistics` (yields, any). One place more counts as a tie."""
        with_signal, without = (
            np.array([*map(np.interp, statistics + 1 - lowest, repeat(_PLACES), cumulative)])
            for lowest, cumulative in zip(*self, strict=True)
        )
        return np.where(without > _LEAST_CLB, with_signal / without.clip(min=_LEAST_CLB), np.nan)


def observed_cls(fits: Fits, measured: Counts) -> Floats:
    """The observed CLs at each yield but the first, which is 0: (yields, 1)."""
    cls = _distributions(fits, measured).cls(np.zeros((len(fits.yields) - 1, 1)))
    # Far below the background, CLs tends to the likelihood ratio from below.
    ratios = np.exp((fits.costs[0] - fits.costs[1:, None]).clip(max=0))
    return np.where(np.isnan(cls), ratios, cls)


def expected_cls(fits: Fits, asimov: Counts, levels: Floats) -> Floats:
    """CLs where the statistic is at some quantiles of pure background: (yields, levels)."""
    found = _distributions(fits, asimov)
    quantiles = (found.cumulative[1, :, None] < levels[:, None]).sum(axis=-1)
    return found.cls(found.lowest[1] + quantiles)


def _distributions(fits: Fits, measured: Counts) -> _Distributions:
    counts, pulls = fits.expected.counts.reshape(len(fits.yields), -1), fits.expected.pulls
    tested = np.arange(1, len(counts))
    rivals, hypotheses = np.minimum(tested - 1, fits.costs.argmin()), np.array([tested, 0 * tested])
    means, seen = counts[hypotheses], measured.counts.ravel()
    jumps, slopes = np.log(counts[tested] / counts[rivals]), pulls[tested] - pulls[rivals]

    # The lattice's step is the unit of the statistic from here on.
    variances = (means * jumps**2).sum(axis=-1).max(axis=0) + (slopes**2).sum(axis=-1)
    deviations = np.sqrt(variances)[:, None] + 1e-100
    per_deviation = _N_PLACES / (2 * _REACH)
    jumps = (jumps / deviations).clip(-_LONGEST_JUMP, _LONGEST_JUMP) * per_deviation
    slopes *= per_deviation / deviations
    short = np.where((np.abs(jumps) < _SHORTEST_JUMP) & (means[0] > _MANY), jumps, 0)
    long = np.rint(jumps - short).astype(np.intp)

    noise = (means * short**2).sum(axis=-1) + (slopes**2).sum(axis=-1)
    drift = ((means - seen) * short).sum(axis=-1)
    drift += ((pulls[hypotheses] - measured.pulls) * slopes).sum(axis=-1)
    moments = [(means[0] * np.abs(long) ** k).sum(axis=-1) for k in (2, 3)]
    is_felt = np.sqrt(noise[0]) * moments[0] >= _TIE * moments[1]

    # Each count is a Poisson number of jumps, and the noise is very many jumps of one place.
    rates = np.zeros((2, len(tested), _N_PLACES))
    np.add.at(rates, (*np.indices(means.shape)[:2], long), means * (long != 0))
    rates[..., 1] = rates[..., -1] = noise * is_felt / 2
    lowest = np.rint((means * long).sum(axis=-1)) - _N_PLACES // 2
    cumulative = _compound_poisson(rates, lowest[..., None])
    return _Distributions((lowest + drift * is_felt - long @ seen)[..., None], cumulative)


def _compound_poisson(rates: Floats, lowest: Floats) -> Floats:
    """The cumulative distribution, from `lowest` on, of a sum of jumps with a rate for each length.

    The arrays are reused, since fresh memory would cost as much as the transforms.
    """
    waves = np.fft.rfft(rates)
    waves.real -= rates.sum(axis=-1, keepdims=True)
    waves.imag += lowest % _N_PLACES * _FREQUENCIES
    matters = waves.real > _NEGLIGIBLE
    np.exp(waves, out=waves, where=matters)
    waves *= matters
    return np.fft.irfft(waves, out=rates).cumsum(axis=-1, out=rates)
