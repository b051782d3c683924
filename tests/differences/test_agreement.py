import numpy as np
import pytest

import fastpem
from benchmarks.studies import departures, outlines
from fastpem import search
from fastpem.counting.count import Count
from fastpem.counting.splitting import Splitting
from fastpem.counting.toys import Toys
from fastpem.inference.agreement import Departure
from fastpem.signal.excesses import CLEAR_STATISTIC


def joint_p_value(own, bumps, stopped_early=False):
    """The first of each is the data's statistic."""
    own_toys, bump_toys = (Toys(np.array(x[1:]), np.arange(len(x) - 1)) for x in (own, bumps))
    bump = Count(bumps[0], bump_toys._replace(stopped_early=stopped_early), Splitting({}))
    return Departure(Count(own[0], own_toys, Splitting({})), (), ()).beside(bump, ()).p_value


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_the_joint_p_value_is_exact(correlation, rng):
    """With each labelling as the data in turn, a share of at most p has a p-value of p or less."""
    own, bumps = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 200).T
    p_values = np.array([joint_p_value(np.roll(own, k), np.roll(bumps, k)) for k in range(200)])
    for level in (0.01, 0.05, 0.3):
        assert level - 0.011 <= np.mean(p_values <= level) <= level


def test_toys_that_stopped_early_can_only_raise_the_p_value(rng):
    own, bumps = np.r_[2.0, rng.normal(size=999)], np.r_[0.0, rng.normal(size=999)]
    end = 1 + np.flatnonzero(bumps[1:] >= 0)[9]
    whole, short = joint_p_value(own, bumps), joint_p_value(own, bumps[: end + 1], True)
    assert whole <= short <= 1.34 * np.mean(own >= own[0])


def test_both_statistics_come_from_the_same_toys(rng):
    samples = rng.normal(size=(1000, 2)), rng.normal(size=(300, 2))
    whole, *shards = (
        search(*samples, n_toys=n, first_toy=first, rng=1)
        for n, first in ((30, 0), (10, 20), (20, 0))
    )
    assert fastpem.merge(shards).agreement == whole.agreement
    assert whole.departure.counted.toys.numbers.tolist() == whole.toy_numbers.tolist()


def test_false_alarms():
    def p_value(seed):
        rng = np.random.default_rng(seed)
        samples = rng.exponential(size=(600, 2)), rng.exponential(size=(150, 2))
        return search(*samples, n_toys=19, rng=seed).agreement.p_value

    p_values = np.array([p_value(seed) for seed in range(60)])
    assert np.sum(p_values <= 0.05) <= 7
    assert 18 <= np.sum(p_values <= 0.5) <= 40


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hole", "ripple"])
def test_power(name):
    """The search for a bump alone has a power of about 0.15 against these."""
    results = (search(*departures.samples(name, seed), n_toys=39, rng=seed) for seed in range(5))
    assert sum(result.agreement.p_value <= 0.05 for result in results) >= 2


@pytest.mark.parametrize(
    ("aspect", "change"), [("means", lambda x: x + 0.04), ("widths", lambda x: 1.03 * x)]
)
def test_slight_changes_of_all_variables_add_up(aspect, change, rng):
    simulation, data = rng.normal(size=(6000, 20)), change(rng.normal(size=(1500, 20)))
    result = search(simulation, data, mismodelling=None, n_toys=39, rng=0)
    (difference,) = result.departure.strongest
    assert result.agreement.is_bound
    assert (difference.aspect, len(difference.variables)) == (aspect, 20)
    assert difference.size == pytest.approx(0.185, rel=0.3)


def test_a_deficit_is_reported_at_its_place():
    is_found, n_missing, p_value = outlines.deficit(0)
    assert is_found
    assert n_missing == pytest.approx(380, abs=110)
    assert p_value > 0.01


@pytest.mark.parametrize("mismodelling", ["smooth", None])
def test_a_dead_region_is_a_deficit_in_its_own_variables(mismodelling, rng, tmp_path):
    simulation, data = (
        {name: rng.uniform(-3, 3, n) for name in ("eta", "phi", "z")} for n in (40_000, 10_000)
    )
    is_dead = (np.abs(data["eta"] - 1) < 0.6) & (np.abs(data["phi"] + 2) < 0.4)
    data = {name: values[~is_dead] for name, values in data.items()}
    result = search(simulation, data, mismodelling=mismodelling, n_toys=30, rng=0)
    (hole,) = (d for d in result.agreement.differences if d.kind == "deficit")
    assert hole.location == pytest.approx({"eta": 1, "phi": -2}, abs=0.1)
    assert hole.n_events == pytest.approx(is_dead.sum(), rel=0.2)
    assert "local deficit" in str(result)
    fastpem.save(result, tmp_path / "result.json")
    assert fastpem.load(tmp_path / "result.json").agreement == result.agreement


def test_the_rim_of_a_deep_hole_is_no_excess():
    for seed in range(3):
        simulation, data = np.split(np.random.default_rng(seed).exponential(size=60_000), [50_000])
        result = search(simulation, data[(data < 1) | (data > 1.34)], n_toys=99, rng=seed)
        assert not result.is_bound
        assert not result.correction.moves


def test_a_dip_beside_a_peak(rng):
    data = rng.normal(size=40_000)
    u = (data - 0.5) / 0.1
    data = data[2 * rng.random(len(data)) < 1 + 0.6 * u * np.exp(-(u**2) / 2)]
    differences = search(rng.normal(size=100_000), data, n_toys=30, rng=0).agreement.differences
    places = {d.kind: d.location[0] for d in differences}
    assert places == pytest.approx({"excess": 0.6, "deficit": 0.4}, abs=0.05)


@pytest.mark.parametrize("end", [0.5, 1.5])
def test_a_cut_on_the_data_alone_is_a_deficit(end, rng):
    simulation, data = rng.normal(size=(10_000, 2)), rng.normal(size=(3000, 2))
    result = search(simulation, data[data[:, 0] < end], n_toys=50, rng=0)
    assert result.statistic < CLEAR_STATISTIC  # These events hold a chance bump, with p near 0.03.
    (deficit,) = (own for own in result.agreement.differences if own.kind == "deficit")
    assert deficit.n_events == pytest.approx(np.sum(data[:, 0] > end), rel=0.2)


def test_a_missing_event_counts_once(rng):
    simulation, data = rng.normal(size=(20_000, 3)), rng.normal(size=(5000, 3))
    is_dead = (data**2).sum(axis=1) < 1
    differences = search(simulation, data[~is_dead], n_toys=0, rng=0).agreement.differences
    assert sum(d.n_events for d in differences if d.kind == "deficit") == pytest.approx(
        is_dead.sum(), rel=0.3
    )
