"""A fit to the counts of a histogram: a smooth background, and peaks."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastpem.arrays import Floats

_MOST_STEPS = 50
LEAST_MEAN = 1e-3  # Events in a bin. One event where none is expected must not rule a fit.


@dataclass(frozen=True, eq=False)
class CountFit:
    """Poisson counts with the means exp(offsets + a sum of smooth terms) + a sum of peaks."""

    counts: Floats
    offsets: Floats
    smooth: Floats  # (terms, bins)
    peaks: Floats
    coefficients: Floats
    price: float = 0.0  # Of all its terms.

    @classmethod
    def of(cls, counts: Floats, sizes: Floats, smooth: Floats) -> CountFit:
        """Without peaks, in bins of these `sizes`."""
        offsets, none = np.log(sizes / sizes.sum() * max(counts.sum(), 1)), smooth[:0]
        return cls(counts, offsets, smooth, none, np.zeros(len(smooth))).maximised()

    @cached_property
    def means(self) -> tuple[Floats, Floats]:
        """The background's, and the whole ones."""
        smooth, peaks = np.split(self.coefficients, [len(self.smooth)])
        background = np.exp((self.offsets + smooth @ self.smooth).clip(-60, 60))
        return background, np.maximum(background + peaks @ self.peaks, background / 2) + LEAST_MEAN

    @cached_property
    def deviance(self) -> float:
        """Up to a constant."""
        return float(2 * np.sum(self.means[1] - self.counts * np.log(self.means[1])))

    def with_term(self, term: Floats) -> CountFit:
        coefficients = np.insert(self.coefficients, len(self.smooth), 0)
        return replace(
            self, smooth=np.vstack([self.smooth, term]), coefficients=coefficients
        ).maximised()

    def with_peak(self, shapes: Floats) -> CountFit:
        coefficients = np.append(self.coefficients, np.zeros(len(shapes)))
        return replace(
            self, peaks=np.vstack([self.peaks, shapes]), coefficients=coefficients
        ).maximised()

    def maximised(self) -> CountFit:
        """By Fisher scoring, with steps that are halved until they gain."""
        fit = self
        for _ in range(_MOST_STEPS):
            step = np.linalg.lstsq(*fit._whitened())[0]
            trials = (replace(fit, coefficients=fit.coefficients + step / 2**k) for k in range(30))
            earlier, fit = fit, next((own for own in trials if own.deviance < fit.deviance), fit)
            if earlier.deviance - fit.deviance < 0.01:
                break
        return fit

    def scores(self, changes: Floats) -> Floats:
        """The signed root of the deviance that each change of the means would gain."""
        (slopes, residuals), deviations = self._whitened(), np.sqrt(self.means[1])
        axes = np.linalg.qr(slopes)[0]
        whole, fitted = changes**2 @ deviations**-2, changes @ (axes / deviations[:, None])
        scores = changes @ (residuals / deviations) - fitted @ (residuals @ axes)
        left = np.abs(whole - (fitted**2).sum(axis=1)) + 1e-9 * whole + 1e-300
        return np.asarray(scores / np.sqrt(left))

    def _whitened(self) -> tuple[Floats, Floats]:
        """The means' slopes in the coefficients, and the residuals, in standard deviations."""
        background, means = self.means
        slopes, deviations = np.vstack([self.smooth * background, self.peaks]), np.sqrt(means)
        return (slopes / deviations).T, (self.counts - means) / deviations
