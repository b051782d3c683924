import pytest

from fastpem import datasets


@pytest.mark.parametrize(
    ("generator", "options"),
    [
        (datasets.dijets, {"n_signal": 101, "n_observed": 100}),
        (datasets.sparse_clusters, {"variance": -1}),
        (datasets.poster_anomaly, {"fraction": 5}),
    ],
)
def test_an_impossible_experiment_is_refused(generator, options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must be from 0"):
        generator(**options)
