"""A signal between two clusters of background, which stands out along no single variable."""

from functools import partial

import numpy as np

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row

N_OBSERVED, N_SIGNAL, N_TELLING, N_NOISE = 500, 50, 8, 8
CASES = {
    f"{name}-{n_simulated}": (n_simulated, is_rotated, scale)
    for name, is_rotated, scale in (
        ("plain", False, 1),
        ("rotated-narrow", True, 0.5),
    )
    for n_simulated in (500, 10_000)
}


def samples(name, seed):
    """The clusters lie at ±2 in the first 8 variables, or as far out along a random direction."""
    (n_simulated, is_rotated, scale), rng = CASES[name], np.random.default_rng([seed, 16])
    direction = rng.standard_normal(N_TELLING) if is_rotated else np.ones(N_TELLING)
    centre = 2 * direction / np.sqrt(np.mean(direction**2))

    def events(n, signal_share):
        x = rng.standard_normal((n, N_TELLING + N_NOISE))
        sides = rng.choice([-1, 1], n) * (rng.random(n) >= signal_share)
        x[:, :N_TELLING] = scale * (x[:, :N_TELLING] + np.outer(sides, centre))
        return x

    return events(n_simulated, 0), events(N_OBSERVED, N_SIGNAL / N_OBSERVED)


def outcome(signal):
    low, high = signal.n_signal_interval
    return signal.n_signal, low <= N_SIGNAL <= high, max(signal.selected_variables) < N_TELLING


def experiment(name, n_toys, seed, rng=None):
    events, rng = samples(name, seed), seed if rng is None else rng
    result = fastpem.search(*events, n_toys=n_toys, rng=rng)
    joint = fastpem.fit_joint(*events, rng=rng)
    return result.is_bound, *outcome(result.signal), *outcome(joint)


def summary(yields, is_covered, is_clean):
    return f"{np.median(yields):.1f}", f"{is_covered.mean():.0%}", int(is_clean.sum())


if __name__ == "__main__":
    options = arguments(__doc__, 20, CASES)
    columns = ("median yield", "covered", "no noise named")
    print_row(
        "case", "no toy of 1,000", *columns, "fit_joint", *columns[1:], "20 seeds", "fit_joint"
    )
    for name in options.names:
        found = np.transpose(over_seeds(partial(experiment, name, 1000), options.seeds))
        again = np.transpose(
            over_seeds(partial(experiment, name, 0, options.first_seed), range(20))
        )
        spans = (f"{yields.min():.1f} to {yields.max():.1f}" for yields in again[[1, 4]])
        print_row(name, int(found[0].sum()), *summary(*found[1:4]), *summary(*found[4:]), *spans)
