from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastpem import Mixture
from fastpem.em.constraints import Floor
from fastpem.em.likelihood import OneSample
from fastpem.em.loop import Stopping, run_em
from fastpem.kernels.layout import Events, Parameters
from fastpem.model.forms import form_named
from tests import reference

FLOOR = Floor(np.full(3, 1e-10))


def overlapping(rng, form):
    truth = reference.random_mixture(rng, 3, 3, form, separation=1.0)
    likelihood = OneSample(Events.plain(reference.draw(rng, 20_000, *truth)))
    return likelihood, Mixture(*truth).to_parameters(form_named(form))


@pytest.mark.parametrize("form", ["full", "diag", "tied"])
def test_compiled_steps_are_the_steps_of_the_python_loop(rng, form):
    likelihood, truth = overlapping(rng, form)
    starts = Parameters.join([truth, truth._replace(means=truth.means / 2)])
    opaque = SimpleNamespace(statistics=likelihood.statistics, value=likelihood.value)
    slow, fast = (run_em(each, FLOOR, starts, Stopping(40)) for each in (opaque, likelihood))
    for ours, theirs in zip((*fast[0], *fast[1:]), (*slow[0], *slow[1:]), strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("form", ["full", "diag", "tied"])
def test_acceleration_never_loses_and_beats_plain_steps(rng, form):
    likelihood, start = overlapping(rng, form)
    fast = [run_em(likelihood, FLOOR, start, Stopping(n, 1e-9)) for n in range(15)]
    assert np.diff([fit.objective[0] for fit in fast]).min() > -1e-8
    assert fast[-1].parameters.proportions.sum() == pytest.approx(1, abs=1e-14)
    assert fast[-1].objective > run_em(likelihood, FLOOR, start, Stopping(28, 0)).objective - 1e-6


@pytest.mark.parametrize("lead", [-2000, 2000])
def test_a_fit_stops_once_a_rival_is_out_of_reach(rng, lead):
    likelihood, start = overlapping(rng, "full")
    whole = run_em(likelihood, FLOOR, start, Stopping(100))
    short = run_em(likelihood, FLOOR, start, Stopping(100, rival=whole.objective[0] + lead))
    assert short.n_passes <= 4 < whole.n_passes
    assert short.objective < whole.objective < short.objective + short.headroom


@pytest.mark.parametrize("max_iter", [0, 1, 128, 130])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_plain_steps_are_counted_and_the_last_trial_is_scored(rng, max_iter, is_compiled):
    likelihood, start = overlapping(rng, "diag")
    opaque = SimpleNamespace(statistics=likelihood.statistics, value=likelihood.value)
    reported = []
    chosen = likelihood if is_compiled else opaque
    fit = run_em(chosen, FLOOR, start, Stopping(max_iter, 0), reported.append)
    assert sum(reported) == fit.n_passes[0] == max_iter
    assert fit.log_likelihood == likelihood.value(fit.parameters, np.arange(1))
