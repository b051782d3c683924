import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastpem
from benchmarks.studies import public_data
from benchmarks.studies.backgrounds import BACKGROUNDS
from fastpem.events.matching.reconcile import Adjustments, reconcile
from fastpem.events.sampling import Weighting, read_samples
from fastpem.events.tables import open_table


def reconciled(simulation, data, weights=None):
    table = open_table(simulation, "the simulation")
    (sample,) = read_samples(table, table.names, [Weighting(weights)])
    return reconcile(sample, np.asarray(data, dtype=float).reshape(len(data), -1))


def spectrum(rng, n):
    return 100 + rng.exponential(40, n)


def with_sentinel(rng, values):
    return np.where(rng.random(values.shape) < 0.3, -999, values)


LEAVES = np.random.default_rng(0).normal(size=3000)
CLEAN = {
    "float32": lambda rng, n: rng.normal(91, 0.1, n).astype(np.float32),
    "counts": lambda rng, n: rng.poisson(2, (n, 4)),
    "scores of a tree": lambda rng, n: rng.choice(LEAVES, n),
    "logarithms of rounded values": lambda rng, n: np.log(spectrum(rng, n).round(2)),
    "ratios of counts": lambda rng, n: rng.poisson(200, n) / rng.poisson(200, n),
    "differences": lambda rng, n: spectrum(rng, n).round(1) - spectrum(rng, n).round(1),
    "sentinels": lambda rng, n: with_sentinel(rng, rng.normal(size=(n, 2))),
}


@pytest.mark.parametrize("name", CLEAN)
def test_ties_by_chance_stay(rng, name):
    for sizes in [(10_000, 1000), (1000, 1000), (300, 3000), (200_000, 100_000)]:
        assert reconciled(*(CLEAN[name](rng, n) for n in sizes)).adjustments == Adjustments()


@given(st.integers(0, 5), st.integers(1, 3), st.integers(20, 5000), st.integers(0, 2**32))
def test_samples_that_are_rounded_alike_are_left_alone(decimals, p, n_observed, seed):
    rng = np.random.default_rng(seed)
    samples = (rng.normal(size=(n, p)).round(decimals) for n in (5000, n_observed))
    assert reconciled(*samples).adjustments == Adjustments()


@pytest.mark.parametrize(
    ("draw", "signal"),
    [
        (spectrum, np.full(10, 900.0)),
        (lambda rng, n: spectrum(rng, n).clip(max=400.25), np.full(100, 400.25)),
        (spectrum, np.full(100, 1023.456789)),
        (lambda rng, n: rng.poisson(2, n), np.full(10, 15)),
        (lambda rng, n: spectrum(rng, n).round(1), (900 + 9 * LEAVES[:300]).round(1)),
        (lambda rng, n: rng.random(n) < 0.3, 0.3 + LEAVES[:40] / 20),
    ],
)
def test_a_signal_is_neither_copies_nor_another_precision(rng, draw, signal):
    assert reconciled(draw(rng, 10_000), np.append(draw(rng, 1000), signal))[2] == Adjustments()


@pytest.mark.parametrize("p", [1, 3])
def test_simulated_copies_are_one_event_of_their_summed_weight(rng, p):
    events, rows, weights = rng.normal(size=(500, p)), rng.integers(500, size=900), rng.random(900)
    sample, _, adjustments, *_ = reconciled(events[rows], rng.normal(size=(200, p)), weights)
    sums = pd.Series(weights).groupby(rows, sort=False).sum()
    assert adjustments == Adjustments(simulated_copies=900 - len(sums))
    assert_array_equal(sample.values, events[sums.index])
    assert_allclose(sample.shares, sums / sums.sum())
    assert sample.origin.effective_size == pytest.approx(sums.sum() ** 2 / (sums**2).sum())


@pytest.mark.parametrize("copied", [np.arange(100), np.arange(900), np.zeros(20, dtype=int)])
def test_observed_copies_give_the_result_of_the_clean_data(rng, copied):
    simulation, data = rng.normal(size=(3000, 2)), rng.normal(size=(900, 2))
    clean, result = (
        fastpem.search(simulation, events, n_toys=20, rng=0)
        for events in (data, np.vstack([data, data[copied]]))
    )
    assert (result.statistic, result.n_observed) == (clean.statistic, 900)
    assert f"{len(copied)} observed rows repeat others" in str(result)
    assert "copies" not in str(clean)


@pytest.mark.parametrize("size", [1000, 100_000])
def test_copies_show_even_where_every_value_is_tied(rng, size):
    simulation = rng.choice(rng.normal(size=size).round(2), 10 * size)
    sample = reconciled(simulation, rng.normal(size=size).round(2)).simulation
    assert sample.effective_size == pytest.approx(size / 1.1, rel=0.3)


def test_copies_among_ties_are_taken_out_in_proportion(rng):
    simulation, data = (with_sentinel(rng, spectrum(rng, n).round(3)) for n in (20_000, 4000))
    kept = reconciled(simulation, np.append(data, data[:2000])).data
    assert len(kept) == pytest.approx(4000, rel=0.02)
    assert np.mean(kept == -999) == pytest.approx(np.mean(data == -999), abs=0.015)


@pytest.mark.skipif("FASTPEM_DATA" not in os.environ, reason="FASTPEM_DATA is not set")
@pytest.mark.parametrize("names", [["invMass"], ["invMass1", "invMass2", "invMass"]])
def test_the_ties_of_four_leptons_stay_and_their_copies_go(names):
    simulation, data = public_data.four_leptons()
    samples = simulation[names], simulation["weight"]
    assert reconciled(samples[0], data[names], samples[1]).adjustments == Adjustments()
    assert len(reconciled(samples[0], pd.concat([data[names]] * 2), samples[1]).data) == 257


def cut(values, n_bits):
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.trunc(mantissas * 2**n_bits), exponents - n_bits)


@pytest.mark.parametrize(
    ("fine", "coarse", "grid"),
    [
        (np.asarray, lambda x: x.round(1), "steps of 0.1"),
        (np.asarray, lambda x: x.round(1).astype(np.float32), "steps of 0.1"),
        (lambda x: x.round(1), np.round, "steps of 1"),
        (np.asarray, np.floor, "steps of 1"),
        (np.asarray, lambda x: np.ceil(x / 5) * 5, "steps of 5"),
        (np.asarray, lambda x: x // 5 * 5 + 2.5, "steps of 5"),
        (lambda x: x / 125, lambda x: x.round() / 125, "steps of 0.008"),
        (lambda x: x**3, lambda x: np.char.mod("%.3g", x**3).astype(float), "3 significant digits"),
        (lambda x: cut(x, 10), lambda x: cut(x, 8), "8 significant bits"),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_samples_are_compared_at_the_coarser_precision(rng, fine, coarse, grid, order):
    samples = [with_sentinel(rng, store(spectrum(rng, 60_000))) for store in (fine, coarse)]
    sample, data, adjustments, *_ = reconciled(*samples[::order])
    assert adjustments == Adjustments(precision={0: grid})
    both = np.append(sample.values, data)
    cells = np.unique(both, return_inverse=True)[1].reshape(2, -1)
    table = np.array([np.bincount(own, minlength=cells.max() + 1) for own in cells])
    assert stats.chi2_contingency(table[:, table.sum(axis=0) > 10]).pvalue > 1e-4


def test_the_count_at_a_cut_shows_that_values_were_cut_off(rng):
    """Rounding to the nearest value would leave the simulation half of the events at 100."""
    shares = []
    for _ in range(40):
        sample = reconciled(spectrum(rng, 20_000), np.floor(spectrum(rng, 1000)))[0]
        shares.append(np.mean(sample.values == 100))
    assert np.mean(np.array(shares) > 0.75 / 40) > 0.6  # 25 events or 12 differ by only 2.5 sigma.


@pytest.mark.parametrize("name", ["float32-and-text", "thousandths", "cut-mantissas"])
def test_two_spellings_of_a_value_are_one(rng, name):
    samples, _ = BACKGROUNDS[name](rng)
    sample, data, adjustments, *_ = reconciled(*samples)
    assert np.isin(data[:, 0], sample.values[:, 0]).all()
    assert 0 in adjustments.precision


def test_copies_in_the_tail_of_a_large_sample(rng):
    simulation, data = (spectrum(rng, n).astype(np.float32) for n in (200_000, 150_000))
    kept = reconciled(simulation, np.append(data, data[data > 250])).data
    assert np.sum(kept > 250) == pytest.approx(np.sum(data > 250), rel=0.02)


def test_the_logarithm_of_a_rounded_variable_is_as_good_as_that_of_the_exact_one(rng):
    simulation, data = np.log(spectrum(rng, 10_000)), spectrum(rng, 1000)
    exact, rounded = (
        fastpem.search(simulation, np.log(values), n_toys=0, rng=0)
        for values in (data, data.round(1))
    )
    assert rounded.n_observed == 1000
    assert rounded.statistic == pytest.approx(exact.statistic, abs=3)


def test_signals_and_variations_are_rounded_as_the_data_are(rng):
    simulation, signal = spectrum(rng, (20_000, 1)), rng.normal(200, 2, 4000)
    data = np.append(spectrum(rng, 2000), signal[:100]).round()
    result = fastpem.search(simulation, data, n_toys=0, rng=0)
    assert 90 < fastpem.upper_limit(result, simulation, data, signal, rng=0).n_signal < 150
    simulation, scaled = simulation.round(), (1.02 * spectrum(rng, 3000)).round()
    variations = {"scale": 1.03 * simulation}
    assert fastpem.search(simulation, scaled, variations=variations, rng=0).p_value > 0.01


def test_every_call_sees_the_same_events(rng):
    simulation = {"m": np.tile(spectrum(rng, 3000), 3)}
    signal = {"m": rng.normal(150, 1, 1000)}
    data = {"m": np.append(spectrum(rng, 1000), signal["m"][:80]).round(1).repeat(2)}
    given = data["m"].copy()
    variations = {"tilt": simulation["m"] ** 0.01, "scale": {"m": 1.0001 * simulation["m"]}}
    result = fastpem.search(simulation, data, variations=variations, n_toys=20, rng=0)
    background = fastpem.fit_background(simulation, rng=0)
    for fit in (
        result.signal,
        fastpem.search(background, data, n_toys=0, rng=0).signal,
        fastpem.fit_signal(data, background, rng=0),
        fastpem.fit_joint(simulation, data, rng=0),
    ):
        assert fit.adjustments == Adjustments(6000, 1080, {"m": "steps of 0.1"})
        assert fit.n_signal == pytest.approx(80, abs=30)
    assert "compared m in steps of 0.1" in str(result)
    limit = fastpem.upper_limit(result, simulation, data, signal, variations=variations, rng=0)
    assert 70 < limit.n_signal < 140
    assert_array_equal(data["m"], given)
