import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastpem

COLUMNS = {
    "tuples": pd.MultiIndex.from_tuples([("jet", "pt"), ("jet", "eta")]),
    "mixed tuples": pd.MultiIndex.from_product([[pd.Timestamp("2024-05-01")], [1, 2.5]]),
    "floats": [0.5, 0.7],
    "whole numbers": [7, 2**62 + 1],
    "flags": [True, False],
    "bytes": [b"pt", b"\xff"],
    "decimals": [Decimal("0.1"), Decimal("0.2")],
    "timestamps": pd.date_range("2024-05-01", periods=2, freq="ns", unit="ns"),
    "zoned timestamps": pd.date_range("2024-05-01", periods=2, tz="Europe/Zurich"),
    "dates": [datetime.date(2024, 5, 1), datetime.time(12, 30)],
    "durations": pd.to_timedelta([-1, 25], unit="ns"),
    "periods": pd.period_range("2024-05", periods=2, freq="M"),
    "intervals": pd.interval_range(0.0, 1.0, 2),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_loaded_record_scores_the_same_table(kind, rng, tmp_path):
    simulation = pd.DataFrame(rng.normal(size=(600, 2)), columns=COLUMNS[kind])
    events = np.vstack([rng.normal(size=(200, 2)), rng.normal([1, -1], 0.1, (40, 2))])
    data = pd.DataFrame(events, columns=COLUMNS[kind])
    result = fastpem.search(simulation, data, n_toys=0, rng=0)
    for record, score in (
        (fastpem.fit_mixture(data, 2, rng=0), lambda fit: fit.mixture.logpdf),
        (result, lambda result: result.signal.log_ratio),
        (result.background, lambda background: background.logpdf),
    ):
        fastpem.save(record, tmp_path / "x.json")
        loaded = fastpem.load(tmp_path / "x.json")
        assert_array_equal(score(loaded)(data.iloc[:, ::-1]), score(record)(data))
    assert loaded.variables == tuple(data.columns)


def test_names_in_a_dict_and_one_that_cannot_be_saved(rng, tmp_path):
    names = [np.float32(0.1), np.datetime64("2024-05-01"), datetime.timedelta(1, 2, 3), None]
    table = {name: rng.normal(size=50) for name in names}
    mixture = fastpem.fit_mixture(table, 1).mixture
    fastpem.save(mixture, tmp_path / "x.json")
    assert_array_equal(fastpem.load(tmp_path / "x.json").logpdf(table), mixture.logpdf(table))
    with pytest.raises(ValueError, match="name is a frozenset"):
        fastpem.save(fastpem.Mixture([1], [[0]], [[[1]]], [frozenset()]), tmp_path / "x.json")


def test_a_path_from_the_home_folder(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    limit = fastpem.UpperLimit(3.0, 4.0, (2, 3, 4, 6, 8), 0.9, 1, 0)
    fastpem.save(limit, "~/r.json")
    assert fastpem.load("~/r.json") == fastpem.load(tmp_path / "r.json") == limit
