"""Power on the benchmark of multi-width NPLM (arXiv 2408.12296), and on a broad signal."""

from functools import partial

import numpy as np

import fastpem
from benchmarks.studies.common import arguments, best_significance, over_seeds, print_row

# Expected events, mean and width; then NPLM's published probabilities of 3 and of 2 sigma.
PEAKS = {
    "narrow": ((7, 4, 0.01), (0.008, 0.063)),
    "medium": ((18, 4, 0.16), (0.103, 0.314)),
    "wide": ((13, 4, 0.64), (0.007, 0.066)),
    "tail": ((10, 6.4, 0.16), (0.316, 0.581)),
    "bulk": ((90, 1.6, 0.16), (0.659, 0.877)),
}


def signal_events(name, rng):
    if name.startswith("broad"):  # 256 x^2 exp(-8x) over 8 exp(-8x), in units of 1/8.
        return rng.gamma(3, size=rng.poisson(90))
    n_events, mean, width = PEAKS[name][0]
    return rng.normal(mean, width, rng.poisson(n_events))


def experiment(name, seed):
    """With 2,222 toys, a count of at most 2 is exactly the one-sided 3 sigma."""
    rng = np.random.default_rng([seed, 2])
    data = np.append(rng.exponential(size=rng.poisson(2000)), signal_events(name, rng))
    simulation = rng.exponential(size=200_000)
    options = {"mismodelling": None} if name == "broad-trusted" else {}
    result = fastpem.search(
        simulation, data, **options, expected_background=2000, n_toys=2222, rng=seed
    )
    return result.significance, best_significance(result)


if __name__ == "__main__":
    options = arguments(__doc__, 200, [*PEAKS, "broad", "broad-trusted"])
    print_row("signal", "P(Z > 3)", "NPLM", "P(Z > 2)", "NPLM", "median Z")
    for name in options.names:
        counted, best = np.transpose(over_seeds(partial(experiment, name), options.seeds))
        three, two = PEAKS[name][1] if name in PEAKS else ("", "")
        ours = [f"{np.mean(counted > z):.3f}" for z in (3, 2)]
        print_row(name, ours[0], three, ours[1], two, f"{np.median(best):.2f}")
