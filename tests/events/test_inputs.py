import numpy as np
import pandas as pd
import polars as pl
import pytest
from numba.core import event
from numpy.testing import assert_array_equal

import fastpem

VALUES = np.random.default_rng(0).integers(-500, 500, size=(400, 3)).astype(float)
COLUMNS = dict(zip("abc", VALUES.T, strict=True))


def means(events, **options):
    return fastpem.fit_mixture(events, 2, rng=0, **options).mixture.means


def read_only(array):
    array = array.copy()
    array.setflags(write=False)
    return array


@pytest.mark.parametrize(
    "events",
    [
        read_only(VALUES),
        np.asfortranarray(VALUES),
        VALUES.repeat(2, axis=1)[:, ::2],
        VALUES.astype(">f8"),
        VALUES.astype(np.float32),
        VALUES.astype(np.int16),
        np.frombuffer(b"\0" + VALUES.tobytes(), offset=1).reshape(VALUES.shape),
        np.ma.masked_array(VALUES),
        VALUES.tolist(),
        COLUMNS,
        np.rec.fromarrays(VALUES.T.astype(">f4"), names="a,b,c"),
        pd.DataFrame(COLUMNS).assign(note="text"),
        pd.DataFrame(VALUES),
        pd.DataFrame(COLUMNS).astype("Int64"),
        pl.DataFrame(COLUMNS),
    ],
)
def test_every_container_gives_the_same_fit_without_compiling(events):
    expected = means(VALUES)
    with event.install_recorder("numba:compile") as compilations:
        assert_array_equal(means(events), expected)
    assert not compilations.buffer


def test_the_events_are_left_as_they_were():
    events, weights = VALUES.copy(), np.linspace(1, 2, len(VALUES))
    means(events, weights=weights)
    assert_array_equal(events, VALUES)
    assert_array_equal(weights, np.linspace(1, 2, len(VALUES)))


def test_variables_and_weights_go_by_name():
    weights = np.linspace(1, 2, len(VALUES))
    expected = means(VALUES[:, [2, 0]], weights=weights)
    assert_array_equal(means(COLUMNS | {"w": weights}, variables=["c", "a"], weights="w"), expected)
    assert_array_equal(means(VALUES, variables=[2, 0], weights=weights), expected)
    fit = fastpem.fit_mixture(COLUMNS | {"w": weights}, 1, weights="w")
    assert fit.mixture.variables == ("a", "b", "c")


def test_scoring_matches_columns_by_name():
    mixture = fastpem.fit_mixture(COLUMNS, 2, rng=0).mixture
    shuffled = pd.DataFrame(COLUMNS)[["c", "a", "b"]].assign(note="text")
    assert_array_equal(mixture.logpdf(shuffled), mixture.logpdf(VALUES))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e300, np.ma.masked])
def test_a_bad_value_is_named_by_column_and_row(bad):
    values = np.ma.masked_array(VALUES.copy())
    values[-1, 1] = bad
    with pytest.raises(ValueError, match=r"Column 1 of the events .* row 399"):
        means(values)
    with pytest.raises(ValueError, match=r"Column 'b' of the data .* row 399"):
        fastpem.search(COLUMNS, COLUMNS | {"b": values[:, 1]})


@pytest.mark.parametrize(
    "table",
    [
        {"a": [1.0, 2.0, None]},
        pd.DataFrame({"a": [1, 2, None]}, dtype="Int64"),
        pl.DataFrame({"a": [1, 2, None]}),
        pl.DataFrame({"a": [True, False, None]}),
    ],
)
def test_a_null_is_named_by_column_and_row(table):
    with pytest.raises(ValueError, match=r"Column 'a' .* row 2"):
        means(table)


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        ([0, 0, 1], {"weights": [1, 1, -1]}, "negative weights"),
        ([0] * 20 + [1], {"weights": [1] * 20 + [-1]}, "Negative weights .* variable 0"),
        ([0, 1, 2], {"weights": [1, 1]}, r"shape \(2,\).* 3 events"),
        ([0, 1, 2, 3], {"weights": [1, -1, 2, -2]}, "sum to 0"),
        ([0, 1, 2], {"weights": [0, 0, 0]}, "sum to 0"),
        ([0, 1, 2], {"weights": [1, np.nan, 1]}, "`weights` .* row 1"),
        (COLUMNS, {"weights": "w"}, "no column 'w'"),
        (COLUMNS, {"variables": ["A"]}, r"no column 'A'.*\['a', 'b', 'c'\]"),
        (COLUMNS, {"variables": ["a", "a"]}, "each once"),
        (COLUMNS, {"variables": ["a"], "weights": "a"}, "holds the weights"),
        (VALUES, {"variables": ["a", "b", "c"]}, "bare array"),
        (COLUMNS | {"d": [1.0]}, {}, "'d' .* has 1 rows"),
        (COLUMNS | {"d": ["x"] * 400}, {"variables": ["d"]}, "'d' .* one number per event"),
        ({"jets": [[1.0], [2.0, 3.0]]}, {"variables": ["jets"]}, "'jets' .* one number per event"),
        (COLUMNS | {"d": np.full(400, 0.1)}, {}, "'d' is constant"),
        ({"note": ["x", "y"]}, {}, "no numeric column"),
        (VALUES + 1j, {}, "one number per event"),
        (np.empty((0, 2)), {}, "0 events"),
        (np.zeros((3, 2, 2)), {}, r"shape \(3, 2, 2\)"),
        (np.zeros((3, 100_000)), {}, "100,000 variables"),
        (None, {}, "got NoneType"),
    ],
)
def test_bad_input_names_its_cause(events, options, message):
    with pytest.raises(ValueError, match=message):
        fastpem.fit_mixture(events, 1, **options)


@pytest.mark.parametrize(
    ("simulation", "data", "message"),
    [
        (VALUES, VALUES[:, :2], "cannot be matched"),
        (COLUMNS, VALUES, "cannot be matched"),
        (COLUMNS, {"x": VALUES[:, 0]}, "no numeric column"),
        (COLUMNS, COLUMNS | {"b": ["1,5"] * 400}, "'b' of the data"),
        (COLUMNS, {name: column[:0] for name, column in COLUMNS.items()}, "0 events in the data"),
    ],
)
def test_samples_that_do_not_match_are_refused(simulation, data, message):
    with pytest.raises(ValueError, match=message):
        fastpem.search(simulation, data)
