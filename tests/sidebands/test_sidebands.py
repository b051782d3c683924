import contextlib

import numpy as np
import pytest
from scipy import stats

import fastpem
from benchmarks.studies import sidebands as study
from fastpem import search_sidebands
from fastpem.__main__ import main
from fastpem.bumps.scope import Scope
from fastpem.events.samples import Sample
from fastpem.kernels.layout import ABSENT
from fastpem.progress import unwatched
from fastpem.sidebands.conditional import Conditional
from fastpem.sidebands.resonance import resonance_in
from fastpem.sidebands.spectrum import smooth_spectrum


def spectrum(rng, size, n_signal=0):
    """A peak at 150, whose events are low in x too. The background's x grows with its mass."""
    m = 100 + rng.exponential(40, size)
    x = rng.normal(m / 100, 1)
    m[:n_signal], x[:n_signal] = rng.normal(150, 2, n_signal), rng.normal(-0.5, 0.4, n_signal)
    return {"m": m, "x": x, "noise": rng.random(size)}


@pytest.fixture(scope="module")
def found():
    data = spectrum(np.random.default_rng(1), 3000, 100)
    return data, search_sidebands(data, "m", n_toys=30, first_toy=0, rng=0)


def test_the_smooth_spectrum_is_the_background_under_a_peak(rng):
    truth = stats.gamma(3, 100, 20)
    values = np.append(truth.rvs(50_000, rng), rng.normal(170, 3, 5000))
    resonance = resonance_in(values, "m", None)
    edges, counts, _ = smooth_spectrum(values, Scope(resonance=resonance), resonance)
    inside = (edges[1:] > 160) & (edges[1:] < 180)
    expected = 50_000 * np.diff(truth.cdf(edges))
    assert counts[inside].sum() == pytest.approx(expected[inside].sum(), rel=0.03)


def test_a_resonance_is_found_and_measured(found):
    _, result = found
    (peak,) = result.signal.components
    assert result.is_bound
    assert result.signal.selected_variables == ("m", "x")
    assert (peak.location["m"], peak.width["m"]) == pytest.approx((150, 2), abs=0.9)
    assert peak.n_signal == pytest.approx(100, rel=0.15)
    assert "at most 5% of its value" in str(result)


def test_shards_files_and_figures(found, tmp_path):
    data, result = found
    fastpem.save(search_sidebands(data, "m", n_toys=5, first_toy=30, rng=0), tmp_path / "more.json")
    loaded = fastpem.load(tmp_path / "more.json")
    assert len(fastpem.merge([result, loaded]).toys) == 35
    labels = fastpem.plot.summary(loaded, None, data).axes[0].get_legend_handles_labels()[1]
    assert "Sidebands" in labels


def test_a_limit_covers_the_signal(found, rng):
    data, result = found
    assert (
        100
        < fastpem.upper_limit(result, None, data, spectrum(rng, 2000, 2000), rng=0).n_signal
        < 150
    )


def test_an_injection_scan(rng):
    data = spectrum(rng, 1000)["m"]
    result = search_sidebands(data, 0, n_toys=0, rng=0)
    scan = fastpem.injection_scan(
        result, data, rng.normal(150, 2, 500), [0, 80], n_experiments=5, rng=0
    )
    assert scan.power.tolist() == [0, 1]


def test_nothing_is_left_beside_a_masked_peak(rng):
    data = spectrum(rng, 10_000, 2000)["m"]
    assert search_sidebands(data, 0, outside={0: (142, 158)}, n_toys=99, rng=0).p_value > 0.02


def test_a_cluster_beyond_the_background_is_a_resonance(rng):
    data = np.append(100 + rng.exponential(20, 5000), rng.normal(500, 8, 6))
    result = search_sidebands(data, 0, n_toys=99, rng=0)
    assert result.is_bound
    assert result.signal.components[0].location[0] == pytest.approx(500, abs=12)


@pytest.mark.parametrize("change", [np.round, lambda m: np.append(m, m)], ids=["rounded", "twice"])
def test_ties_make_no_peak(change, rng):
    assert not search_sidebands(change(spectrum(rng, 5000)["m"]), 0, n_toys=99, rng=0).is_bound


@pytest.mark.slow
@pytest.mark.parametrize("name", ["turn-on", "falling"])
def test_false_alarms(name):
    p_values = np.array([study.experiment(name, seed) for seed in range(12)])
    assert np.sum(p_values > 0.05) >= 10


@pytest.mark.parametrize("case", ["step", "broad", "end"])
def test_what_is_no_resonance_is_not_claimed(case, rng):
    m = rng.uniform(100, 200, 100_000)
    extra = {
        "step": rng.uniform(150, 200, 50_000),
        "broad": rng.normal(150, 3, 30_000),
        "end": 100 + np.abs(rng.normal(1, 2, 3000)),
    }[case]
    try:
        result = search_sidebands(
            np.append(m, extra), 0, widths=(0.2, 1 + 2 * (case != "broad")), n_toys=99, rng=0
        )
    except ValueError as refusal:
        assert "No p-value can be given" in str(refusal)  # noqa: PT017
    else:
        assert not result.is_bound


def test_a_variable_that_determines_the_mass_is_refused(rng):
    first, second = 20 + rng.exponential(30, (2, 3000))
    with pytest.raises(ValueError, match="determine 'm'"):
        search_sidebands({"m": 2 * np.sqrt(first * second), "a": first, "b": second}, "m")


@pytest.mark.parametrize(
    ("resonant", "options", "message"),
    [
        ("mass", {}, "not among"),
        ("m", {"widths": (1, 500)}, "below a fifth"),
        ("m", {"widths": 3}, "two rising numbers"),
        ("count", {}, "different values"),
    ],
)
def test_bad_input(resonant, options, message, rng):
    with pytest.raises(ValueError, match=message):
        search_sidebands(spectrum(rng, 500) | {"count": rng.poisson(3, 500)}, resonant, **options)


def test_the_command(rng, tmp_path, capsys):
    np.save(tmp_path / "data.npy", spectrum(rng, 2000, 150)["m"][:, None])
    options = (
        "--within 0 120 180 --outside 0 200 210 --min-width 0 1 --widths 1 5 --toys 19 --seed 1"
    )
    main(
        [
            "search-sidebands",
            str(tmp_path / "data.npy"),
            "0",
            *options.split(),
            "--figure",
            str(tmp_path / "a.png"),
        ]
    )
    printed = capsys.readouterr().out
    assert "none of 19 toys" in printed
    assert "column 0 from 200 to 210" in printed
    assert (tmp_path / "a.png").exists()


def test_the_model_of_the_other_variables_is_the_true_one(rng):
    """x is N(m / 100, 1), so ln p(x | m) changes with m by a known amount."""
    data = spectrum(rng, 40_000)
    m, x = data["m"], Sample(np.column_stack([data["x"], data["noise"]]), ABSENT, ("x", "y"), True)
    resonance = resonance_in(m, "m", None)
    smooth = smooth_spectrum(m, Scope(resonance=resonance), resonance)
    model = Conditional.fitted(x, m, smooth, resonance, rng, unwatched)
    events = x.values[:1000]
    low, high = (
        model.log_density(model.amplitudes(events), np.full(1000, smooth.edges.searchsorted(mass)))
        for mass in (120, 180)
    )
    truth = stats.norm.logpdf(events[:, 0], 1.8) - stats.norm.logpdf(events[:, 0], 1.2)
    assert np.std(high - low - truth) < 0.1 * truth.std()
    assert np.mean(high - low - truth) == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("stray", [0, -999])
def test_a_stray_value_is_named_and_can_be_masked(stray, rng):
    masses = np.append(100 + rng.exponential(40, 2000), stray)
    with pytest.raises(ValueError, match=f"stray values far beyond: {stray}"):
        search_sidebands(masses, 0)
    result = search_sidebands(masses, 0, outside={0: (-1000, 1)}, n_toys=0, rng=0)
    assert result.settings.scope.resonance.ends[0] == masses[:-1].min()


@pytest.mark.parametrize("seed", range(4))
def test_a_trigger_threshold_is_no_discovery(seed):
    rng = np.random.default_rng(seed)
    masses = 100 + rng.exponential(40, 18_000)
    masses = masses[(masses > 170) | (rng.random(len(masses)) < 0.05)]
    with contextlib.suppress(ValueError):
        assert search_sidebands(masses, 0, n_toys=99, rng=seed).p_value > 0.01


def test_a_mask_behind_a_cut_leaves_it_a_cut(rng):
    masses = rng.uniform(0, 10, 1000)
    result = search_sidebands(masses, 0, widths=(0.1, 1), outside={0: (4.5, 7.5)}, n_toys=0, rng=0)
    assert result.settings.scope.resonance.ends == (masses.min(), masses.max())
