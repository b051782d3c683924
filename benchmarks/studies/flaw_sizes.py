"""Ten kinds of flaw that the correction was not tuned on, at sizes that double until it fails.

The simulation and the data are LHC Olympics background events: the dijet mass, the lighter jet's
mass, the difference of the jets' masses, and each jet's tau21. Only the simulation has the flaw.
"""

from functools import partial

import numpy as np
from scipy.special import expit

from benchmarks.studies.common import arguments, over_seeds, print_row, search_only
from benchmarks.studies.flawed_samples import inside_cuts
from benchmarks.studies.public_data import dijet_samples

MASS, JET, DIFFERENCE, TAU, OTHER_TAU = range(5)
SIZES = 2 ** np.arange(5)  # Times each flaw's least size.


def changed(events, variable, values):
    return np.where(np.arange(5) == variable, values[:, None], events)


def surviving(events, rng, efficiency):
    return events[rng.random(len(events)) < efficiency / efficiency.max()]


def standard(x):
    return (x - x.mean()) / x.std()


def nonlinear_response(x, size, rng):
    """The jet mass is off by this share for each standard deviation of its log."""
    return changed(x, JET, x[:, JET] * (1 + size * standard(np.log(x[:, JET] + 0.01))))


def turn_on(x, size, rng):
    """A trigger loses up to this share of the events below a jet mass of 60 GeV."""
    return surviving(x, rng, 1 - size * expit((0.06 - x[:, JET]) / 0.008))


def step(x, size, rng):
    """The efficiency falls at once by this share, at tau21 = 0.4."""
    return surviving(x, rng, 1 - size * (x[:, TAU] > 0.4))


def response_tail(x, size, rng):
    """This share of the jets lose up to half their mass."""
    is_hit = rng.random(len(x)) < size
    return changed(x, JET, x[:, JET] * (1 - is_hit * rng.uniform(0, 0.5, len(x))))


def dependent_scale(x, size, rng):
    """The jet mass is off by this share for each standard deviation of tau21."""
    return changed(x, JET, x[:, JET] * (1 + size * standard(x[:, TAU])))


def three_variables(x, size, rng):
    """The efficiency follows the product of three variables, and no pair of them."""
    product = np.prod([np.tanh(standard(x[:, j])) for j in (MASS, TAU, OTHER_TAU)], axis=0)
    return surviving(x, rng, np.exp(size * product))


def surplus_process(x, size, rng):
    """This share of the events is a broad process that the data lack."""
    likeness = np.exp(-standard(x[:, TAU]) / 2 - standard(x[:, OTHER_TAU]) / 2).clip(max=5)
    return surviving(x, rng, 1 - size + size * likeness / likeness.mean())


def modulation(x, size, rng):
    """The efficiency goes up and down by this share, three times along the dijet mass."""
    return surviving(x, rng, 1 + size * np.sin(2 * np.pi * x[:, MASS] / 0.113))


def pile_up(x, size, rng):
    """An exponential of this mean, in TeV, is added to the jet mass."""
    return changed(x, JET, x[:, JET] + rng.exponential(size, len(x)))


def cross_talk(x, size, rng):
    """One jet's tau21 takes this share from the other's."""
    return changed(x, TAU, (1 - size) * x[:, TAU] + size * x[:, OTHER_TAU])


LEAST_SIZES = {
    nonlinear_response: 0.02,
    turn_on: 0.05,
    step: 0.05,
    response_tail: 0.05,
    dependent_scale: 0.02,
    three_variables: 0.2,
    surplus_process: 0.05,
    modulation: 0.05,
    pile_up: 0.002,
    cross_talk: 0.025,
}
FLAWS = {flaw.__name__.replace("_", "-"): flaw for flaw in LEAST_SIZES}


def experiment(name, size, seed):
    rng = np.random.default_rng([seed, 10, *name.encode()])
    simulation, data, _ = np.split(rng.permutation(dijet_samples()[0]), [80_000, 135_000])
    samples = inside_cuts(FLAWS[name](simulation, size, rng)), inside_cuts(data)
    result = search_only(samples, {}, seed, n_toys=19)
    return result.p_value <= 0.05, result.agreement.p_value <= 0.1


if __name__ == "__main__":
    options = arguments(__doc__, 10, FLAWS)
    print_row("flaw", *["size: alarms, agreement rejected"] * len(SIZES))
    for name in options.names:
        sizes = SIZES * LEAST_SIZES[FLAWS[name]]
        counts = [np.sum(over_seeds(partial(experiment, name, s), options.seeds), 0) for s in sizes]
        print_row(name, *(f"{s:g}: {a}, {b}" for s, (a, b) in zip(sizes, counts, strict=True)))
