import re

import numpy as np
import pytest

import fastpem


@pytest.fixture
def samples(rng):
    data = np.append(100 + rng.exponential(40, 1000), rng.normal(125, 2, 150))
    return {"mass": 100 + rng.exponential(40, 10_000)}, {"mass": data}


def test_a_discovery_reads_at_a_glance(samples):
    text = str(fastpem.search(*samples, n_toys=99, rng=4))
    assert text.startswith("Excess with p <= 0.01, Z >= 2.33 (global): none of 99 toys")
    assert re.search(r"excess +1\d\d events \(68%: 1\d\d to 1\d\d\)", text)
    assert re.search(r"mass +at 12[45]\.\d, width [12]\.\d", text)
    assert "converged after" in text
    assert text.endswith("4")


def test_a_fluctuation_is_not_called_a_signal(samples):
    simulation = samples[0]["mass"]
    text = str(fastpem.search(simulation[1000:], simulation[:1000], rng=0))
    assert text.startswith("No significant excess. p = ")
    assert "largest bump" in text
    assert str(fastpem.search(*samples, n_toys=4, rng=0)).startswith("Too few toys")
    assert "No p-value" in str(fastpem.search(*samples, n_toys=0))


def test_a_fit_that_stopped_short_says_so(samples):
    start = fastpem.Mixture([0.5, 0.5], [[110], [150]], [[[100]], [[100]]])
    assert "NOT CONVERGED" in str(fastpem.fit_mixture(samples[0], start=start, max_iter=2))


def test_names_stay_text(samples):
    text = str(fastpem.fit_background({"{0} μ\x1b[2J": samples[0]["mass"]}))
    assert "{0} μ" in text
    assert "\x1b" not in text


def test_progress_shows_only_on_a_terminal_or_on_request(samples, capsys):
    fastpem.search(*samples, n_toys=1, progress=False)  # A first call may compile, and says so.
    capsys.readouterr()
    fastpem.search(*samples, n_toys=20)
    assert capsys.readouterr() == ("", "")
    fastpem.search(*samples, n_toys=20, progress=True)
    assert "Toys" in capsys.readouterr().err
