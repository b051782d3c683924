"""SIC and power against the number of signal events on LHC Olympics, beside boosted trees."""

import time
from functools import partial

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

import fastpem
from benchmarks.studies.common import arguments, over_seeds, print_row
from benchmarks.studies.public_data import olympics_resplit

YIELDS = (100, 150, 200, 380)
N_TOYS = 19  # The fewest that can give p <= 0.05.


def drawn(n_signal, seed):
    return olympics_resplit(np.random.default_rng([seed, n_signal, 7]), n_signal)


def searched(n_signal, seed, n_toys=N_TOYS):
    """The SIC, the p-value and the seconds."""
    split, started = drawn(n_signal, seed), time.perf_counter()
    result = fastpem.search(split.simulation, split.data, n_toys=n_toys, first_toy=0, rng=seed)
    seconds = time.perf_counter() - started
    return split.sic(result.signal.log_ratio), result.p_value, seconds


def boosted(n_signal, seed):
    """The SIC, the statistic and the seconds of 50 classifiers: ten times five folds.

    The statistic is the data's largest excess among the events with the best held-out scores.
    """
    split, started, rng = drawn(n_signal, seed), time.perf_counter(), np.random.default_rng(seed)
    events = np.vstack([split.simulation, split.data])
    is_data, scores, trees = (
        np.arange(len(events)) >= len(split.simulation),
        np.zeros(len(events)),
        [],
    )
    for folds in (rng.permutation(len(events)) % 5 for _ in range(10)):
        for held in (folds == fold for fold in range(5)):
            tree = HistGradientBoostingClassifier(random_state=len(trees))
            trees.append(tree.fit(events[~held], is_data[~held]))
            scores[held] += tree.predict_proba(events[held])[:, 1]
    best = is_data[np.argsort(-scores)]
    statistic = max((2 * best[:n].sum() - n) / np.sqrt(n) for n in (40, 120, 400, 1200))
    seconds = time.perf_counter() - started
    return split.sic(lambda x: sum(t.predict_proba(x)[:, 1] for t in trees)), statistic, seconds


if __name__ == "__main__":
    seeds = arguments(__doc__, 10).seeds
    _, null, tree_seconds = np.transpose(over_seeds(partial(boosted, 0), range(N_TOYS)))
    few, many = (
        np.mean(over_seeds(partial(searched, 0, n_toys=n), [0, 1]), 0)[2] for n in (0, 100)
    )
    print(f"A toy on one thread: {(many - few) / 100:.3f} s; of trees, {tree_seconds.mean():.1f} s")
    print_row("signal events", "median SIC", "p <= 0.05", "trees: median SIC", "p <= 0.05")
    for n_signal in YIELDS:
        sics, p_values, _ = np.transpose(over_seeds(partial(searched, n_signal), seeds))
        their_sics, statistics, _ = np.transpose(over_seeds(partial(boosted, n_signal), seeds))
        ours = f"{np.median(sics):.1f}", np.sum(p_values <= 0.05)
        print_row(n_signal, *ours, f"{np.median(their_sics):.1f}", np.sum(statistics > null.max()))
