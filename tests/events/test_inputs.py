from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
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
        [VALUES[:100], VALUES[100:]],
        (pd.DataFrame(COLUMNS)[:9].assign(note="text"), pd.DataFrame(COLUMNS)[9:][["c", "b", "a"]]),
    ],
)
def test_every_container_gives_the_same_fit_without_compiling(events):
    expected = means(VALUES)
    with event.install_recorder("numba:compile") as compilations:
        assert_array_equal(means(events), expected)
    assert not compilations.buffer


class Energy(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.float64(), "energy")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, *stored):
        return cls()


B = COLUMNS["b"]
NUMERALS = B.astype(int).astype(str)
ARROW_COLUMNS = [
    pa.array(B).dictionary_encode(),
    pa.ExtensionArray.from_storage(Energy(), pa.array(B)),
    pc.run_end_encode(pa.array(B)),
    pa.array(map(Decimal, NUMERALS)),
    pa.array(B.astype(np.float16)),
]
PANDAS_TYPES = [">f4", ">i8", "f2", np.longdouble, "Sparse[float]", "category", "Float32", object]
POLARS_TYPES = [pl.Decimal(8, 2), pl.Int128, pl.Categorical, pl.Enum(np.unique(NUMERALS))]


@pytest.mark.parametrize(
    "table",
    [
        *(pd.DataFrame(COLUMNS).astype({"b": kind}) for kind in PANDAS_TYPES),
        *(pd.DataFrame(COLUMNS | {"b": pd.arrays.ArrowExtensionArray(b)}) for b in ARROW_COLUMNS),
        *(pa.table(COLUMNS | {"b": b}) for b in ARROW_COLUMNS),
        *(pa.record_batch(COLUMNS | {"b": b}) for b in ARROW_COLUMNS),
        *(pl.DataFrame(COLUMNS | {"b": pl.Series(NUMERALS).cast(kind)}) for kind in POLARS_TYPES),
        pl.from_arrow(pa.table(COLUMNS | {"b": ARROW_COLUMNS[1]})),
    ],
)
def test_a_numeric_column_of_any_type_is_a_default_variable(table):
    mixture = fastpem.fit_mixture(table, 2, rng=0).mixture
    assert mixture.variables == ("a", "b", "c")
    assert_array_equal(mixture.means, means(VALUES))


def test_a_signal_in_a_big_endian_column_is_found(rng):
    simulation, data = (
        pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"]) for n in (3000, 500)
    )
    data.loc[:40, "b"] = rng.normal(3, 0.05, 41)
    result = fastpem.search(*(x.astype({"b": ">f4"}) for x in (simulation, data)), n_toys=20, rng=0)
    assert result.p_value < 0.05


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, pl.from_pandas])
def test_labels_and_dates_are_no_default_variables(convert):
    days = pd.date_range("2020", periods=len(B))
    others = {"kind": pd.Categorical(["ee", None] * 200), "day": days, "span": days - days[0]}
    others |= {"void": None, "jets": [[1.0]] * 400, "met": [{"pt": 1.0}] * 400}
    if convert is not pl.from_pandas:
        others |= {"month": days.to_period("M"), "bin": pd.cut(B, 3)}
    assert_array_equal(means(convert(pd.DataFrame(COLUMNS | others))), means(VALUES))


def test_a_list_of_frames_takes_weights_and_names_a_faulty_frame():
    frame = pd.DataFrame(COLUMNS).assign(w=np.linspace(1, 2, len(B)))
    frames, expected = [frame[:150], frame[150:]], means(VALUES, weights=frame["w"])
    assert_array_equal(means(frames, weights="w"), expected)
    assert_array_equal(means(frames, weights=frame["w"]), expected)
    with pytest.raises(ValueError, match="no column 'b' in table 1 of the events"):
        means([frame, frame.drop(columns="b")])
    with pytest.raises(ValueError, match=r"table 1 .* not those of the first"):
        means([VALUES[:, :2], VALUES])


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
        pl.DataFrame({"a": [1, 2, None]}, {"a": pl.Decimal(5, 1)}),
        pl.DataFrame({"a": ["1", "2", None]}, {"a": pl.Categorical}),
        pd.DataFrame({"a": [True, False, None]}, dtype="boolean"),
        pd.DataFrame({"a": [1, 2, None]}, dtype="category"),
        pd.DataFrame({"a": [1, 2, pd.NA]}),
        pd.DataFrame({"a": [1, 2, None]}, dtype="int64[pyarrow]"),
        pa.table({"a": pa.array([1.0, 2.0, None]).dictionary_encode()}),
        {"a": pa.chunked_array([pa.array([1, 2, None]).dictionary_encode()])},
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
