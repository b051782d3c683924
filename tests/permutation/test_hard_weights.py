import numpy as np
import pandas as pd
import pytest

import fastpem
from benchmarks.studies import hard_weights


@pytest.mark.parametrize("name", hard_weights.SIGNALS)
def test_a_plain_signal_is_found_at_its_place(name):
    for seed in range(4):
        found, is_placed, n_signal = hard_weights.experiment(name, seed)
        assert (found, is_placed) == (True, True)
        assert n_signal == pytest.approx(hard_weights.SIGNALS[name][0], rel=0.4)


def test_a_light_tail_outlasts_the_thinning_of_a_large_simulation(rng):
    simulation, data = rng.uniform(0, 30, 1_000_000), np.append(rng.exponential(size=999), [25] * 3)
    result = fastpem.search(simulation, data, weights=np.exp(-simulation), n_toys=199, rng=0)
    assert result.is_bound
    assert result.signal.components[0].location[0] == pytest.approx(25)


@pytest.mark.parametrize("size", [20_000, 900_000])
def test_wild_weights_are_named_by_their_rows(rng, size, tmp_path):
    simulation, weights = rng.exponential(size=(size, 2)), np.ones(size)
    simulation[[7, size - 2]], weights[[7, size - 2]] = 0.5, [-0.02 * size, 0.05 * size]
    data = np.vstack([rng.exponential(size=(2000, 2)), rng.normal(3, 0.1, (20, 2))])
    result = fastpem.search(simulation, data, weights=weights, n_toys=99, rng=0)
    assert result.is_bound
    shares = {row: weights[row] / weights.sum() for row in (size - 2, 7)}
    assert result.adjustments.wild_weights == pytest.approx(shares, rel=0.01)
    assert f"row {size - 2} (4.8" in str(result)
    fastpem.save(result, tmp_path / "result.json")
    assert fastpem.load(tmp_path / "result.json").adjustments == result.adjustments


def test_weights_of_the_data_are_refused(rng):
    simulation = pd.DataFrame({"x": rng.random(2000), "w": 1 + rng.random(2000)})
    data = pd.DataFrame({"x": rng.random(500), "w": rng.choice([1, 2], 500)})
    data.loc[3, "w"] = np.nan
    background = fastpem.fit_background(simulation, weights="w", rng=0)
    for call in (
        lambda: fastpem.search(simulation, data, weights="w"),
        lambda: fastpem.search(simulation, data, variables=["x"], weights=simulation["w"]),
        lambda: fastpem.search(background, data),
        lambda: fastpem.fit_signal(data, background),
        lambda: fastpem.fit_joint(simulation, data, weights="w"),
    ):
        with pytest.raises(ValueError, match=r"Column 'w' of the data .* 1 to 2.* drop it"):
            call()
    for constant in (1, np.nan):
        result = fastpem.search(simulation, data.assign(w=constant), weights="w", n_toys=0)
        assert result.n_observed == 500
