"""The yield of signals that are no Gaussians, each at about 8 sigma, and the place of a deficit."""

from functools import partial

import numpy as np

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row


def falling(rng, n):
    return rng.exponential(size=(n, 1))


def round_(rng, n):
    return rng.standard_normal((n, 3))


def _radiative(rng, n):
    return rng.normal(2, 0.05, n) - rng.exponential(0.25, n) * (rng.random(n) < 0.4)


def _ridge(rng, n):
    x = rng.standard_normal(n)
    return np.column_stack([x, rng.normal(0.99 * x, 0.14)])


def _ring(rng, n):
    radius, angle = rng.normal(2, 0.05, n), rng.uniform(0, 2 * np.pi, n)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


# The background, its number of observed events, the signal's first variables, and its yield.
OUTLINES = {
    "peak": (falling, 12_000, lambda rng, n: rng.normal(2, 0.1, n), 200),
    "edge": (falling, 12_000, lambda rng, n: 2 * np.sqrt(rng.random(n)), 600),
    "radiative-tail": (falling, 12_000, _radiative, 220),
    "long-tail": (falling, 12_000, lambda rng, n: 3 + rng.exponential(2, n), 110),
    "far-tail": (round_, 2000, lambda rng, n: 2.8 + rng.exponential(size=n), 20),
    "ridge": (round_, 2000, _ridge, 200),
    "ring": (round_, 2000, _ring, 120),
}
WINDOW = (1.0, 1.34)  # Of 10,000 falling events it should hold 1,060.


def samples(name, seed):
    (background, n_observed, signal, n_signal), rng = (
        OUTLINES[name],
        np.random.default_rng([seed, 5]),
    )
    n_signal = rng.poisson(n_signal)
    data, events = (
        background(rng, n_observed + n_signal),
        signal(rng, n_signal).reshape(n_signal, -1),
    )
    data[:n_signal, : events.shape[1]] = events
    return background(rng, 10 * n_observed), data


def experiment(name, seed):
    signal = fastpem.search(*samples(name, seed), n_toys=0, rng=seed).signal
    low, high = signal.n_signal_interval
    return (
        signal.n_signal,
        low <= OUTLINES[name][-1] <= high,
        signal.is_core,
        len(signal.components),
    )


def deficit(seed):
    """Whether 380 missing events are reported at their place, their number, and the p-value."""
    rng = np.random.default_rng([seed, 6])
    simulation, data = rng.exponential(size=(100_000, 3)), rng.exponential(size=(10_000, 3))
    inside = np.flatnonzero((WINDOW[0] < data[:, 0]) & (data[:, 0] < WINDOW[1]))
    result = fastpem.search(simulation, np.delete(data, inside[:380], axis=0), n_toys=99, rng=seed)
    found = [
        d.n_events
        for d in result.agreement.differences
        if d.kind == "deficit" and WINDOW[0] < d.location.get(0, 0) < WINDOW[1]
    ]
    return bool(found) and result.agreement.is_bound, sum(found), result.p_value


if __name__ == "__main__":
    options = arguments(__doc__, 60, OUTLINES)
    print_row("signal", "events", "median yield", "covered", "called a core", "median components")
    for name in options.names:
        yields, *shares, counts = np.transpose(over_seeds(partial(experiment, name), options.seeds))
        cells = f"{np.median(yields):.0f}", *(f"{own.mean():.0%}" for own in shares)
        print_row(name, OUTLINES[name][-1], *cells, f"{np.median(counts):g}")
    is_found, sizes, p_values = np.transpose(over_seeds(deficit, options.seeds))
    print(
        f"The deficit is found in {is_found.sum():.0f} of {len(sizes)}, as {np.median(sizes):.0f} "
        f"events. An excess has p <= 0.05 in {np.sum(p_values <= 0.05)}."
    )
