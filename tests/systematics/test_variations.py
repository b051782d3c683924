"""Declared variations, with the correction off so that only they can explain the data."""

from functools import partial

import numpy as np
import pytest

import fastpem
from benchmarks.studies.nuisances import CASES
from fastpem import UpDown, fit_background

search = partial(fastpem.search, mismodelling=None)


@pytest.fixture
def spectrum(rng):
    mass = rng.exponential(size=10_000)
    return {"m": mass, "up": np.exp(0.25 * mass), "down": np.exp(-0.25 * mass)}


@pytest.mark.parametrize("way", [0.5, 1])
@pytest.mark.parametrize("kind", ["column", "array", "sample", "pair", "file"])
def test_what_a_variation_explains_is_no_excess(spectrum, kind, way, rng, tmp_path):
    data = {"m": rng.exponential(1 / (1 - 0.25 * way), 4000)}
    harder = {"m": spectrum["m"] / 0.75}
    np.savez(tmp_path / "harder.npz", **harder)
    variation = {
        "column": "up",
        "array": spectrum["up"],
        "sample": harder,
        "pair": (spectrum, "up"),
        "file": str(tmp_path / "harder.npz"),
    }[kind]
    result = search(spectrum, data, variations={"slope": variation}, n_toys=60, rng=0)
    assert result.without_variations.is_bound
    assert result.p_value == result.variations["slope"].p_value > 0.02
    fitted_way = (data["m"].mean() / spectrum["m"].mean() - 1) * 3
    assert result.variations["slope"].strength == pytest.approx(fitted_way, abs=0.15)


def test_a_bump_on_top_is_found_and_each_variation_is_reported(spectrum, rng):
    data = {"m": np.append(rng.exponential(1.15, 4000), rng.normal(3, 0.05, 120))}
    result = search(spectrum, data, variations={"a": "up", "b": "down"}, n_toys=60, rng=0)
    assert result.is_bound
    assert result.signal.n_signal == pytest.approx(120, abs=40)
    assert result.variations["a"].strength > 0.3 > result.variations["b"].strength
    assert "without variations" in str(result)


def test_two_variations_at_once(rng):
    simulation = rng.normal(size=(8000, 2))
    variations = {"shift": simulation + np.array([0.3, 0]), "tilt": np.exp(0.3 * simulation[:, 1])}
    data = rng.normal(0.28, 1, (3000, 2))
    result = search(simulation, data, variations=variations, n_toys=40, rng=0)
    assert result.without_variations.is_bound
    assert result.p_value > 0.05


def test_a_variation_has_one_side_and_is_pulled_past_its_size(spectrum, rng):
    data = {"m": rng.exponential(1.6, 2000)}
    harder, softer = (
        search(spectrum, data, variations={"slope": side}, n_toys=40, rng=0)
        for side in ("up", "down")
    )
    assert harder.nuisances["slope"].pull == pytest.approx(1.5, abs=0.2)
    assert (softer.nuisances["slope"].pull, softer.is_bound) == (pytest.approx(0, abs=1e-3), True)


def test_a_variation_of_the_rate(rng):
    simulation, data = rng.normal(size=(20_000, 1)), rng.normal(size=(1300, 1))
    variations = {"luminosity": np.full(20_000, 1.4)}
    background = fit_background(simulation, rng=0)
    result = search(
        background, data, expected_background=1000, variations=variations, n_toys=60, rng=0
    )
    assert result.without_variations.is_bound
    assert result.p_value > 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variations": ["up"]}, "must be a dict"),
        ({"variations": {"a": "upp"}}, "no column 'upp'"),
        ({"variations": {"a": np.ones(7)}}, r"variation 'a' has shape \(7,\)"),
        ({"variations": {"a": {"x": [1, 2]}}}, "no column 'm' in the variation 'a'"),
        ({"variations": {"a": {"m": [1, 2]}}, "weights": "up"}, "no column 'up' in the variation"),
        ({"variations": {"a": {"m": [1, 2]}}, "weights": np.ones(10_000)}, r"\(sample, weights\)"),
        ({"variations": {"a": "up"}, "variables": ["m", "up"]}, "'up' holds the weights"),
        ({"first_toy": -1}, "`first_toy` must be"),
        ({"executor": 4}, "`executor` must be"),
    ],
)
def test_bad_options(spectrum, options, message):
    with pytest.raises(ValueError, match=message):
        search(spectrum, {"m": spectrum["m"]}, **options)


def test_a_flat_array_could_be_weights_or_events(spectrum):
    with pytest.raises(ValueError, match="could be weights or events"):
        search(spectrum["m"], spectrum["m"], variations={"a": spectrum["up"]})


def rounded_peak(rng, n, way):
    return rng.normal(91 * (1 + 0.03 * way), 2.5, (n, 1)).round(2)


def counts(rng, n, way):
    return rng.poisson(20 + 6 * way, (n, 1))


def peak_and_flag(rng, n, way):
    return np.column_stack([rng.normal(91 + 3 * way, 2.5, n), rng.random(n) < 0.3 + 0.2 * way])


def sentinel(rng, n, way):
    momentum = rng.gamma(9, 5 + way, (n, 1))
    return np.where(rng.random((n, 1)) < 0.4 - 0.15 * way, -999, momentum)


def resolution(rng, n, way):
    return rng.normal(size=(n, 1)) + [0, 0.1 + 0.3 * way] * rng.normal(size=(n, 1))


@pytest.mark.parametrize("is_paired", [False, True])
@pytest.mark.parametrize("draw", [rounded_peak, counts, peak_and_flag, sentinel, resolution])
def test_data_halfway_to_other_events(draw, is_paired):
    simulation, variation, data = (
        draw(np.random.default_rng(seed), n, way)
        for seed, n, way in ((0, 8000, 0), (0 if is_paired else 1, 8000, 1), (2, 3000, 0.5))
    )
    result = search(simulation, data, variations={"a": variation}, n_toys=30, rng=0)
    assert result.nominal_outcome.statistic > 2 * result.toys.max()
    assert result.statistic < result.toys.max() + 5


@pytest.mark.parametrize("name", CASES)
def test_variations_that_move_events_act_together(name, rng):
    simulation, data, variations, truth = CASES[name](rng)
    result = search(simulation, data, variations=variations, n_toys=99, rng=0)
    assert result.statistic < result.toys.max() + 5 < result.nominal_outcome.statistic / 5
    for nuisance, true in zip(result.nuisances.values(), truth, strict=True):
        assert abs(nuisance.pull - true) < 3.5 * nuisance.error < 0.15


def test_a_variation_that_the_data_cannot_see_keeps_its_constraint(rng):
    simulation, data = rng.normal(size=(5000, 1)), rng.normal(size=(500, 1))
    slight = UpDown(*(np.exp(sign * 1e-3 * simulation[:, 0]) for sign in (1, -1)))
    nuisance = search(simulation, data, variations={"a": slight}, n_toys=0, rng=0).nuisances["a"]
    assert (nuisance.pull, nuisance.error) == pytest.approx((0, 1), abs=0.1)


def test_the_impact_is_the_change_of_the_yield_and_widens_its_interval(rng):
    """A background peak of uncertain size lies under a narrower signal."""
    is_peak = rng.random(40_000) < 0.2
    simulation = np.where(is_peak, rng.normal(5, 0.3, 40_000), rng.uniform(0, 10, 40_000))[:, None]
    parts = rng.uniform(0, 10, 3200), rng.normal(5, 0.3, 800), rng.normal(5, 0.1, 600)
    data, options = np.concatenate(parts), {"mismodelling": None, "n_toys": 0, "rng": 0}
    options["covariance"] = "diag"  # It takes no tail, which would make the yield jump.
    size = UpDown(1 + 0.1 * is_peak, 1 - 0.1 * is_peak)
    fixed, varied = (search(simulation, data, variations=v, **options) for v in (None, {"a": size}))
    nuisance = varied.nuisances["a"]
    more, less = (
        search(simulation, data, weights=1 + change * is_peak, **options).signal.n_signal
        for change in (0.1, -0.1)
    )
    assert nuisance.impact == pytest.approx((more - less) / 2 * nuisance.error, rel=0.25)
    assert np.ptp(varied.signal.n_signal_interval) > 1.1 * np.ptp(fixed.signal.n_signal_interval)


def test_columns_of_a_pair_are_remembered_for_the_limit(spectrum, rng):
    data, signal = {"m": rng.exponential(1.1, 2000)}, {"m": rng.normal(3, 0.5, 2000)}
    pair = {"slope": UpDown("up", "down")}
    result = search(spectrum, data, variations=pair, n_toys=0, rng=0)
    remembered = fastpem.upper_limit(result, spectrum, data, signal, rng=0)
    assert remembered == fastpem.upper_limit(result, spectrum, data, signal, variations=pair, rng=0)
    assert remembered.n_signal < 2.5 * remembered.expected
