"""Options that would do nothing, and variations that cannot be meant as given."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import fastpem
from fastpem import fit_background, fit_mixture, search


@pytest.mark.parametrize("fit", [fit_mixture, fit_background])
def test_an_executor_that_a_fit_cannot_use(fit, rng):
    events = rng.normal(size=100)
    for executor in (4, "dask", ThreadPoolExecutor(1)):
        with pytest.raises(ValueError, match="must be a Dask client here"):
            fit(events, executor=executor)
    with pytest.raises(ValueError, match="reads files or a Dask array"):
        fit(events, executor=SimpleNamespace(scheduler_info=None))


@pytest.mark.parametrize("own", ["normal_scores", "standardize"])
@pytest.mark.parametrize("given", [None, "normal_scores", "standardize"])
def test_a_background_keeps_its_transform(own, given, rng):
    background, data = fit_background(rng.normal(size=300), transform=own), rng.normal(size=50)
    if given in (None, own):
        assert search(background, data, transform=given, n_toys=0).background is background
    else:
        with pytest.raises(ValueError, match=f'transform, which is "{own}"'):
            search(background, data, transform=given)


def test_a_background_keeps_its_weights(rng):
    events, weights = rng.normal(size=300), 1 + rng.random(300)
    background = fit_background(events, rng=0)
    result = search(background, events[:50], n_toys=0, rng=0)
    for call in (
        lambda: fastpem.upper_limit(result, background, events[:50], events, weights=weights),
        lambda: fastpem.injection_scan(result, background, events, [5], weights=weights),
        lambda: fastpem.plot.summary(result, background, events[:50], weights=weights),
    ):
        with pytest.raises(ValueError, match="already has its weights"):
            call()


MASS = np.random.default_rng(0).exponential(size=2000)
NOISE = np.random.default_rng(1).normal(size=2000)
RATIO = 1.05 + 0.02 * MASS
NOMINAL = {
    "constant": np.full(2000, 0.008),
    "nearly constant": 0.008 * (1 + 0.05 * NOISE),
    "scattered": 0.008 * np.exp(0.5 * NOISE),
    "large": 300 * np.exp(-MASS),
    "steep, of mean 1": 3 * np.exp(-2 * MASS),
    "signs": np.sign(NOISE + 1),
}


def varied(weights, variation, rate=None, as_background=False):
    simulation, options = {"m": MASS}, {"weights": weights}
    if as_background:
        simulation, options = fit_background(simulation, **options, rng=0), {}
    options |= {"variations": {"up": variation}, "expected_background": rate}
    return search(simulation, {"m": MASS[:200] + 0.001}, **options, n_toys=0, rng=0)


@pytest.mark.parametrize("as_background", [False, True])
@pytest.mark.parametrize("rate", [None, 200])
@pytest.mark.parametrize("name", NOMINAL)
def test_a_ratio_in_place_of_weights(name, rate, as_background):
    if name == "constant" and rate is None:  # Only the shape counts, and that is right.
        found, right = (varied(NOMINAL[name], v) for v in (RATIO, RATIO * NOMINAL[name]))
        assert found.statistic == pytest.approx(right.statistic, rel=1e-3)
    else:
        with pytest.raises(ValueError, match=r"'up' looks like a ratio.* multiply it by them"):
            varied(NOMINAL[name], RATIO, rate, as_background)


@pytest.mark.parametrize("name", NOMINAL)
def test_whole_weights_of_any_scale_may_change_the_shape(name):
    weights = NOMINAL[name] * RATIO
    varied(NOMINAL[name], weights, rate=200)
    for scale in (1e-4, 1 / weights.mean(), 1e4):
        varied(NOMINAL[name], scale * weights)
    varied(NOMINAL[name], ({"m": MASS}, RATIO))


def test_a_reweighting_may_be_switched_off():
    varied(NOMINAL["steep, of mean 1"], np.ones(2000), rate=200)
    varied(NOMINAL["scattered"], NOMINAL["constant"], rate=200)


@pytest.mark.parametrize(
    "variation",
    [100 * NOMINAL["constant"] ** 0.5, NOMINAL["constant"] / 1000, ({"m": MASS}, RATIO)],
)
def test_a_total_far_from_the_nominal_one(variation):
    with pytest.raises(ValueError, match="times the nominal ones, and so would the expected"):
        varied(NOMINAL["constant"], variation, rate=200)


def test_a_ratio_in_a_long_file_or_given_to_a_limit(tmp_path, rng):
    mass = rng.exponential(size=40_000)
    np.savez(tmp_path / "s.npz", m=mass, w=0.01 * np.exp(-mass), up=np.full(40_000, 1.05))
    samples, options = (tmp_path / "s.npz", {"m": mass[:100]}), {"variables": ["m"], "weights": "w"}
    with pytest.raises(ValueError, match="looks like a ratio"):
        search(*samples, **options, variations={"up": "up"})
    result = search(*samples, **options, n_toys=0, rng=0)
    with pytest.raises(ValueError, match="looks like a ratio"):
        fastpem.upper_limit(result, *samples, {"m": mass}, variations={"up": "up"})
