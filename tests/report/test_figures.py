import io
import subprocess
import sys

import matplotlib.pyplot as plt
import mplhep
import numpy as np
import pytest
from matplotlib.patches import StepPatch
from matplotlib.path import Path
from numpy.testing import assert_allclose

import fastpem
from fastpem import plot

NAMES = ["$x_{", "<b>$a$", 'a"b μ']


def table(values):
    return dict(zip(NAMES, values.T, strict=True))


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)

    def background(n):
        return np.column_stack(
            [100 + rng.exponential(30, n), rng.normal(size=n), rng.poisson(1, n)]
        )

    signal = np.column_stack([rng.normal([160, 1], [3, 0.2], (2000, 2)), rng.poisson(1, 2000)])
    simulation, data = table(background(20_000)), table(np.vstack([background(4000), signal[:150]]))
    return fastpem.search(simulation, data, n_toys=200, rng=0), simulation, data, signal


def steps(ax):
    return {p.get_label(): p.get_data() for p in ax.patches if isinstance(p, StepPatch)}


@pytest.mark.parametrize("name", NAMES)
def test_a_distribution_shows_the_counts_in_the_users_units(case, name):
    result, simulation, data, _ = case
    ax, pull_ax = plot.distribution(result, simulation, data, name, focus=False)
    expected, edges, _ = steps(ax)["Simulation"]
    scale = (4150 - result.signal.n_signal) / 20_000
    assert_allclose(expected, scale * np.histogram(simulation[name], edges)[0])
    counts = np.histogram(data[name], edges)[0]
    assert ax.containers[0].lines[0].get_ydata().tolist() == counts.tolist()
    bump = steps(ax)["With the fitted signal"].values - expected
    assert bump.sum() == pytest.approx(result.signal.n_signal, rel=0.02)
    pulls, plenty = pull_ax.patches[-1].get_data().values, expected > 150
    gaussian = (counts - expected)[plenty] / np.sqrt((1 + scale) * expected[plenty])
    assert_allclose(pulls[plenty], gaussian, rtol=0.15, atol=0.05)
    assert pull_ax.get_xlabel() == name


def test_focus_brings_out_the_signal(case):
    largest = [
        plot.distribution(*case[:3], focus=focus)[1].patches[-1].get_data().values.max()
        for focus in (False, True)
    ]
    assert largest[1] > 1.2 * largest[0]


def test_contours_hold_their_share_of_the_signal(case):
    result, _, data, signal = case
    _, given = plt.subplots()
    ax = plot.pair(result, data, *NAMES[:2], ax=given)
    assert ax is given
    inside = [Path(line.get_xydata()).contains_points(signal[:, :2]).mean() for line in ax.lines]
    assert inside == pytest.approx([0.68, 0.95], abs=0.1)
    assert len(plot.pairs(result, data, NAMES)) == 3


def test_the_toys_and_the_choice_of_a_model(case):
    result = case[0]
    counted, _, observed = plot.toys(result).lines
    assert_allclose(counted.get_ydata(), [np.mean(result.toys >= t) for t in counted.get_xdata()])
    assert observed.get_xdata()[0] == result.statistic
    events, _ = fastpem.datasets.poster_subspaces(rng=0)
    for fit in (result, result.background, fastpem.fit_mixture(events, 2, penalty="auto", rng=0)):
        assert min(min(line.get_ydata()) for line in plot.path(fit).lines) == 0


def test_the_injection_scan():
    scan = fastpem.InjectionScan(
        np.array([9, 0]), np.array([[2, 4, 6], [0, 1, 2]]), np.eye(2)[0] > 0
    )
    ax = plot.injection(scan)
    assert ax.lines[0].get_xydata().tolist() == [[0, 1], [9, 4]]
    assert [text.get_text() for text in ax.texts] == ["0%", "67%"]


@pytest.mark.parametrize("style", ["default", mplhep.style.CMS])
def test_names_stay_text_under_any_style(case, style):
    picture = io.StringIO()
    with plt.style.context([style, {"svg.fonttype": "none"}]):
        plot.summary(*case[:3]).savefig(picture, format="svg")
    assert ">$x_{<" in picture.getvalue()
    assert ">&lt;b&gt;$a$<" in picture.getvalue()
    assert "<b>$a$" not in case[0]._repr_html_()
    assert "&lt;b&gt;$a$" in case[0]._repr_html_()


def test_sentinels_and_a_search_that_found_nothing(rng):
    events = np.where(rng.random(1200) < 0.3, -999, rng.gamma(3, 20, 1200))
    result = fastpem.search(events[:1000], events[1000:], n_toys=0, rng=0)
    ax = plot.summary(result, events[:1000], events[1000:]).axes[0]
    assert ax.get_xlim()[0] > -1
    assert "off the axis" in ax.get_legend().get_title().get_text()
    with pytest.raises(ValueError, match="no toys"):
        plot.toys(result)
    with pytest.raises(ValueError, match="no column 'm'"):
        plot.distribution(result, events[:1000], events[1000:], "m")


@pytest.mark.parametrize("draw", [plot.summary, plot.distribution, plot.correction])
def test_a_figure_refuses_other_samples_than_the_search_had(case, draw):
    result, simulation, data, _ = case
    with pytest.raises(ValueError, match="had 20,000 simulated events, but `simulation` has 4,150"):
        draw(result, data, simulation)
    with pytest.raises(ValueError, match="had 4,150 observed events, but `data` has 1,000"):
        draw(result, simulation, {name: column[:1000] for name, column in data.items()})


def test_the_core_needs_no_extra():
    code = """
import sys
extras = "matplotlib uproot pyarrow h5py hist pyhf dask awkward pandas"
sys.modules.update(dict.fromkeys(extras.split()))
import fastpem
fastpem.Mixture([1], [[0]], [[[1]]]).logpdf([0.0])
fastpem.plot
"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ended.stderr.endswith('pip install "fastpem[plot]"\n')


def test_a_signal_at_a_sentinel_gets_a_bin(rng):
    events = np.where(rng.random(6000) < 0.3, -999, rng.gamma(3, 20, 6000))
    simulation, data = events[:5000], np.append(events[5000:], np.full(300, -999))
    result = fastpem.search(simulation, data, n_toys=0, rng=0)
    ax, pull_ax = plot.distribution(result, simulation, data)
    assert ax.containers[0].lines[0].get_ydata()[0] == np.sum(data == -999)
    assert pull_ax.get_xticklabels()[0].get_text() == "-999"


def test_a_pair_shows_a_signal_at_a_sentinel(rng):
    events = rng.normal(size=(8000, 2))
    events[rng.random(8000) < 0.2, 1] = -999
    events[-100:] = np.column_stack([rng.normal(2, 0.1, 100), np.full(100, -999)])
    simulation, data = events[:6000], events[6000:]
    ax = plot.pair(fastpem.search(simulation, data, n_toys=0, rng=0), data, 0, 1)
    slot, (dots, *contours) = ax.get_yticks()[0], ax.lines
    assert ax.get_yticklabels()[0].get_text() == "-999"
    assert np.sum(dots.get_ydata() == slot) == np.sum(data == -999)
    assert ax.get_ylim()[0] < slot == contours[0].get_ydata().min()


def test_the_correction_shows_the_ratios_before_and_after(rng):
    simulation, data = (table(rng.normal(size=(size, 3))) for size in (40_000, 20_000))
    data[NAMES[1]] = 1.15 * data[NAMES[1]] + 0.1
    result = fastpem.search(simulation, data, n_toys=0, rng=0)
    ax, ratio_ax = plot.correction(result, simulation, data, bins=np.linspace(-3, 3, 13))
    assert ratio_ax.get_xlabel() == NAMES[1]
    given, edges, _ = steps(ax)["Simulation as given"]
    assert_allclose(given, np.histogram(simulation[NAMES[1]], edges)[0] / 2, rtol=0.02)
    before, after = (dots.lines[0].get_ydata() for dots in ratio_ax.containers)
    assert_allclose(before, np.histogram(data[NAMES[1]], edges)[0] / given)
    assert np.abs(after - 1).max() < 0.2 < 0.5 < np.abs(before - 1).max()
