"""False alarms when the data follow a variation, and the power for a bump on top of it."""

from functools import partial

import numpy as np

from benchmarks.studies.common import arguments, over_seeds, p_value, print_row

N_OBSERVED = 2000


def spectrum(rng, size, slope=1.0):
    return rng.exponential(1 / slope, size)


def tilt(rng, way):
    """Weights that harden a spectrum, declared with their opposite."""
    simulation = spectrum(rng, 10_000)[:, None]
    variations = {"up": np.exp(0.25 * simulation[:, 0]), "down": np.exp(-0.25 * simulation[:, 0])}
    return simulation, spectrum(rng, N_OBSERVED, 1 - 0.25 * way)[:, None], variations


def energy_scale(rng, way):
    """The same events, rescaled. A hard edge moves, and the samples are equally large."""
    simulation, data = (1 + spectrum(rng, N_OBSERVED)[:, None] for _ in range(2))
    return simulation, data * (1 + 0.15 * way), {"scale": simulation * 1.15}


def other_generator(rng, way):
    """An independent sample, in which two variables are correlated."""

    def draw(size, share):
        events = rng.normal(size=(size, 2))
        varied = rng.random((size, 1)) < share
        return np.where(varied, events @ [[1, 0.5], [0, 0.75**0.5]], events)

    return draw(4000, 0), draw(N_OBSERVED, way), {"generator": draw(4000, 1)}


def rounded_and_flag(rng, way):
    """An independent sample, in which a rounded peak has moved and a flag has another rate."""

    def draw(size, way):
        peak = rng.normal(2 + 0.3 * way, 0.5, size).round(1)
        return np.column_stack([peak, rng.random(size) < 0.3 + 0.15 * way])

    return draw(4000, 0), draw(N_OBSERVED, way), {"calibration": draw(4000, 1)}


CASES = {
    "tilt": (tilt, [3.0]),
    "energy-scale": (energy_scale, [3.0]),
    "other-generator": (other_generator, [1.5, -1.0]),
    "rounded-and-flag": (rounded_and_flag, [3.0, 1.0]),
}


def experiment(name, way, n_signal, seed):
    """The p-values with the nominal simulation trusted, and with the variations."""
    rng = np.random.default_rng([seed, 5])
    simulation, data, variations = CASES[name][0](rng, way)
    place = CASES[name][1]
    signal = np.tile(place, (n_signal, 1))
    signal[:, 0] += rng.normal(0, 0.06, n_signal).round(1 if name == "rounded-and-flag" else 9)
    data = np.vstack([data, signal])
    declared = ({"mismodelling": None}, {"variations": variations})
    return [p_value((simulation, data), options, seed, n_toys=99) for options in declared]


if __name__ == "__main__":
    options = arguments(__doc__, 300, CASES)
    print_row("variation", "data", "signal", "p <= 0.05, trusted", "declared")
    for name in options.names:
        for way, n_signal in ((1, 0), (0.5, 0), (0.5, 120)):
            seeds = options.seeds[:50] if n_signal else options.seeds
            p_values = np.array(over_seeds(partial(experiment, name, way, n_signal), seeds))
            print_row(name, way, n_signal, *(f"{s:.1%}" for s in (p_values <= 0.05).mean(axis=0)))
