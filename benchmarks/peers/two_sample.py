"""General two-sample tests. Each says whether it rejects at 0.05."""

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.stats import mannwhitneyu, rankdata
from sklearn.ensemble import HistGradientBoostingClassifier

LEVEL = 0.05
N_PERMUTATIONS = 199


def mmdagg(simulation, data, rng):
    """Its time grows with the square of the events, so it gets as many simulated as observed."""
    import kt  # The distribution is called kerneltests.

    options = {"B1": N_PERMUTATIONS, "B2": N_PERMUTATIONS, "seed": int(rng.integers(2**31))}
    return bool(kt.two_sample(simulation[: len(data)], data, alpha=LEVEL, **options))


def kernel_test(simulation, data, rng):
    """NPLM to second order: a ridge score test on 150 Gaussian centres, at six widths."""
    events = np.vstack([simulation, data]).astype(np.float32)
    is_data = np.arange(len(events)) >= len(simulation)
    labels = np.array([is_data, *(rng.permutation(is_data) for _ in range(N_PERMUTATIONS))], "f4")
    centres = rng.choice(events, 150, replace=False)
    squares = cdist(events, centres, "sqeuclidean").astype(np.float32)
    statistics = []
    for width in np.median(pdist(centres)) * 2.0 ** np.arange(-4, 2):
        features = np.exp(np.maximum(squares / np.float32(-2 * width**2), -30))
        features -= features.mean(axis=0)
        information, scores = (features.T @ features).astype(float), labels @ features
        ridge = 0.1 * information.diagonal().mean() * np.eye(len(centres))
        statistics.append((scores.T * np.linalg.solve(information + ridge, scores.T)).sum(axis=0))
    combined = (1 / rankdata(-np.array(statistics), axis=1)).sum(axis=0)
    return np.mean(combined >= combined[0]) <= LEVEL


def boosted_trees(simulation, data, rng):
    """Trees are trained on half of the events, and their scores of the others are compared."""
    events = np.vstack([simulation, data])
    is_data, seen = np.arange(len(events)) >= len(simulation), rng.random(len(events)) < 0.5
    trees = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    scores = trees.fit(events[seen], is_data[seen]).predict_proba(events[~seen])[:, 1]
    held = is_data[~seen]
    return mannwhitneyu(scores[held], scores[~held], alternative="greater").pvalue <= LEVEL
