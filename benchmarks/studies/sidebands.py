"""False alarms of `search_sidebands`, and how often it refuses a background as not smooth."""

from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
from scipy.special import ndtr

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row
from benchmarks.studies.public_data import dijet_samples, dimuons
from fastpem.inference import sidebands
from fastpem.signal.excesses import CLEAR_STATISTIC
from fastpem.signal.record import no_signal


def olympics(rng):
    return rng.permutation(dijet_samples()[0])[:10_000]


def dimuon_range(low, high, size, rng):
    """The mass, both eta and delta phi. The cuts on pt make a threshold that depends on those."""
    events = dimuons()[:, [5, 2, 3, 4]]
    return rng.permutation(events[(low < events[:, 0]) & (events[:, 0] < high)])[:size]


def masses(rng, size):
    """The density falls by six decades from 1,000 to 5,000."""
    return 1000 * (1 + rng.pareto(7.6, size))


def falling(size, rng):
    return masses(rng, size)[:, None]


def turn_on(size, rng):
    m = masses(rng, 5 * size)
    return m[rng.random(len(m)) < ndtr((m - 1200) / 60)][:size, None]


def growing_jet_mass(size, rng):
    m = masses(rng, size)
    hardness = rng.gamma(2.5, 1, size)
    return np.column_stack([m, 20 + 0.03 * m * hardness, rng.beta(2.5 + 4 / (1 + hardness), 2.5)])


BACKGROUNDS = {
    "olympics": olympics,
    "dimuons-low": partial(dimuon_range, 30, 70, 5000),
    "dimuons-high": partial(dimuon_range, 120, np.inf, 3000),
    "falling": partial(falling, 100_000),
    "turn-on": partial(turn_on, 50_000),
    "jet-mass": partial(growing_jet_mass, 10_000),
    "falling-million": partial(falling, 10**6),
    "turn-on-million": partial(turn_on, 10**6),
    "jet-mass-million": partial(growing_jet_mass, 10**6),
}


def fitted_if_clear(question, *rest, fitted=sidebands._fitted_signal):
    """Only a clear bump can be refused, so the others need no description."""
    is_clear = rest[-1].statistics[0] > CLEAR_STATISTIC
    return fitted(question, *rest) if is_clear else no_signal(SimpleNamespace(variables=()))


def experiment(name, seed):
    """The p-value, or NaN for a refusal. 99 toys resolve 0.01."""
    data = BACKGROUNDS[name](np.random.default_rng([seed, 17]))
    try:
        with mock.patch.object(sidebands, "_fitted_signal", fitted_if_clear):
            return fastpem.search_sidebands(data, 0, n_toys=99, rng=seed).p_value
    except ValueError:
        return np.nan


if __name__ == "__main__":
    options = arguments(__doc__, 300, BACKGROUNDS)
    print_row("background", "experiments", "p <= 0.5", "p <= 0.05", "p <= 0.01", "refused")
    for name in options.names:
        p_values = np.array(over_seeds(partial(experiment, name), options.seeds))
        alarms = (np.sum(p_values <= level) for level in (0.5, 0.05, 0.01))
        print_row(name, len(p_values), *alarms, np.isnan(p_values).sum())
