"""Significance improvement (SIC) on LHC Olympics re-splits, beside other methods."""

from functools import partial

import numpy as np
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row
from benchmarks.studies.public_data import olympics_resplit

# Signal events, noise variables, and whether those are correlated with the real ones.
SETTINGS = [(380, 0, False), (380, 10, False), (380, 50, False), (380, 10, True), (380, 50, True)]


def searched(split, seed, **options):
    signal = fastpem.search(split.simulation, split.data, n_toys=0, rng=seed, **options).signal
    return signal.log_ratio, signal.selected_variables


def principal_components(split, seed):
    """The poster's baseline: a fixed background in the simulation's first two components."""
    project = make_pipeline(StandardScaler(), PCA(2)).fit(split.simulation).transform
    options = {"penalty": None, "rng": seed}
    background = fastpem.fit_background(
        project(split.simulation), transform="standardize", **options
    )
    signal = fastpem.fit_signal(project(split.data), background, **options)
    return lambda events: signal.log_ratio(project(events)), None


def boosted_trees(split, seed):
    """Fifty classifiers of data against simulation, each with its own validation set."""
    events = np.vstack([split.simulation, split.data])
    is_data = np.arange(len(events)) >= len(split.simulation)
    trees = [
        HistGradientBoostingClassifier(random_state=50 * seed + index).fit(events, is_data)
        for index in range(50)
    ]
    return lambda events: sum(tree.predict_proba(events)[:, 1] for tree in trees), None


METHODS = {
    "fastpem": searched,
    "unpenalised": partial(searched, penalty=None),
    "pca": principal_components,
    "trees": boosted_trees,
}


def experiment(method, setting, seed):
    n_signal, n_noise, correlated = setting
    rng = np.random.default_rng([seed, n_signal, n_noise])
    split = olympics_resplit(rng, n_signal, n_noise=n_noise, correlated=correlated)
    score, selected = METHODS[method](split, seed)
    return split.sic(score), selected is not None and max(selected, default=0) < 5


if __name__ == "__main__":
    options = arguments(__doc__, 10, METHODS)
    print_row(
        "method", "signal", "noise", "correlated", "median SIC", "range", "draws without noise"
    )
    for method in options.names:
        for setting in SETTINGS:
            sics, clean = np.transpose(
                over_seeds(partial(experiment, method, setting), options.seeds)
            )
            spread = f"{sics.min():.1f} to {sics.max():.1f}"
            selection = f"{clean.sum():.0f} of {len(clean)}" if method == "fastpem" else ""
            print_row(method, *setting, f"{np.median(sics):.1f}", spread, selection)
