"""Two variations at once: false alarms, the pulls, a peak on top, and the cost of many."""

import time
from functools import partial

import numpy as np

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row, search_only
from fastpem import UpDown


def peak_over_continuum(rng, size, share):
    is_peak = rng.random(size) < share
    return np.where(is_peak, rng.normal(91, 1, size), 20 + rng.exponential(50, size))


def scale_and_smearing(rng):
    """The data are scaled by 2% of a declared 3%, and smeared by 1 of a declared 2."""
    simulation, data = (peak_over_continuum(rng, size, 0.5)[:, None] for size in (10_000, 3000))
    variations = {
        "scale": UpDown(1.03 * simulation, 0.97 * simulation),
        "smearing": simulation + rng.normal(0, 2, simulation.shape),
    }
    return simulation, 1.02 * data + rng.normal(0, 1, data.shape), variations, [2 / 3, 1 / 2]


def two_scales(rng):
    """Two variables, each with its own scale."""
    simulation, data = (peak_over_continuum(rng, (size, 2), 0.3) for size in (5000, 1000))
    variations = {
        f"scale {j}": UpDown(simulation * (1 + step), simulation * (1 - step))
        for j, step in enumerate(0.03 * np.eye(2))
    }
    return simulation, data * [1.02, 0.98], variations, [2 / 3, -2 / 3]


CASES = {"scale-and-smearing": scale_and_smearing, "two-scales": two_scales}


def experiment(name, n_signal, mismodelling, seed):
    """The p-values of a bump and of the agreement, and each pull's miss over its error."""
    rng = np.random.default_rng([seed, 8])
    simulation, data, variations, truth = CASES[name](rng)
    data = np.vstack([data, rng.normal(130, 1.5, (n_signal, data.shape[1]))])
    options = {"variations": variations, "mismodelling": mismodelling}
    result = search_only((simulation, data), options, seed, n_toys=99)
    misses = [(n.pull - t) / n.error for n, t in zip(result.nuisances.values(), truth, strict=True)]
    return result.p_value, result.agreement.p_value, *misses


def seconds(n_variations, moves_events):
    """A search of 100,000 + 10,000 events in four variables, without an excess."""
    rng = np.random.default_rng(0)
    simulation, data = (rng.gamma(3, size=(size, 4)) for size in (100_000, 10_000))
    variations = {}
    for index, slopes in enumerate(rng.normal(0, 0.01, (n_variations, 4))):
        ends = [np.exp(sign * simulation @ slopes) for sign in (1, -1)]
        if moves_events:
            ends = [simulation * (1 + sign * slopes) for sign in (1, -1)]
        variations[str(index)] = UpDown(*ends)
    started = time.perf_counter()
    fastpem.search(simulation, data, variations=variations, n_toys=100, first_toy=0, rng=0)
    return time.perf_counter() - started


if __name__ == "__main__":
    options = arguments(__doc__, 200, [*CASES, "cost"])
    print_row("case", "mismodelling", "signal", "p <= 0.05", "agreement", "mean miss", "rms miss")
    for name in (name for name in options.names if name in CASES):
        for mismodelling, n_signal in (("smooth", 0), (None, 0), ("smooth", 50)):
            seeds = options.seeds[:50] if n_signal else options.seeds
            rows = np.array(over_seeds(partial(experiment, name, n_signal, mismodelling), seeds))
            rates = (f"{rate:.1%}" for rate in (rows[:, :2] <= 0.05).mean(axis=0))
            misses = rows[:, 2:].mean(axis=0), np.sqrt((rows[:, 2:] ** 2).mean(axis=0))
            print_row(name, mismodelling, n_signal, *rates, *np.round(misses, 2))
    if "cost" in options.names:
        plain = min(seconds(0, False) for _ in range(3))
        print_row("variations", "time over that of none: weights", "moved events")
        for count in (10, 30, 100):
            print_row(count, *(f"{seconds(count, moves) / plain:.1f}" for moves in (False, True)))
