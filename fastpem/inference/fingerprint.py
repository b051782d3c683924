"""A digest of all that decides the result of a search, by which shards know each other."""

import hashlib

import numpy as np

from fastpem.arrays import Floats
from fastpem.events.samples import Sample
from fastpem.inference.comparison import Question
from fastpem.systematics.variations import Variation
from fastpem.version import __version__


def fingerprint(nominal: Question, variations: dict[str, Variation]) -> str:
    parts = [
        (__version__, nominal.seed, nominal.modelling, nominal.settings),
        (nominal.simulation.variables, _exact(nominal.data)),
        (_exact(nominal.simulation.values), _weights_of(nominal.simulation)),
        *(_of_variation(name, variation) for name, variation in variations.items()),
    ]
    if nominal.background is not None:  # The yield is measured over this very mixture.
        mixture = nominal.background.mixture
        parts.append((*map(_rounded, (mixture.proportions, mixture.means, mixture.covariances)),))
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _of_variation(name: str, variation: Variation) -> tuple[object, ...]:
    events = None if variation.reweights else _exact(variation.sample.values)
    return name, events, _weights_of(variation.sample), _rounded(variation.rate_ratio)


def _weights_of(sample: Sample) -> tuple[object, ...]:
    origin = sample.origin  # It covers the events that the sample has left out.
    return origin.n_events, _rounded(origin.effective_size), _rounded(sample.weights)


def _exact(values: Floats) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()


def _rounded(numbers: Floats | float) -> str:
    """A sum in which each number counts differently, less the bits that depend on the CPU."""
    factors = np.random.default_rng(0).uniform(-1, 1, np.shape(numbers))
    return f"{np.sum(factors * numbers):.8e}"
