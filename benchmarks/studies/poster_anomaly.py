"""The signal's share in the poster's first example, where it is 5%."""

from functools import partial

import numpy as np

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row

SETTINGS = [
    ("fit_signal", "standardize", "full"),
    ("fit_signal", "normal_scores", "full"),
    ("fit_joint", "standardize", "full"),
    ("fit_joint", "normal_scores", "full"),
    ("fit_joint", "normal_scores", "diag"),
    ("fit_joint", "normal_scores", "tied"),
]


def experiment(call, transform, covariance, seed):
    simulation, data, _ = fastpem.datasets.poster_anomaly(rng=[seed, 4])
    options = {"covariance": covariance, "rng": seed}
    if call == "fit_joint":
        signal = fastpem.fit_joint(simulation, data, transform=transform, **options)
    else:
        background = fastpem.fit_background(simulation, transform=transform, **options)
        signal = fastpem.fit_signal(data, background, **options)
    return signal.fraction, np.ptp(signal.n_signal_interval) / 2 / len(data)


if __name__ == "__main__":
    seeds = arguments(__doc__, 10).seeds
    print_row("call", "transform", "covariance", "mean λ", "mean error", "within 3 errors")
    for setting in SETTINGS:
        fractions, errors = np.transpose(over_seeds(partial(experiment, *setting), seeds))
        within = f"{np.sum(np.abs(fractions - 0.05) < 3 * errors)} of {len(errors)}"
        print_row(*setting, f"{fractions.mean():.4f}", f"{errors.mean():.4f}", within)
