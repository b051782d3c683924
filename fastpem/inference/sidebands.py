"""`search_sidebands`: a search for a resonance, without a simulation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpem.arrays import RandomSource
from fastpem.background.fit import Settings, background_variables, learn_background
from fastpem.blas import serial_blas
from fastpem.bumps.preparation import BumpSearch, prepare_search
from fastpem.bumps.scope import RangesLike, Scope
from fastpem.bumps.test_statistic import Findings, strongest_bumps
from fastpem.counting.count import Count
from fastpem.counting.splitting import Splitting
from fastpem.counting.toys import Toys
from fastpem.differences.description import strongest_differences
from fastpem.differences.statistic import DifferenceTest
from fastpem.events.chunks import Weighting
from fastpem.events.columns import Variable, listed
from fastpem.events.matching.reconcile import Adjustments
from fastpem.events.samples import Sample
from fastpem.events.sampling import read_samples
from fastpem.events.tables import EventsLike, open_table
from fastpem.inference.agreement import NOTEWORTHY, Departure
from fastpem.inference.comparison import (
    BACKGROUND,
    BLIND_MODEL,
    POOL,
    SIDEBANDS,
    SIGNAL,
    Question,
    stream,
)
from fastpem.inference.fingerprint import fingerprint
from fastpem.inference.inputs import require_same_data
from fastpem.inference.local import local_significance
from fastpem.inference.result import Outcome, SearchResult, SearchSettings
from fastpem.inference.toy_plan import ToyPlan
from fastpem.kernels.layout import ABSENT
from fastpem.model.forms import FormName
from fastpem.model.penalty import PenaltyChoice
from fastpem.progress import unwatched
from fastpem.sidebands.background import Sidebands
from fastpem.sidebands.pool import FamilyPool
from fastpem.sidebands.resonance import require_resonance, resonance_in
from fastpem.signal.excesses import CLEAR_STATISTIC
from fastpem.signal.fit import fit_excesses
from fastpem.signal.record import SignalFit
from fastpem.systematics.basis.cells import CellGrid
from fastpem.systematics.basis.terms import Candidates
from fastpem.systematics.record import Correction

_CLAIM = 0.01  # From this p-value on, even a weak bump must look like a resonance.
_MOST_ROUNDS = 6
_SETTLED = 0.15  # A change of the yield, over the length of its interval.


@serial_blas()
def search_sidebands(
    data: EventsLike,
    resonant: Variable,
    *,
    variables: Sequence[Variable] | None = None,
    widths: ArrayLike | None = None,
    within: RangesLike = None,
    outside: RangesLike = None,
    min_width: RangesLike = None,
    covariance: FormName = "full",
    penalty: PenaltyChoice = "auto",
    n_toys: int = 1000,
    max_sigma: float | None = None,
    first_toy: int | None = None,
    executor: Any = None,
    rng: RandomSource = None,
    progress: bool | None = None,
) -> SearchResult:
    """Look for a narrow peak in one variable, over a background that is smooth in it.

    Parameters
    ----------
    data : array, table or paths
        Observed events.
    resonant : name or position
        The variable in which the signal peaks, such as a mass.
    variables : sequence of names or positions, optional
        Those among which the signal selects, with or without the resonant one. By default, all
        numeric columns but identifiers. Together they must not determine the resonant one.
    widths : (float, float), optional
        The least and the greatest standard deviation of a resonance. By default the greatest is a
        tenth of the variable's range, and at most 5% of its value.
    within, outside, min_width, covariance, penalty
        As in `search`.
    n_toys, max_sigma, first_toy, executor, rng, progress
        As in `search`.

    Returns
    -------
    SearchResult
        Figures and limits take None in place of its simulation.

    Examples
    --------
    >>> import fastpem
    >>> _, data, _ = fastpem.datasets.dijets(2, 5_000, 100, rng=0)
    >>> result = fastpem.search_sidebands(data, "mass", n_toys=49, rng=0)
    >>> result.p_value, round(result.signal.components[0].location["mass"], -2)
    (0.02, 2500.0)
    """
    modelling = Settings.checked(covariance, "normal_scores", penalty)
    plan, scope = (
        ToyPlan.checked(n_toys, first_toy, max_sigma, executor, rng, progress),
        Scope.checked(within, outside, min_width),
    )
    observed = _read(data, resonant, variables, scope)
    masses = observed.values[:, observed.variables.index(resonant)]
    is_open = ~scope.is_masked(resonant, masses)
    scope.require_events(observed.values[is_open], observed.variables)
    # A mask may move an end of the spectrum, but one within it is no gap behind that end.
    masses = masses[masses == masses.clip(masses[is_open].min(), masses[is_open].max())]
    scope = replace(scope, resonance=resonance_in(masses, resonant, widths))
    sidebands, n_copies = sidebands_of(observed, scope, plan.seed, progress)
    observed, settings = sidebands.data, SearchSettings(covariance, penalty, None, {}, None, scope)
    question = Question(
        sidebands.simulation(), {}, observed.values, None, modelling, settings, plan.seed, progress
    )

    pool = FamilyPool.of(observed, sidebands.copies, question.rng(POOL))
    search = prepare_search(
        pool, modelling, settings.signal_model, question.rng(BLIND_MODEL), progress
    )
    found = strongest_bumps(search, pool.observed)
    signal, statistic = (
        _fitted_signal(question, sidebands, search, found),
        float(found.statistics[0]),
    )
    if statistic > CLEAR_STATISTIC:
        require_resonance(signal, observed.values, scope)
    differences = DifferenceTest(pool, Candidates(CellGrid.of(pool)))
    adjustments = Adjustments(observed_copies=n_copies, identifiers=observed.origin.identifiers)
    untested = SearchResult(
        statistic,
        *Toys.none(),
        Splitting({}),
        plan.seed,
        len(observed.values),
        replace(signal, adjustments=adjustments),
        settings,
        Outcome(0.0, question.simulation.effective_size, statistic, signal.n_signal),
        {},
        {},
        Correction.none(observed),
        Departure(
            Count.untested(float(differences(pool.observed)[0])),
            (),
            () if statistic > CLEAR_STATISTIC else strongest_differences(differences),
        ),
        fingerprint(question),
        local_significance(pool, signal),
    )
    result = plan.run(untested, search, differences)
    if statistic <= CLEAR_STATISTIC and result.p_value <= (
        NOTEWORTHY if result.is_bound else _CLAIM
    ):
        require_resonance(signal, observed.values, scope)
    return result


def _read(
    data: EventsLike, resonant: Variable, variables: Sequence[Variable] | None, scope: Scope
) -> Sample:
    table = open_table(data, "the data")
    if variables is not None:
        given = listed(variables, "variables") if np.size(variables) else ()
        variables = given if resonant in given else (resonant, *given)
    chosen, left_out = background_variables([table], variables, None)
    if resonant not in chosen:
        raise ValueError(
            f"The resonant variable {resonant!r} is not among the data's numeric columns, "
            f"{list(chosen)}."
        )
    scope.require_variables(chosen)
    return read_samples(table, chosen, [Weighting(None)])[0].without(left_out)


def sidebands_of(
    observed: Sample, scope: Scope, seed: int, progress: bool | None
) -> tuple[Sidebands, int]:
    """The same for every call with a search's seed; and the number of repeated rows left out."""
    rng = np.random.default_rng(stream(seed, SIDEBANDS))
    values = observed.values[scope.keeps(observed.values, observed.variables)]
    scope.require_events(values, observed.variables)
    sidebands = Sidebands.of(replace(observed, values=values), scope, rng, progress)
    return sidebands, len(values) - len(sidebands.data.values)


def sidebands_again(result: SearchResult, data: EventsLike) -> Sidebands:
    """Those of a search in sidebands, which may have been loaded from a file."""
    background = result.background
    observed = replace(background.simulation, values=background.read_data(data), weights=ABSENT)
    sidebands, _ = sidebands_of(observed, result.settings.scope, result.seed, False)
    require_same_data(result, len(observed.values), len(sidebands.data.values))
    return sidebands


def _fitted_signal(
    question: Question, sidebands: Sidebands, search: BumpSearch, found: Findings
) -> SignalFit:
    """A signal's own copies lie under it, so a clear one is fitted again without them."""
    signal = None
    for _ in range(_MOST_ROUNDS if found.statistics[0] > CLEAR_STATISTIC / 2 else 1):
        earlier, rng = signal, question.rng(SIGNAL)
        background = learn_background(
            sidebands.simulation(earlier),
            question.modelling,
            question.rng(BACKGROUND),
            unwatched,
            coarse=True,
        )
        signal = fit_excesses(
            search, found, question.data, background, search.pool.rate, None, rng, question.progress
        )
        if earlier and abs(signal.n_signal - earlier.n_signal) <= _SETTLED * np.ptp(
            signal.n_signal_interval
        ):
            break
    assert signal
    return signal
