"""The poster's experiment, beside mclust and scikit-learn on the same draws. Needs Rscript."""

from functools import partial

import numpy as np
from sklearn.mixture import GaussianMixture

import fastpem
from benchmarks.peers.mclust import two_cluster_labels
from benchmarks.studies.common import arguments, over_seeds, print_row

FITS = {
    'fastpem, `penalty="auto"`': (2, "auto"),
    "the same, components by BIC": (None, "auto"),
    "fastpem, h3 alone": (2, fastpem.Penalty(eigenvalues=1)),
    "fastpem, no penalty": (2, None),
}


def draw(noise, seed):
    """Training and test events, standardised by the former, and the test labels."""
    rng = np.random.default_rng([seed, 2])
    train, test = (fastpem.datasets.poster_subspaces(noise=noise, rng=rng) for _ in range(2))
    centre, scale = train.events.mean(axis=0), train.events.std(axis=0)
    return (train.events - centre) / scale, (test.events - centre) / scale, test.labels


def accuracy(predicted, labels):
    """Under the better pairing of two clusters with the groups. A third cluster is wrong."""
    pairs = [
        (a, b) for a in range(predicted.max() + 2) for b in range(predicted.max() + 2) if a != b
    ]
    return max(np.mean(predicted == np.where(labels, a, b)) for a, b in pairs)


def experiment(name, noise, seed):
    train, test, labels = draw(noise, seed)
    n_components, penalty = FITS[name]
    fit = fastpem.fit_mixture(train, n_components, penalty=penalty, rng=seed)
    mixture = fit.mixture
    return (
        accuracy(mixture.predict(test), labels),
        mixture.n_components == 2,
        sorted(fit.ranks) == [4, 6],
        sorted(fit.ranks) == [4, 6] and (mixture.means == mixture.means[0]).all(),
        fit.n_parameters,
    )


if __name__ == "__main__":
    seeds = arguments(__doc__, 200).seeds
    print_row(
        "noise",
        "method",
        "accuracy",
        "two components",
        "ranks 4, 6",
        "and equal means",
        "parameters",
    )
    for noise in (0.0, 0.05):
        for name in FITS:
            *shares, counts = np.transpose(over_seeds(partial(experiment, name, noise), seeds))
            print_row(
                noise,
                name,
                *(f"{np.mean(share):.1%}" for share in shares),
                f"{np.median(counts):.0f}",
            )
        draws = [draw(noise, seed) for seed in seeds]
        peers = {
            "scikit-learn": [
                GaussianMixture(2, random_state=seed).fit(train).predict(test)
                for seed, (train, test, _) in zip(seeds, draws, strict=True)
            ],
            "mclust": two_cluster_labels([(train, test) for train, test, _ in draws]),
        }
        for name, predictions in peers.items():
            scores = [
                accuracy(found, each[2]) for found, each in zip(predictions, draws, strict=True)
            ]
            print_row(noise, name, f"{np.mean(scores):.1%}", "", "", "", "")
