"""The figures that go into a paper or a review."""

import io
import re

import matplotlib.pyplot as plt
import mplhep
import numpy as np
import pytest
from matplotlib.patches import StepPatch
from numpy.testing import assert_allclose
from scipy import stats

import fastpem
from fastpem import Process, plot

TOP = "_$t^{"


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)

    def events(mass, score):
        return {"m": mass, "s": score, "pt": rng.gamma(2, 20, len(mass))}

    def draw(n, slope):
        return events(100 + rng.exponential(slope, n), rng.normal(size=n))

    def peak(centre, n):
        return events(rng.normal(centre, 3, n), rng.normal(1, 0.2, n))

    simulation = {
        "QCD": Process(draw(40_000, 20), scale=0.1, uncertainty=np.inf),
        TOP: Process(draw(10_000, 50), scale=0.1, uncertainty=0.2),
    }
    parts = draw(4000, 20), draw(1000, 50), peak(200, 40)
    data = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    result = fastpem.search(simulation, data, variables=["m", "s"], n_toys=0, rng=0)
    signals = {centre: Process(peak(centre, 2000), scale=0.02) for centre in (150, 200, 250)}
    scan = fastpem.limit_scan(result, simulation, data, signals, rng=0)
    return (result, simulation, data), signals[200], scan


def steps(ax):
    return {p.get_label(): p.get_data() for p in ax.patches if isinstance(p, StepPatch)}


def heights(ax):
    return ax.containers[0].lines[0].get_ydata()


def test_processes_are_stacked_along_a_column_that_was_not_searched(case):
    (result, simulation, data), signal, _ = case
    edges = np.array([0, 10, 20, 40, 100, 500, 600])
    ax, ratio_ax = plot.distribution(
        *case[0], "pt", bins=edges, focus=False, signal=signal, unit="GeV", lower="ratio"
    )
    drawn, widths, counts = steps(ax), np.diff(edges), np.histogram(data["pt"], edges)[0]
    assert (ax.get_ylabel(), ratio_ax.get_xlabel()) == ("Events / GeV", "pt [GeV]")
    assert_allclose(heights(ax) * widths, counts)
    assert counts[-1] == 0
    assert_allclose(drawn["QCD"].baseline, drawn[TOP].values)
    for name, process in simulation.items():
        layer = (drawn[name].values - drawn[name].baseline) * widths
        shape = np.histogram(process.events["pt"], edges)[0]
        assert_allclose(layer / layer.sum(), shape / shape.sum(), atol=1e-3)
    total = drawn["QCD"].values * widths
    assert total.sum() == pytest.approx(5040 - result.signal.n_signal)
    assert_allclose(heights(ratio_ax)[:-1], counts[:-1] / total[:-1])
    predicted = 0.02 * np.histogram(signal.events["pt"], edges)[0]
    assert_allclose(drawn["Simulated signal"].values * widths, predicted)
    assert TOP in [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_stated_cut_repeats_the_figure(case):
    data = case[0][2]
    ax, _ = plot.distribution(*case[0], "m", label="Mass", unit="GeV")
    low, high = map(
        float, re.match(r"(.*) ≤ s ≤ (.*)", ax.get_legend().get_title().get_text()).groups()
    )
    edges = steps(ax)["QCD"].edges
    passing = data["m"][(low <= data["s"]) & (data["s"] <= high)]
    assert_allclose(heights(ax), np.histogram(passing, edges)[0])
    assert np.diff(np.mean(stats.norm.cdf([[low], [high]], 1, 0.2), axis=1)) > 0.6
    assert ax.get_ylabel() == f"Events / {edges[1] - edges[0]:g} GeV"
    assert edges[1] - edges[0] <= 5


def test_a_falling_spectrum_gets_a_log_axis(case):
    scales = [
        plot.distribution(*case[0], name, focus=False, **options)[0].get_yscale()
        for name, options in (("m", {}), ("m", {"log": False}), ("s", {"bins": [-1, 0, 1, 2]}))
    ]
    assert scales == ["log", "linear", "linear"]


def test_another_column_follows_the_rows_that_were_kept(rng):
    simulation, data = ({"m": rng.random(n), "x": rng.random(n)} for n in (3000, 500))
    twice = {name: np.tile(column, 2) for name, column in data.items()}
    options = {"variables": ["m"], "outside": {"m": (0.2, 0.5)}}
    result = fastpem.search(simulation, twice, **options, n_toys=0, rng=0)
    ax, _ = plot.distribution(result, simulation, twice, "x", bins=[0, 0.5, 1], focus=False)
    for table, found in ((data, heights(ax)), (simulation, steps(ax)["Simulation"].values)):
        counts = np.histogram(table["x"][abs(table["m"] - 0.35) > 0.15], [0, 0.5, 1])[0]
        assert_allclose(found / found.sum(), counts / counts.sum())


def test_local_p_values_are_least_at_the_signal(case):
    result, scan = case[0][0], case[2]
    places, p_values = plot.local_p_values(*case[0], "m").lines[0].get_data()
    assert places[p_values.argmin()] == pytest.approx(200, abs=3)
    assert stats.norm.isf(p_values.min()) == pytest.approx(result.local_significance, rel=0.06)
    assert p_values[abs(places - 200) > 20].min() > 1e-3
    assert_allclose(plot.local_p_values(scan).lines[0].get_ydata(), scan.local_p_value)


def test_limits_and_pulls(case):
    result, scan = case[0][0], case[2]
    observed, expected, _ = plot.limits(scan, strength=True).lines
    assert_allclose(observed.get_ydata(), scan.n_signal / 40)
    assert_allclose(expected.get_ydata(), scan.expected_band[:, 2] / 40)
    ax, impact_ax = plot.pulls(result)
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert [bar.get_width() for bar in impact_ax.patches] == [
        result.nuisances[name].impact for name in names
    ]
    assert ax.containers[0].lines[0].get_xdata() == [result.nuisances[TOP].pull]
    assert len(ax.texts) == 1  # The free process has no pull.


@pytest.mark.parametrize("style", ["ATLAS", "CMS"])
@pytest.mark.parametrize("figure", ["distribution", "correction", "limits"])
def test_nothing_is_printed_over_an_experiments_label(case, style, figure):
    with plt.style.context(getattr(mplhep.style, style)):
        given = (case[2],) if figure == "limits" else case[0]
        ax = np.ravel(getattr(plot, figure)(*given, label="$x_{"))[0]
        texts = getattr(mplhep, style.lower()).label("Internal", data=True, lumi=139, ax=ax)
        ax.figure.savefig(io.BytesIO())
        legend = ax.get_legend().get_window_extent()
        assert not any(t.get_window_extent().overlaps(legend) for t in texts if t and t.get_text())
        assert not any(ax.get_title(side) for side in ("left", "center", "right"))


def test_a_loaded_result_needs_its_variations_again_and_says_so(rng, tmp_path):
    z = rng.normal(91, 3, (10_000, 1))
    samples = {"Z": Process(z)}, rng.normal(92, 3, 3000)
    variations = {"scale": fastpem.UpDown({"Z": z + 1}, {"Z": z - 1})}
    result = fastpem.search(*samples, variations=variations, n_toys=0, rng=0)
    fastpem.save(result, tmp_path / "result.json")
    for given, is_whole in ((None, False), (variations, True)):
        loaded = fastpem.load(tmp_path / "result.json")
        ax, pull_ax = plot.distribution(loaded, *samples, variations=given, bins=10)
        assert ("variations" not in ax.get_legend().get_title().get_text()) == is_whole
        assert (np.abs(pull_ax.patches[-1].get_data().values).max() < 4) == is_whole
