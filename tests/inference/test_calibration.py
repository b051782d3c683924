"""False alarms, in enough experiments that a doubled rate fails nineteen times in twenty."""

import os
from itertools import cycle

import numpy as np
import pytest
from scipy import stats

from benchmarks.studies.backgrounds import BACKGROUNDS
from benchmarks.studies.common import p_value

LEVEL, N_TOYS = 0.05, 19
N_EXPERIMENTS, MOST_ALARMS = 450, 34

COLLISIONS = ["z-bosons", "olympics"] if "FASTPEM_DATA" in os.environ else []
KINDS = {
    "plain": ["heavy-tails-1", "gaussian-mixture+rate", "awkward-variables", *COLLISIONS],
    "weights": ["heavy-process-2", "heavy-process-20", "rising-weights", "negative-weights+rate"],
    "copies and precision": [
        "shared-seeds",
        "redrawn-simulation",
        "some-data-twice",
        "all-data-twice",
        "two-decimals",
        "one-decimal",
        "thousandths",
        "float32-and-text",
        "cut-mantissas",
    ],
}


def test_the_bound_tells_a_doubled_rate_from_the_nominal_one():
    assert stats.binom.sf(MOST_ALARMS, N_EXPERIMENTS, 2 * LEVEL) > 0.95
    assert stats.binom.sf(MOST_ALARMS, N_EXPERIMENTS, LEVEL) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_false_alarms(kind):
    p_values = np.array(
        [
            p_value(*BACKGROUNDS[name](np.random.default_rng([seed, 1])), seed, n_toys=N_TOYS)
            for seed, name in zip(range(N_EXPERIMENTS), cycle(KINDS[kind]))
        ]
    )
    assert np.sum(p_values <= LEVEL) <= MOST_ALARMS
    assert 0.4 < np.mean(p_values <= 0.5) < 0.6  # Nor is the test blind.
