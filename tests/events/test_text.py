import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from fastpem import Mixture, read_events
from fastpem.events.formats import text as text_format


@pytest.fixture(params=[3, 2**20], ids=["small blocks", "one block"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(text_format, "_BLOCK_CHARACTERS", request.param)

    def read(text, **options):
        (tmp_path / "events.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_events(tmp_path / "events.csv", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "m,x\n1,2.5\n3,4\n",
        "\ufeffm,x\r\n1,2.5\r\n3,4",
        "m\tx\r1\t2.5\r3\t4\r",
        "m,x\r\n1,2.5\n3,4\r\r\n",
        "m;x\n1;2.5\n3;4\n",
        "m|x\n+1|2.5\n3.|.4E+1\n",
        '"m","x"\n"1","2.5"\n"",""\n"3", "4"\n',
        "m, x\n\n1, 2.5\n,\n3, 4e0\n\n",
        "m,x\n   \n1,2.5\n \t\n3,4\n  ",
        ",m,x\n0,1,2.5\n1,3,4\n",
        "m,x,\n1,2.5,\n3,4,\n",
        "m,x\n1,2.5,\n3,4,\n",
        "m,x,\n1,2.5\n3,4\n",
        "# m,x\n1,2.5\n3,4\n",
        "#m x\n1,2.5\n3,4\n",
        "# m, x\n1 2.5\n3 4\n",
        "# m x\n1.0e+00 2.5e+00\n3.0e+00 4.0e+00\n# the end\n",
        "# Run B\n# m x\n# --- ---\n1 2.5\n3 4\n",
        "    m      x \n    1    2.5 \n  \n    3\t\t4 ",
        "m\tx\n1\t\t2.5\n3\t\t4\n",
        '# a 5" tube, here\nm,x\n# a,b\n1,2.5\n  # it\'s 5"\n#7,8\n3,4\n',
        "Run 2012\nm,x\n1,2.5\n3,4\n",
        "Muons\n# m x\n1 2.5\n3 4\n",
        "Run 2012\nm x\n1 2.5\n3 4\n",
        "Muons of run 7, 2012, at 8 TeV\nm x\n1 2.5\n3 4\n",
        "Muons, all\n\nm,x\n1,2.5\n3,4\n",
        "Luminosity,139\nm,x\n1,2.5\n3,4\n",
        "Run 2012,\n,\nm,x\n1,2.5\n3,4\n",
        "sep=;\nm;x\n1;2,5\n3;4\n",
        "m\tx\n1,0\t2,5\n3,0\t4,0\n",
        "m x\n1,0 2,5\n3,0 4,0\n",
        'm,x\n1,"2,5"\n3,4\n',
        "m;x\n1,000;2,500\n3,000;4,000\n",
    ],
)
def test_a_table_as_people_save_it(read, text):
    events = read(text)
    assert (events.dtype.names, events.tolist()) == (("m", "x"), [(1, 2.5), (3, 4)])
    assert events.dtype["m"] == np.dtype(float)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("m\n1.5\n\n3\n\n", {"m": [1.5, np.nan, 3]}),
        ('m\n""\n1\n# note\n2\n""\n', {"m": [np.nan, 1, 2, np.nan]}),
        ("the mass\n1\n", {"the mass": [1]}),
        ("# m\n0\n1\n", {"m": [0, 1]}),
        ("# m x\n0 1\n2 3\n", {"m": [0, 2], "x": [1, 3]}),
        ("0 1\n2 3\n", {"0": [0, 2], "1": [1, 3]}),
        ('m,x\n"1,200.5","1,000,000"\n2,3\n', {"m": [1200.5, 2], "x": [1e6, 3]}),
        ("m;x\n1.200,5;1\n", {"m": [1200.5], "x": [1]}),
        ("k,m\n13 TeV,1\n8 TeV,2\n", {"k": ["13 TeV", "8 TeV"], "m": [1, 2]}),
        ("# m k x\n1,5 EB 2,5\n", {"m": [1.5], "k": ["EB"], "x": [2.5]}),
        ("# k\tm\ne e\t1\n", {"k": ["e e"], "m": [1]}),
        ("m,x\n", {"m": [], "x": []}),
        ("# m x\n", {"m": [], "x": []}),
        ("m,x\n#N/A,NaN\n−1,inf\n", {"m": [np.nan, -1], "x": [np.nan, np.inf]}),
        ("m\tx\ty\n\t2\t\n1\t\t3\n", {"m": [np.nan, 1], "x": [2, np.nan], "y": [np.nan, 3]}),
        ("true,reco\n1,2\n", {"true": [1], "reco": [2]}),
        ("m,M\nTrue,2\nfalse,3\n", {"m": [1, 0], "M": [2, 3]}),
        ("m;x\n1\u00a0200,5;1\n", {"m": [1200.5], "x": [1]}),
        ("0,1,y\n1.5,2.5,1\n", {"0": [1.5], "1": [2.5], "y": [1]}),
        (",0\n0,1.5\n", {"0": [1.5]}),
        ("my kind\tm\nrun 1\t2\n", {"my kind": ["run 1"], "m": [2]}),
        ('"a b" m\n"x y" 2\n', {"a b": ["x y"], "m": [2]}),
        ('k,m\n"a,\nb",1\n"#mu",2\n e\u0301 ,3', {"k": ["a,\nb", "#mu", "é"], "m": [1, 2, 3]}),
        ("k,m\n4e,1\n2e2mu,2\n4mu,3\n", {"k": ["4e", "2e2mu", "4mu"], "m": [1, 2, 3]}),
        ('"a""b",x); DROP\n1,2\n', {'a"b': [1], "x); DROP": [2]}),
    ],
)
def test_names_and_cells(read, text, expected):
    events = read(text)
    assert events.dtype.names == tuple(expected)
    for name, column in expected.items():
        assert_array_equal(events[name], column)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m\n1,5\n3,5\n", "line 2.* decimal point"),
        ("# m\n1,5\n", "line 2.* decimal point"),
        ("1,5\n2,05\n", "line 1.* decimal point"),
        ('"m" "x"\n"a" 1 2\n"b" 3 4\n', "line 1.* does not name the 3 cells"),
        ("m,x\n1,2\n3,4\n5,6,7\n", "row 2.* more or fewer cells .*'5,6,7'"),
        ("m,x\n1,2\n3,4\n5", "row 2.* more or fewer cells"),
        ("m,x\n1\n3,4\n5,6\n", "row 0.* more or fewer cells"),
        ("k,m\nEB\nEE,4\nEE,6\n", "row 0.* more or fewer cells"),
        ("m x y\n1 2 3\n4   6\n7 8 9\n", "row 1.* more or fewer cells"),
        ("m,x\n1,2\n3,4\nTotal,6\n", "'Total' in row 2"),
        ("m,x\n1,2\n3,4\nm,x\n5,6\n", "'m' in row 2"),
        ("m,x\n0,oops\n3,4\n5,6\n", "'oops' in row 0"),
        ("m,x\n1,2\n#DIV/0!,4\n", "#DIV/0!.* a comment or an event"),
        ("k,m\nee,2\n#mu,4\n", "#mu.* a comment or an event"),
        ('m,x\n"1,200",2.5\n3,4\n', "'1,200' in row 0.* decimal point"),
        ("m;x\n1.200;2,5\n3;4\n", "'1.200' in row 0.* decimal comma"),
        ("m,x\nGeV,cm\n1,2\n", "line 1.* line 2.* units"),
        ("m,x\n1,2\n\na,b,c\n1,2,3\n4,5,6\n", "line 2.* line 4"),
        ("m,2018\n1,2\n3,4\n", "line 1.* neither"),
        ("0\n1.5\n2.5\n", "line 1.* an event, or what pandas writes"),
        ("0,1,kind\n1.5,2.5,EB\n", "line 1.* an event, or what pandas writes"),
        ('m,k\n1,"a\n2,b\n', "stray quote"),
        ("m,m\n1,2\n", "Several columns .* 'm'"),
        (f"n,m\n{2**62 + 1},1\n,2\n", "'n' .* digits .* row 1"),
        (f"n\n{2**64 + 1}\n", "'n' .* digits"),
        ("µ,x\n1,2\n".encode("cp1252"), "not UTF-8"),
        ("", "empty"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "1,2\n3,4\n",
        "1,2,\n3,4,\n",
        "0,1\n1,2\n3,4\n",
        "1 2\n3 4\n",
        "1, 2\n3, 4\n",
        "1,0 2,0\n3,0 4,0\n",
        "# made on Monday\n1 2\n3 4\n",
        "Muons\n1;2\n3;4\n",
        "1,0;2,0\n3,0;4,0\n",
    ],
)
def test_columns_without_names_go_by_position(read, text):
    events = read(text)
    assert (events.dtype.names, events.tolist()) == (("0", "1"), [(1, 2), (3, 4)])


def test_what_comes_late_is_not_judged_by_the_first_rows(read):
    late_quote = read("a,b\n" + "t,True\n" * 100 + '"x,y",false\n')
    assert late_quote[[0, -1]].tolist() == [("t", 1), ("x,y", 0)]
    assert read("w\n" + "1\n" * 100 + "0.4\n")["w"][-1] == 0.4
    assert read("w;x\n" + "1;2\n" * 100 + "0,4;2\n")["w"][-1] == 0.4
    assert read("w,x\n" + ",2\n" * 100 + "0.4,2\n")["w"][-1] == 0.4


def test_numbers_come_back_bit_for_bit(tmp_path, rng):
    values = rng.integers(2**63 - 2**52, size=5000).view(float)
    events = rng.integers(10**18, 2**63, size=5000)
    pd.DataFrame({"m": values, "event": events}).to_csv(tmp_path / "x.csv")
    np.savetxt(tmp_path / "x.txt", values)
    assert read_events(tmp_path / "x.csv").tolist() == list(
        zip(values, events.tolist(), strict=True)
    )
    assert_array_equal(read_events(tmp_path / "x.txt")["0"], values)


def test_one_column_with_a_gap_as_the_libraries_write_it(tmp_path):
    pd.Series([1.5, None, 3], name="m").to_csv(tmp_path / "a.csv", index=False)
    pl.DataFrame({"m": [1.5, None, 3]}).write_csv(tmp_path / "b.csv")
    assert_array_equal(read_events(tmp_path / "*.csv")["m"], [1.5, np.nan, 3] * 2)


def test_text_is_kept_for_masks_and_refused_as_a_variable(read, tmp_path):
    text = "kind,m\nEB,1\nEE,\nEB,3\n"
    events = read(text)
    assert events[events["kind"] == "EB"]["m"].tolist() == [1, 3]
    with pytest.raises(ValueError, match=r"'kind' .* holds text"):
        read(text, columns=["kind"])
    with pytest.raises(ValueError, match=r"'m' of .*events.csv' has a missing value .* row 1"):
        Mixture([1], [[0]], [[[1]]], ["m"]).logpdf(tmp_path / "events.csv")


def test_many_small_files_come_in_order(tmp_path):
    for index in range(300):
        (tmp_path / f"{index:03}.csv").write_text(f"m,x\n{index},0.5\n")
    assert_array_equal(read_events(tmp_path / "*.csv")["m"], np.arange(300))
