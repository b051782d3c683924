"""A digest of all that decides the result of a search, by which shards know each other."""

import hashlib

import numpy as np

from fastpem.arrays import Floats
from fastpem.events.samples import Sample
from fastpem.inference.comparison import Question
from fastpem.systematics.declared.variations import Side
from fastpem.version import __version__


def fingerprint(nominal: Question) -> str:
    parts = [
        (__version__, nominal.seed, nominal.modelling, nominal.settings),
        (nominal.simulation.variables, _exact(nominal.data)),
        (_exact(nominal.simulation.values), _weights_of(nominal.simulation)),
        *((name, v.width, *map(_of_side, v.sides)) for name, v in nominal.variations.items()),
    ]
    if nominal.background is not None:  # The yield is measured over this very mixture.
        mixture = nominal.background.mixture
        parts.append((*map(_rounded, (mixture.proportions, mixture.means, mixture.covariances)),))
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _of_side(side: Side) -> tuple[object, ...]:
    events = None if side.reweights else _exact(side.sample.values)
    return events, _weights_of(side.sample), _rounded(side.rate_ratio)


def _weights_of(sample: Sample) -> tuple[object, ...]:
    origin = sample.origin  # It covers the events that the sample has left out.
    return origin.n_events, _rounded(origin.effective_size), _rounded(sample.weights)


def _exact(values: Floats) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()


def _rounded(numbers: Floats | float) -> str:
    """A sum in which each number counts differently, less the bits that depend on the CPU."""
    factors = np.random.default_rng(0).uniform(-1, 1, np.shape(numbers))
    return f"{np.sum(factors * numbers):.8e}"
