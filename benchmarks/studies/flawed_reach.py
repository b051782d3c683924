"""A signal of 250 events on the flawed LHC Olympics, beside what the true simulation gives."""

from functools import partial

import numpy as np

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row
from benchmarks.studies.flawed_samples import flawed_olympics


def experiment(strength, seed):
    """Whether it is found, the SIC and the yield. A strength of None trusts the true simulation."""
    split, true = flawed_olympics(np.random.default_rng([seed, 11]), strength or 0, n_signal=250)
    simulation, mismodelling = (true, None) if strength is None else (split.simulation, "smooth")
    result = fastpem.search(simulation, split.data, mismodelling=mismodelling, n_toys=19, rng=seed)
    return result.p_value <= 0.05, split.sic(result.signal.log_ratio), result.signal.n_signal


if __name__ == "__main__":
    seeds = arguments(__doc__, 20).seeds
    print_row("strength", "p <= 0.05", "median SIC", "median yield")
    for strength in (None, 0, 1, 2):
        found, sics, yields = np.transpose(over_seeds(partial(experiment, strength), seeds))
        print_row(strength, int(found.sum()), f"{np.median(sics):.1f}", f"{np.median(yields):.0f}")
