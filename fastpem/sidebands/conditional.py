"""The density of the other variables, x, at each value of the resonant one, m."""

from dataclasses import dataclass

import numpy as np
import scipy

from fastpem.arrays import Floats, Integers
from fastpem.background.fit import fitted_part
from fastpem.background.transform_choice import normal_scores
from fastpem.bumps.scope import Resonance
from fastpem.events.samples import Sample
from fastpem.kernels.lookup import count_up_to
from fastpem.model.transform import Transform
from fastpem.progress import OnPass
from fastpem.sidebands.dependence import Dependence, growing_fits
from fastpem.sidebands.spectrum import Spectrum

# The polynomials in m get one degree for so many greatest widths, or they could form a peak.
_WIDTHS_PER_DEGREE, _HIGHEST_DEGREE = 2.5, 6
_N_BINS = 32  # Of m, in the fit.
_FEWEST_IN_WIDTH = 8  # Events.
_REACH = 4.0  # Scores are squeezed to within this, or polynomials would follow single events.
_CHECKED_EVENTS = 512


@dataclass(frozen=True, eq=False)
class Conditional:
    """ln p(x | m) = amplitudes(x) . shapes(m) - log_norms(m), up to a function of x alone."""

    transform: Transform
    whitening: Floats
    dependence: Dependence
    shapes: Floats  # (degrees, the spectrum's bins)
    log_norms: Floats

    @classmethod
    def fitted(
        cls,
        data: Sample,
        masses: Floats,
        spectrum: Spectrum,
        resonance: Resonance,
        rng: np.random.Generator,
        on_pass: OnPass,
    ) -> Conditional:
        """`data` are the other variables."""
        transform = normal_scores(fitted_part(data, rng))
        fine = count_up_to(spectrum.edges[1:-1], masses)
        # The terms would follow a peak's own x, and then hold its events in place.
        beside = np.flatnonzero(~spectrum.is_peak[fine])
        rows = rng.permutation(beside if len(beside) >= _N_BINS else len(fine))
        scores, masses, fine = transform.forward(data.values[rows]), masses[rows], fine[rows]
        # Whitening shows a slight difference of two variables, such as an opening angle.
        variances, axes = np.linalg.eigh(scores.T @ scores / len(scores))
        whitening = axes / np.sqrt(variances + 1e-4) @ axes.T
        x = _squeezed(scores @ whitening)

        places = _places(spectrum, resonance)
        shapes = _polynomials(places, spectrum.counts)
        coarse = (places / places[-1] * (_N_BINS - 1e-6)).astype(np.intp)
        bins = np.unique(coarse[fine], return_inverse=True)[1]
        centres, nodes, *means = (
            np.bincount(bins, own) / np.bincount(bins)
            for own in (masses, places[fine], *shapes[:, fine])
        )
        for dependence in growing_fits(x, bins, np.array(means)):
            on_pass(1)
            logs = dependence.log_chances(dependence.amplitudes(x[:_CHECKED_EVENTS]))
            if _is_determined(np.exp(logs), centres, resonance):
                raise ValueError(
                    f"The variables {list(data.variables)} determine {resonance.variable!r} to "
                    "within the width of a resonance, so an event with the same values has no "
                    "sidebands. Leave one of them out, or divide it by the resonant variable."
                )
        if not dependence.is_settled:
            raise ValueError(
                f"{resonance.variable!r} depends on the variables {list(data.variables)} too "
                "sharply for its sidebands to be trusted, as it does at a kinematic limit. Leave "
                "one of them out, or divide it by the resonant variable."
            )
        spline = scipy.interpolate.CubicSpline(nodes, dependence.log_norms(x), bc_type="natural")
        log_norms = spline(places)
        return cls(transform, whitening, dependence, shapes, log_norms)

    def amplitudes(self, events: Floats) -> Floats:
        """(degrees, events)."""
        return self.dependence.amplitudes(
            _squeezed(self.transform.forward(events) @ self.whitening)
        )

    def log_density(self, amplitudes: Floats, bins: Integers) -> Floats:
        return (
            np.einsum("dn,dn->n", amplitudes, self.shapes.take(bins, axis=1)) - self.log_norms[bins]
        )


def _squeezed(scores: Floats) -> Floats:
    return _REACH * np.tanh(scores / _REACH)


def _places(spectrum: Spectrum, resonance: Resonance) -> Floats:
    """Of the bins, in greatest widths. A sparse tail is shortened, to keep polynomials tame."""
    edges, counts, _ = spectrum
    widths = np.diff(edges) / resonance.widest(edges[1:])
    return np.where(counts > 0, np.minimum(widths, counts / _FEWEST_IN_WIDTH), widths).cumsum()


def _polynomials(places: Floats, counts: Floats) -> Floats:
    """Orthonormal under the spectrum, and without the constant: (degrees, bins)."""
    degree = int(np.clip(places[-1] / _WIDTHS_PER_DEGREE, 1, _HIGHEST_DEGREE))
    powers = (2 * places[:, None] / places[-1] - 1) ** np.arange(degree + 1)
    triangle = np.linalg.qr(powers * np.sqrt(counts / counts.sum() + 1e-6)[:, None], mode="r")
    return np.linalg.solve(triangle.T, powers.T)[1:]


def _is_determined(chances: Floats, centres: Floats, resonance: Resonance) -> bool:
    """For most events, x leaves m less than a greatest width, and less than half its own spread."""
    means = centres @ chances
    variances = ((centres[:, None] - means) ** 2 * chances).sum(axis=0)
    least = np.minimum(resonance.widest(means) ** 2, (variances.mean() + means.var()) / 4)
    return bool(np.mean(variances < least) > 0.5)
