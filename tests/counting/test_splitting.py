import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import fastpem
from benchmarks.studies import splitting as study
from benchmarks.studies.common import prepared_tests
from fastpem.__main__ import main
from fastpem.counting import running
from fastpem.counting.count import Count, significance_error
from fastpem.counting.splitting import Splitting
from fastpem.counting.toys import Toys, significance
from fastpem.events.samples import Sample
from fastpem.kernels.layout import ABSENT
from fastpem.kernels.relabelling import N_SEEDS, FittedOdds, refitted_labels
from fastpem.sidebands.pool import FamilyPool


def families(rng):
    data = Sample(rng.normal(size=(200, 1)), ABSENT, (0,), True)
    return FamilyPool.of(data, rng.normal(size=(3, 200, 1)), rng)


def pool_of(name, rng):
    return (
        families(rng) if name == "families" else prepared_tests(*study.PROBLEMS[name](rng))[0].pool
    )


@pytest.mark.parametrize("name", ["negative", "flawed", "families"])
def test_moves_keep_the_distribution_of_toys(name, rng):
    pool = pool_of(name, rng)
    x = np.abs(pool.events.values[:, 0])
    first = [pool.toy(rng) for _ in range(1000)]
    second = [pool.moved(toy, 0.3, rng) for toy in first]
    last = second
    for _ in range(8):
        last = [pool.moved(toy, 0.5, rng) for toy in last]
    before, between, after = (
        [x[toy.labels[0]].sum() + 10 * toy.pulls[0] for toy in toys]
        for toys in (first, second, last)
    )
    assert stats.ks_2samp(before, after).pvalue > 0.001
    assert 0.5 < np.corrcoef(before, between)[0, 1] < 0.9


def test_refitted_labels_follow_their_formula(rng):
    """The uniform numbers are found by bisection on the odds, without any terms."""
    n, seeds = 5000, rng.integers(2**63, size=N_SEEDS)
    draws, nothing = np.full(n, 0.5), (np.zeros((n, 0), np.float32), np.zeros(n))
    for step in 0.5 ** np.arange(2, 45):
        is_below = refitted_labels(seeds, FittedOdds(draws / (1 - draws), *nothing), np.zeros(0))
        draws += np.where(is_below, -step, step)
    assert stats.kstest(draws, "uniform").pvalue > 0.001

    odds, terms = rng.lognormal(size=n), rng.standard_t(3, (n, 4)).astype(np.float32) / 30
    offsets = rng.normal(size=4)
    slopes = offsets + terms[draws < odds / (1 + odds)].sum(axis=0, dtype=float)
    fitted = FittedOdds(odds, terms, np.linalg.norm(terms.astype(float), axis=1))
    expected = draws * (odds + np.exp(terms @ slopes)) < odds
    assert np.array_equal(refitted_labels(seeds, fitted, offsets), expected)


def test_five_sigma_where_the_tail_is_known():
    errors, stated = np.transpose([study.beside_exact(seed) for seed in range(6)])
    assert abs(errors.mean()) < 0.1
    assert (np.abs(errors) < 3 * stated).all()
    assert (stated < 0.15).all()


def test_a_statistic_that_cannot_rise_gives_no_discovery(rng):
    class Constant(SimpleNamespace):
        def __call__(self, labellings):
            return np.zeros(len(labellings.labels))

    run = running.ToyRun(Constant(pool=families(rng)), np.random.SeedSequence(0))
    run.split(range(1000), 1.0, 1e-7, None, False)
    assert run.count(1.0).estimate[:2] == (1 / 32, True)


def test_toys_that_contradict_splitting_win():
    levels = np.arange(8)[:, None, None] + np.random.default_rng(0).random((8, 8, 40))
    toys = Toys(np.r_[np.zeros(998), 9, 9], np.arange(1000))
    assert Count(9, toys, Splitting({0: levels}, 1e-7)).estimate.p_value == 3 / 1001
    assert Count(10, toys, Splitting({0: levels}, 1e-7)).estimate.p_value == 1e-7


def test_the_error_of_plain_toys_is_their_scatter(rng):
    counts = [
        Count(0.98, Toys(rng.random(2000), np.arange(2000)), Splitting({})) for _ in range(200)
    ]
    scatter = np.std([significance(count.estimate.p_value) for count in counts])
    assert significance_error(counts[0].estimate) == pytest.approx(scatter, rel=0.25)


def samples(n_signal):
    rng = np.random.default_rng(3)
    return rng.exponential(size=2000), np.r_[
        rng.exponential(size=300), rng.normal(2, 0.03, n_signal)
    ]


@pytest.fixture(scope="module")
def split():
    return fastpem.search(*samples(14), max_sigma=5, rng=0)


def test_a_search_goes_beyond_its_toys(split):
    plain = fastpem.search(*samples(14), rng=0)
    assert plain.is_bound
    assert "max_sigma=5" in str(plain)
    assert not split.is_bound
    assert 3.3 < split.significance < 5
    assert split.significance == pytest.approx(plain.extrapolated_significance, abs=0.5)
    assert 0.03 < split.significance_error < 0.2
    assert f"Z = {split.significance:.2f} +- " in str(split)
    assert split.p_value / 30 < split.agreement.p_value <= 4 * split.p_value
    assert "Splitting" in fastpem.plot.toys(split).get_legend_handles_labels()[1]


def test_shards_on_executors_give_the_same_bits(split, tmp_path):
    with ThreadPoolExecutor(2) as executor:
        for first, size in ((0, 300), (300, 700)):
            options = {"n_toys": size, "first_toy": first, "executor": executor}
            shard = fastpem.search(*samples(14), max_sigma=5, **options, rng=0)
            fastpem.save(shard, tmp_path / f"{first}.json")
    merged = fastpem.merge(map(fastpem.load, tmp_path.iterdir()))
    assert str(merged) == str(split)
    assert (merged.p_value, merged.agreement) == (split.p_value, split.agreement)


def test_a_strong_signal_is_bounded_by_max_sigma(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("simulation.npy", "data.npy")]
    for path, events in zip(paths, samples(60), strict=True):
        np.save(path, events)
    options = ["--variables", "0", "--toys", "20", "--max-sigma", "3", "--seed", "0"]
    main(["search", *paths, *options, "--save", str(tmp_path / "a.json")])
    assert "Z >= 3.00" in capsys.readouterr().out
    result = fastpem.load(tmp_path / "a.json")
    assert result.is_bound
    assert min(result.significance, result.agreement.significance) >= 3


def test_without_an_excess_nothing_is_split():
    assert not fastpem.search(*samples(0), max_sigma=5, rng=0).splitting.runs


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_keeps_the_finished_runs(monkeypatch):
    def stopping(test, job, *rest, run=running._run):
        if job.number:
            signal.raise_signal(signal.SIGINT)
        return run(test, job, *rest)

    monkeypatch.setattr(running, "_run", stopping)
    with pytest.raises(fastpem.Interrupted) as stop:
        fastpem.search(*samples(60), n_toys=20, max_sigma=3, rng=0)
    assert [*stop.value.result.splitting.runs] == [0]


@pytest.mark.parametrize("max_sigma", [0, -1, 11, np.nan, "5", True])
def test_a_bad_max_sigma(max_sigma):
    with pytest.raises(ValueError, match="`max_sigma` must be"):
        fastpem.search(*samples(0), max_sigma=max_sigma)


def test_merging_never_weakens_a_bound():
    levels = np.arange(8)[:, None, None] + np.random.default_rng(0).random((8, 8, 40))
    deep, shallow = Splitting({0: levels}, 1e-7), Splitting({250: levels[:1]}, 0.05)
    assert Splitting.join([shallow, deep]).estimate(10).p_value == 1e-7
    assert Count(10, Toys(np.zeros(199), np.arange(199)), shallow).estimate.p_value == 0.005
