"""The power with weighted events, beside that with unweighted ones of the same effective size."""

from functools import partial

import numpy as np

from benchmarks.studies import backgrounds
from benchmarks.studies.common import arguments, over_seeds, p_value, print_row

WIDTH = 0.1

# The generator, its number of events, and the signal's strength, for a power near one half.
CASES = {
    "negative": (backgrounds.negative_weights, 3000, 6.0),
    "negative-large": (backgrounds.negative_weights, 30_000, 4.5),
    "flipped-large": (backgrounds.flipped_weights, 30_000, 4.5),
    "steep": (backgrounds.steep_weights, 3000, 6.0),
    "steep-large": (backgrounds.steep_weights, 30_000, 4.5),
    "scattered": (backgrounds.scattered_weights, 3000, 6.0),
}


def experiment(name, seed):
    generator, size, strength = CASES[name]
    rng = np.random.default_rng([seed, 4])
    (simulation, data), options = generator(rng, size)
    place = backgrounds.falling(rng, 1)[0] + [0.2, 0.4]  # Anywhere, but for the very edges.
    n_beneath = len(data) * np.exp(-place[1]) * 4 * np.pi * WIDTH**2
    n_signal = round(strength * (1.5 + np.sqrt(n_beneath)))
    data = np.vstack([data, rng.normal(place, WIDTH, (n_signal, 2))])
    weights = options["weights"]
    unweighted = backgrounds.falling(rng, round(weights.sum() ** 2 / (weights**2).sum()))
    return (
        p_value((simulation, data), options, seed, n_toys=99),
        p_value((unweighted, data), {}, seed, n_toys=99),
    )


if __name__ == "__main__":
    options = arguments(__doc__, 200, CASES)
    print_row("weights", "simulated events", "p <= 0.05, weighted", "unweighted")
    for name in options.names:
        p_values = np.array(over_seeds(partial(experiment, name), options.seeds))
        print_row(name, CASES[name][1], *(f"{share:.0%}" for share in (p_values <= 0.05).mean(0)))
