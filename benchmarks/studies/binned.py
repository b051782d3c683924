"""Pulls, errors and limits on a binned problem, beside pyhf's."""

import warnings
from typing import NamedTuple

import numpy as np

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row

BINS = np.arange(12.0)
FALLING = 600 * np.exp(-BINS / 4)
BROAD = 150 * np.exp(-((BINS - 3) ** 2) / 8)
SIGNAL = np.exp(-((BINS - 7) ** 2) / 2) / np.sqrt(2 * np.pi)
TILT = 0.02 * (BINS - 3)  # Of the falling process, at one standard deviation.
UNCERTAINTIES = {"falling": 0.1, "broad": 0.3}
PER_EVENT = 50  # Simulated events, whose noise is then negligible.
NAMES = ("tilt", *UNCERTAINTIES)


class Answer(NamedTuple):
    pulls: np.ndarray
    errors: np.ndarray
    limits: np.ndarray  # Observed and expected.


def events(counts, rng):
    bins = rng.permutation(np.repeat(BINS, np.rint(counts).astype(int)))
    return {"bin": bins}


def with_fastpem(counts, rng):
    falling, broad = (events(PER_EVENT * shape, rng) for shape in (FALLING, BROAD))
    tilt = TILT[falling["bin"].astype(int)]
    falling |= {"up": 1 + tilt, "down": 1 - tilt}
    simulation = {
        name: fastpem.Process(own, scale=1 / PER_EVENT, uncertainty=UNCERTAINTIES[name])
        for name, own in (("falling", falling), ("broad", broad))
    }
    data = events(counts, rng)
    result = fastpem.search(
        simulation,
        data,
        variations={"tilt": fastpem.UpDown("up", "down")},
        expected_background=(FALLING + BROAD).sum(),
        mismodelling=None,
        n_toys=0,
        rng=rng,
    )
    limit = fastpem.upper_limit(result, simulation, data, events(50_000 * SIGNAL, rng), rng=rng)
    pulls, errors = np.transpose(
        [(result.nuisances[n].pull, result.nuisances[n].error) for n in NAMES]
    )
    return Answer(pulls, errors, np.array([limit.n_signal, limit.expected]))


def with_pyhf(counts):
    with warnings.catch_warnings(action="ignore"):  # Its dependencies warn of deprecations.
        import pyhf

        def sample(name, shape, *modifiers):
            size = {"hi": 1 + UNCERTAINTIES[name], "lo": 1 / (1 + UNCERTAINTIES[name])}
            own = {"name": name, "type": "normsys", "data": size}
            return {"name": name, "data": shape.tolist(), "modifiers": [own, *modifiers]}

        ends = {"hi_data": [*FALLING * (1 + TILT)], "lo_data": [*FALLING * (1 - TILT)]}
        strength = {"name": "mu", "type": "normfactor", "data": None}
        samples = [
            sample("falling", FALLING, {"name": "tilt", "type": "histosys", "data": ends}),
            sample("broad", BROAD),
            {"name": "signal", "data": (100 * SIGNAL).tolist(), "modifiers": [strength]},
        ]
        model = pyhf.Model({"channels": [{"name": "all", "samples": samples}]})
        data = [*counts, *model.config.auxdata]
        pyhf.set_backend("numpy", "minuit")
        fitted = pyhf.infer.mle.fixed_poi_fit(0, data, model, return_uncertainties=True)
        pulls, errors = np.vstack([fitted[model.config.par_slice(name)] for name in NAMES]).T
        pyhf.set_backend("numpy", "scipy")
        scan = np.linspace(0.05, 2.5, 25)
        observed, band = pyhf.infer.intervals.upper_limits.upper_limit(data, model, scan)
    return Answer(pulls, errors, 100 * np.array([observed, band[2]]))


def both(seed):
    rng = np.random.default_rng([seed, 9])
    tilt, falling, broad = rng.normal(size=3)
    counts = rng.poisson(FALLING * (1 + tilt * TILT) * 1.1**falling + BROAD * 1.3**broad)
    return with_fastpem(counts, rng), with_pyhf(counts)


if __name__ == "__main__":
    ours, theirs = zip(*over_seeds(both, arguments(__doc__, 20).seeds), strict=True)
    ours, theirs = (Answer(*map(np.array, zip(*each, strict=True))) for each in (ours, theirs))
    print_row("quantity", "median", "16%", "84%", "least", "greatest")
    for name, values in (
        ("pull less pyhf's, over its error", (ours.pulls - theirs.pulls) / theirs.errors),
        ("error over pyhf's", ours.errors / theirs.errors),
        ("observed limit over pyhf's", ours.limits[:, 0] / theirs.limits[:, 0]),
        ("expected limit over pyhf's", ours.limits[:, 1] / theirs.limits[:, 1]),
    ):
        print_row(name, *np.quantile(values, [0.5, 0.16, 0.84, 0, 1]).round(2))
