import os

import numpy as np
import pandas as pd
import pytest

from benchmarks.studies import flawed_samples, higgs, public_data
from fastpem import Process, search, search_sidebands

pytestmark = pytest.mark.skipif(
    not os.environ.get("FASTPEM_DATA"), reason="FASTPEM_DATA does not name the public tables"
)


@pytest.mark.parametrize(("variables", "largest_p"), [(["invMass"], 0.005), (None, 0.02)])
def test_the_higgs_boson(variables, largest_p):
    result = search(*public_data.four_leptons(), variables=variables, weights="weight", rng=0)
    assert result.p_value <= largest_p
    assert 14 <= result.signal.n_signal <= 26
    assert "invMass" in result.signal.selected_variables
    assert result.signal.components[0].location["invMass"] == pytest.approx(125, abs=1.5)


def test_the_higgs_boson_beside_a_direct_fit_and_pyhf():
    local, direct, strength, error, *with_pyhf = higgs.compared(0)
    assert local == pytest.approx(direct, abs=0.3)
    assert with_pyhf == pytest.approx([strength] * 2, abs=error)


def test_a_ridge_that_has_moved_is_no_dead_region():
    """The Z boson is a ridge in both muons' momenta, which the simulation has 1% too high."""
    samples = flawed_samples.flawed_dimuons(np.random.default_rng(3), 120_000, 69_000)
    correction = search(*(events[:, :5] for events in samples), n_toys=0, rng=0).correction
    moved = correction.moved([[45.0, 44.0, 0, 0, 3]])[0, :2]
    assert moved == pytest.approx(np.array([45, 44]) / 1.01, abs=0.15)


def test_lhc_olympics_with_noise_variables():
    split = public_data.olympics_resplit(np.random.default_rng(0), 380, n_noise=10)
    result = search(split.simulation, split.data, n_toys=10, rng=0)
    assert result.is_bound
    assert max(result.signal.selected_variables) < 5
    assert split.sic(result.signal.log_ratio) > 10


def search_with_twice_the_zz(events, rng):
    """Half the rows are the simulation, and the data are drawn from the rest."""
    is_simulated = rng.random(len(events)) < 0.5
    simulation = {
        name: Process(own, uncertainty=np.inf if name == "ZZ" else 0)
        for name, own in events[is_simulated].groupby(level=0)
    }
    rest = events[~is_simulated]
    chances = rest["totalWeight"] * np.where(rest.index.isin(["ZZ"], level=0), 2, 1)
    data = rest[rng.random(len(rest)) < chances].drop(columns="totalWeight")
    expected = events["totalWeight"][is_simulated].sum()
    return search(simulation, data, weights="totalWeight", expected_background=expected, rng=0)


def test_the_size_of_one_of_four_weighted_processes(rng):
    """Data cannot be drawn with negative weights, so the simulation has none either."""
    result = search_with_twice_the_zz(public_data.dark_matter()[0].query("totalWeight > 0"), rng)
    assert result.p_value > 0.01
    assert abs(result.nuisances["ZZ"].pull - 1) < 3 * result.nuisances["ZZ"].error < 2


def test_simulated_events_with_two_rare_flags_do_not_take_all_the_weight(rng):
    """A few have like charges and a b-jet, which no pooled event has."""
    result = search_with_twice_the_zz(public_data.dark_matter()[0], rng)
    assert result.p_value > 0.01
    assert result.background.simulation.effective_size > 300


@pytest.mark.parametrize(("number", "mass", "n_signal"), [(4, 1.017, 1312), (6, 3.682, 1268)])
def test_dimuon_resonances_from_their_sidebands(number, mass, n_signal):
    """The references are unbinned fits of a Gaussian over a parabola."""
    data = pd.read_csv(public_data.folder("cms_peaks") / f"peakdata{number}.csv")[["M"]]
    result = search_sidebands(data, "M", n_toys=0, rng=0)
    assert result.n_observed == len(data)
    assert result.signal.components[0].location["M"] == pytest.approx(mass, rel=0.003)
    assert result.signal.n_signal == pytest.approx(n_signal, rel=0.06)
