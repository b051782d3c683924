"""Limits and their bands on binned problems, over those of exact CLs or of pyhf."""

import itertools
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.stats import norm, poisson

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row

N_SIMULATED = 200_000  # Their noise is negligible beside that of the smaller problems.


class Problem(NamedTuple):
    background: np.ndarray
    signal: np.ndarray  # Its shares.
    uncertainty: float = 0.0  # Of the total.
    tilt: float = 0.0  # Per bin, at one standard deviation.

    @property
    def is_exact(self):
        return not (self.uncertainty or self.tilt)

    @property
    def changes(self):
        return self.tilt * (np.arange(len(self.signal)) - 3)


def peak_on_a_slope(total, n_bins, *systematics):
    bins = np.arange(n_bins)
    background, signal = np.exp(-3 * bins / n_bins), np.exp(-((bins - 0.6 * n_bins) ** 2) / 2)
    return Problem(total * background / background.sum(), signal / signal.sum(), *systematics)


PROBLEMS = {
    "3": Problem(np.array([2.0, 1.0]), np.array([0.2, 0.8])),
    "15": Problem(np.array([10.0, 4.0, 1.0]), np.array([0.1, 0.4, 0.5])),
    "200": peak_on_a_slope(200, 6, 0.1),
    "1000": peak_on_a_slope(1000, 10, np.inf),
    "10000": peak_on_a_slope(10_000, 12, 0.05, 0.02),
}


def events(counts, rng):
    return {"bin": rng.permutation(np.arange(len(counts), dtype=float).repeat(counts))}


def with_fastpem(problem, counts, rng, confidence=0.95):
    """The observed limit, and then the band."""
    total = problem.background.sum()
    simulation = events(np.rint(N_SIMULATED * problem.background / total).astype(int), rng)
    changes = problem.changes[simulation["bin"].astype(int)]
    simulation |= {"up": 1 + changes, "down": 1 - changes}
    samples = simulation, events(counts, rng)
    result = fastpem.search(
        *samples,
        variations={"tilt": fastpem.UpDown("up", "down")} if problem.tilt else None,
        expected_background=(total, total * problem.uncertainty)
        if problem.uncertainty < np.inf
        else None,
        mismodelling=None,
        n_toys=0,
        rng=rng,
    )
    signal = events(np.rint(100_000 * problem.signal).astype(int), rng)
    limit = fastpem.upper_limit(result, *samples, signal, confidence=confidence, rng=rng)
    return np.array([limit.n_signal, *limit.expected_band])


def exact(problem, counts, confidence=0.95):
    """By the sum over all outcomes, with the likelihood ratio of LEP's searches."""
    background, signal = problem[:2]
    outcomes = np.array([*itertools.product(*(range(int(2 * b) + 22) for b in background))])
    without = poisson.pmf(outcomes, background).prod(axis=1)

    def excess(n_signal, level):
        weights = np.log1p(n_signal * signal / background)
        statistics = outcomes @ weights
        edge = counts @ weights
        if level is not None:
            edge = np.quantile(statistics, level, weights=without, method="inverted_cdf")
        own = statistics <= edge + 1e-9
        ratios = np.exp(statistics[own] - n_signal)
        return np.average(ratios, weights=without[own]) - (1 - confidence)

    levels = [None, *norm.cdf(np.arange(-2, 3))]
    return np.array([brentq(excess, 0.01, 60, (level,), xtol=1e-3) for level in levels])


def with_pyhf(problem, counts, confidence=0.95):
    """By its asymptotic formulae, with the simulation's noise."""
    background, signal, uncertainty, _ = problem
    with warnings.catch_warnings(action="ignore"):  # Its dependencies warn of deprecations.
        import pyhf

        ends = {"hi": np.exp(uncertainty), "lo": np.exp(-uncertainty)}
        size = ("normsys", ends) if uncertainty < np.inf else ("normfactor", None)
        up, down = (background * (1 + side * problem.changes) for side in (1, -1))
        noise = np.sqrt(background * background.sum() / N_SIMULATED)
        modifiers = [
            {"name": kind, "type": kind, "data": data}
            for kind, data in (
                size,
                ("histosys", {"hi_data": up.tolist(), "lo_data": down.tolist()}),
                ("staterror", noise.tolist()),
            )
        ]
        unit, strength = (
            np.sqrt(background.sum()),
            {"name": "mu", "type": "normfactor", "data": None},
        )
        samples = [
            {"name": "background", "data": background.tolist(), "modifiers": modifiers},
            {"name": "signal", "data": (unit * signal).tolist(), "modifiers": [strength]},
        ]
        model = pyhf.Model({"channels": [{"name": "all", "samples": samples}]})
        observed, band = pyhf.infer.intervals.upper_limits.upper_limit(
            [*counts, *model.config.auxdata], model, np.geomspace(0.2, 6, 45), 1 - confidence
        )
    return unit * np.array([observed, *band])


def ratios(name, seed):
    problem, rng = PROBLEMS[name], np.random.default_rng([seed, 19])
    while (counts := rng.poisson(problem.background)).sum() < 2:  # A search needs two events.
        pass
    reference = exact if problem.is_exact else with_pyhf
    return with_fastpem(problem, counts, rng) / reference(problem, counts)


if __name__ == "__main__":
    options = arguments(__doc__, 10, PROBLEMS)
    print_row("events", "beside", "observed", "-2 sigma", "-1", "median", "+1", "+2")
    for name in options.names:
        found = np.transpose(over_seeds(partial(ratios, name), options.seeds))
        ranges = (f"{own.min():.2f} to {own.max():.2f}" for own in found)
        print_row(name, "exact" if PROBLEMS[name].is_exact else "pyhf", *ranges)
