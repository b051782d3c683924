"""How the resonant variable m depends on the others, x, in a model that cannot wiggle in m.

p(m | x) is proportional to exp(a(m) + a sum of terms), where a term is a polynomial in m times
polynomials in some of x. Terms join for as long as the events show that they are needed, so the
model's errors stay below the noise of any number of events.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.special import factorial

from fastpem.arrays import Floats, Integers

type Term = tuple[int, ...]  # The degree in m, and then that in each of x.

_HIGHEST_DEGREE = 8  # In one of x.
_PRICE = 10.0  # Of a term, in deviance.
_ADDED_AT_ONCE = 8
_MOST_TERMS = 160
_MOST_ROUNDS = 60  # On one number of events.
_FIRST_EVENTS = 8192  # Most terms are found on a part of the events, which grows fourfold.
_CHUNK = 2048
_LEAST_LOG = -60.0  # An exponential that underflows is slow.


@dataclass(frozen=True, eq=False)
class Dependence:
    shapes: Floats  # (degrees, bins): the polynomials in m
    offsets: Floats  # (bins,): a(m)
    terms: tuple[Term, ...]
    coefficients: Floats
    is_settled: bool = False  # No step and no further term promises a significant gain.

    @cached_property
    def weights(self) -> Floats:
        """The coefficients, by the degree in m: (degrees, terms)."""
        degrees = np.array(self.terms)[:, 0]
        return np.where(degrees == np.arange(len(self.shapes))[:, None], self.coefficients, 0)

    def amplitudes(self, x: Floats) -> Floats:
        """Of each polynomial in m, for each event: (degrees, events)."""
        return np.hstack([self.weights @ products for _, products in _products(x, self.terms)])

    def log_chances(self, amplitudes: Floats) -> Floats:
        """ln p(bin | x): (bins, events)."""
        logs = self.shapes.T @ amplitudes + self.offsets[:, None]
        return logs - _log_sum(logs)

    def log_norms(self, x: Floats) -> Floats:
        """ln p(bin) - a(bin) among events with these `x`, up to a constant."""
        amplitudes = self.amplitudes(x)
        parts = [_log_sum(self.log_chances(amplitudes[:, rows]).T) for rows in _chunks(len(x))]
        return _log_sum(np.array(parts)) - self.offsets


def growing_fits(x: Floats, bins: Integers, shapes: Floats) -> Iterator[Dependence]:
    """Ever better models, of which the last `is_settled` unless the terms cannot follow the events.

    The events are in random order, and their `x` are uncorrelated, with variances of 1.
    """
    terms = tuple((degree, *[0] * x.shape[1]) for degree in range(len(shapes)))
    model = Dependence(shapes, np.log(np.bincount(bins)), terms, np.zeros(len(terms)))
    n_stages = 1 + max(0, int(math.log(len(x) / _FIRST_EVENTS, 4)))
    for size in len(x) // 4 ** np.arange(n_stages)[::-1]:
        for _ in range(_MOST_ROUNDS):
            yield (model := _improved(model, x[:size], bins[:size]))
            if model.is_settled or len(model.terms) > _MOST_TERMS:
                break
        if not model.is_settled:
            return


class _Sums(NamedTuple):
    """Over events: of the present terms, and then of some others."""

    deviance: float
    slopes: Floats  # Of the log-likelihood.
    information: Floats  # (terms, present terms)
    own_information: Floats  # Each term's with itself.

    def solve(self, right: Floats, damping: Floats | float = 0.0) -> Floats:
        n = self.information.shape[1]
        return np.linalg.solve(self.information[:n] + np.eye(n) * (1 + damping), right)


def _improved(model: Dependence, x: Floats, bins: Integers) -> Dependence:
    """With the terms of the best score tests, and after one step of Newton's method."""
    n, others = len(model.terms), _neighbours(model.terms, len(model.shapes))
    sums = _sums(model, others, x, bins)
    promise, cross = sums.slopes[:n] @ sums.solve(sums.slopes[:n]), sums.information[n:]
    fitted = sums.solve(cross.T)
    slopes = sums.slopes[n:] - sums.slopes[:n] @ fitted
    gains = slopes**2 / (sums.own_information[n:] + 1 - np.einsum("qa,aq->q", cross, fitted))
    # Far from the optimum, a score test overrates a term.
    best = [k for k in np.argsort(-gains)[:_ADDED_AT_ONCE] if gains[k] > max(_PRICE, promise / 4)]
    model = replace(model, is_settled=not best and bool(promise < _PRICE + n))
    if best:
        terms, coefficients = (others[k] for k in best), np.pad(model.coefficients, (0, len(best)))
        model = replace(model, terms=(*model.terms, *terms), coefficients=coefficients)
        sums = _sums(model, (), x, bins)

    # Damping holds back most the terms that are large in a sparse tail, where steps overshoot.
    sizes = (model.shapes**2).mean(axis=1)[np.array(model.terms)[:, 0]]
    for damping in 0.01 * 8.0 ** np.arange(10):
        step = sums.solve(sums.slopes[: len(sizes)], damping * sizes)
        trial = replace(model, coefficients=model.coefficients + step)
        amplitudes = trial.amplitudes(x)
        parts = (_deviance(trial.log_chances(amplitudes[:, r]), bins[r]) for r in _chunks(len(x)))
        if sum(parts) < sums.deviance:
            return trial
    return model


def _sums(model: Dependence, others: tuple[Term, ...], x: Floats, bins: Integers) -> _Sums:
    shapes, n, degrees = model.shapes, len(model.terms), np.array(model.terms + others)[:, 0]
    pairs, totals = shapes[:, None] * shapes, list[Any]([0.0] * len(_Sums._fields))
    for rows, products in _products(x, model.terms + others):
        logs = model.log_chances(model.weights @ products[:n])
        chances = np.exp(logs.clip(min=_LEAST_LOG))
        means = shapes @ chances
        covariances = pairs @ chances - means[:, None] * means
        residuals = shapes[:, bins[rows]] - means
        table = np.empty((len(degrees), n + 2))
        for degree, covariance in enumerate(covariances):
            own = products[degrees == degree]
            partners = np.vstack([products[:n] * covariance[degrees[:n]], residuals[degree]])
            table[degrees == degree] = np.column_stack(
                [own @ partners.T, own**2 @ covariance[degree]]
            )
        parts = _deviance(logs, bins[rows]), table[:, n], table[:, :n], table[:, -1]
        totals = [total + part for total, part in zip(totals, parts, strict=True)]
    return _Sums._make(totals)


def _deviance(log_chances: Floats, bins: Integers) -> float:
    return float(-2 * np.take_along_axis(log_chances, bins[None], 0).sum())


def _neighbours(terms: tuple[Term, ...], n_shapes: int) -> tuple[Term, ...]:
    """One degree is raised by 1 or 2. A term in m alone may also take two variables at once."""
    units = np.eye(len(terms[0]), dtype=np.intp)
    raised = np.array(terms)[:, None] + np.vstack([units, 2 * units])
    pairs = [first + second for first, second in itertools.combinations(units[1:], 2)]
    found = np.vstack([*raised, *pairs])
    found = found[(found[:, 0] < n_shapes) & (found.max(axis=1) <= _HIGHEST_DEGREE)]
    return tuple(sorted(set(map(tuple, found.tolist())) - set(terms)))


def _log_sum(logs: Floats) -> Floats:
    """Down each column. SciPy's takes several times as long."""
    highest = logs.max(axis=0)
    return np.asarray(highest + np.log(np.exp((logs - highest).clip(min=_LEAST_LOG)).sum(axis=0)))


def _chunks(n_events: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, n_events, _CHUNK))


def _products(x: Floats, terms: tuple[Term, ...]) -> Iterator[tuple[slice, Floats]]:
    """Each term's product of Hermite polynomials in x, for a chunk of events: (terms, events)."""
    degrees, places = np.unique(np.array(terms)[:, 1:], axis=0, return_inverse=True)
    norms = factorial(np.arange(degrees.max() + 1))[:, None] ** -0.5
    for rows in _chunks(len(x)):
        products = np.ones((len(degrees), len(x[rows])))
        for values, own in zip(x[rows].T, degrees.T, strict=True):
            products[own > 0] *= (norms * hermevander(values, len(norms) - 1).T)[own[own > 0]]
        yield rows, products[places]
