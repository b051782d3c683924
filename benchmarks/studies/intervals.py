"""How often the 68% interval and the 95% upper limit cover the expected yield.

Without a signal, 68% of the limits should lie within the expected band of one sigma.
"""

from functools import partial

import numpy as np

import fastpem
from benchmarks.studies.backgrounds import falling, steep_weights
from benchmarks.studies.common import arguments, over_seeds, print_row


def exponential(rng, size):
    return rng.exponential(size=(size, 1))


def gaussian(rng, size):
    return rng.normal(size=(size, 3))


def peak(means, widths):
    return lambda rng, size: rng.normal(means, widths, (size, len(means)))


# The background, the simulation's size, the signal and its clear yield. There are 3,000 events of
# background in the data.
CASES = {
    "peak": (exponential, 60_000, peak([2.0], [0.1]), 150),
    "peak-small-simulation": (exponential, 3000, peak([2.0], [0.1]), 150),
    "peak-tiny-simulation": (exponential, 300, peak([3.0], [0.1]), 150),
    "tail": (exponential, 60_000, peak([6.0], [0.4]), 60),
    "broad": (exponential, 60_000, peak([3.0], [0.5]), 300),
    "two-variables": (falling, 20_000, peak([2.0, 4.0], [0.15, 0.3]), 100),
    "three-variables": (gaussian, 20_000, peak([1.5, -1.0, 1.0], [0.3, 0.3, 0.4]), 120),
    "weighted": (falling, None, peak([2.0, 4.0], [0.15, 0.3]), 100),
}


def searched(name, share, seed):
    background, size, signal, clear = CASES[name]
    rng = np.random.default_rng([seed, 3])
    data = np.vstack([background(rng, 3000), signal(rng, rng.poisson(share * clear))])
    (simulation, _), options = (
        ((background(rng, size), 0), {}) if size else steep_weights(rng, 9000)
    )
    result = fastpem.search(simulation, data, n_toys=0, rng=seed, **options)
    limit = fastpem.upper_limit(result, simulation, data, signal(rng, 2000), rng=seed, **options)
    band = limit.expected_band[1::2]
    return result.signal.n_signal, *result.signal.n_signal_interval, limit.n_signal, *band


if __name__ == "__main__":
    options = arguments(__doc__, 200, CASES)
    covers = ("interval covers", "limit covers", "of a fifth")
    print_row("case", "yield", "mean estimate", *covers, "in the band, of none")
    for name in options.names:
        truth = CASES[name][-1]
        (estimates, low, high, limits, *_), faint, none = (
            np.transpose(over_seeds(partial(searched, name, share), options.seeds))
            for share in (1, 0.2, 0)
        )
        covered = ((low <= truth) & (truth <= high), truth <= limits, truth / 5 <= faint[3])
        in_band = (none[4] <= none[3]) & (none[3] <= none[5])
        shares = (f"{c.mean():.1%}" for c in (*covered, in_band))
        print_row(name, truth, f"{estimates.mean():.1f}", *shares)
