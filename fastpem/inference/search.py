"""`search`: is there an excess, where, in which variables, and how surprising is it?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fastpem.arrays import RandomSource
from fastpem.background.fit import Background
from fastpem.blas import serial_blas
from fastpem.bumps.scope import RangesLike, Scope
from fastpem.counting.count import Count
from fastpem.counting.splitting import Splitting
from fastpem.counting.toys import Toys
from fastpem.differences.description import outlasts, strongest_differences
from fastpem.differences.statistic import DifferenceTest
from fastpem.em.expected_count import ExpectedLike, checked_expectation
from fastpem.events.columns import Variable
from fastpem.events.matching.reconcile import Reconciled
from fastpem.events.samples import WeightsLike
from fastpem.events.tables import EventsLike
from fastpem.inference.agreement import Departure
from fastpem.inference.comparison import (
    SIGNAL,
    THINNING,
    Comparison,
    Question,
    compare,
    stream,
)
from fastpem.inference.fingerprint import fingerprint
from fastpem.inference.inputs import modelling_of, read_inputs
from fastpem.inference.local import local_significance
from fastpem.inference.masks import masked
from fastpem.inference.result import (
    Mismodelling,
    SearchResult,
    SearchSettings,
    checked_mismodelling,
)
from fastpem.inference.toy_plan import ToyPlan
from fastpem.model.forms import FormName
from fastpem.model.penalty import PenaltyChoice
from fastpem.model.transform import TransformName
from fastpem.systematics.declared.processes import SimulationLike
from fastpem.systematics.declared.variations import (
    VariationsLike,
    columns_of,
    require_plausible,
)
from fastpem.systematics.measurement import Measurement
from fastpem.systematics.record import Nuisance
from fastpem.systematics.selection import PLAIN_EVIDENCE


@serial_blas()
def search(
    simulation: SimulationLike | Background,
    data: EventsLike,
    *,
    variables: Sequence[Variable] | None = None,
    weights: WeightsLike = None,
    expected_background: ExpectedLike = None,
    variations: VariationsLike = None,
    mismodelling: Mismodelling = "smooth",
    within: RangesLike = None,
    outside: RangesLike = None,
    min_width: RangesLike = None,
    covariance: FormName = "full",
    transform: TransformName | None = None,
    penalty: PenaltyChoice = "auto",
    n_toys: int = 1000,
    max_sigma: float | None = None,
    first_toy: int | None = None,
    executor: Any = None,
    rng: RandomSource = None,
    progress: bool | None = None,
) -> SearchResult:
    """Look for a localised excess in the data over simulated background events.

    Parameters
    ----------
    simulation : array, table, paths, {name: Process} or Background
        Simulated background events, with events in rows and variables in columns.
    data : array, table or paths
        Observed events. Tables are matched by column name, and bare arrays by position.
    variables : sequence of names or positions, optional
        By default, the numeric columns that both samples have, less weights and identifiers.
    weights : array or column name, optional
        The weights of the simulated events. They may be negative, and have any scale.
    expected_background : float or (float, float), optional
        The number of background events expected in the data, and its standard deviation.
        Without it, only the shapes of the samples are compared.
    variations : dict, optional
        Other weights or other events by name, alone or as `UpDown` pairs. Each is one standard
        deviation of a fitted nuisance parameter. An excess that they explain is no discovery.
    mismodelling : "smooth" or None
        With "smooth", the simulation is smoothly corrected to the data, and only a localised
        excess counts. None trusts the simulation as given.
    within : {name: (low, high)}, optional
        Where the signal's centre may lie. Toys obey it too, so a narrower search gains power.
    outside : {name: (low, high)}, optional
        Ranges whose events are left out of both samples. A name may have a list of them.
    min_width : {name: width}, optional
        The least standard deviation of a signal, such as the detector's resolution.
    covariance : {"full", "diag", "tied"}
        The form of the Gaussians' covariances.
    transform : {"auto", "normal_scores", "standardize"}, optional
        As in `fit_background`. By default "auto", or the transform of a given Background.
    penalty : "auto", None or Penalty
        With "auto" the signal selects its variables, and with None it uses all.
    n_toys : int
        The most toys to run. They stop early once ten have an excess as strong as the data's.
    max_sigma : float, optional
        If fewer than ten toys reach the data, count on by multilevel splitting, up to this
        significance. Five sigma takes about as long as 17,000 toys.
    first_toy : int, optional
        The number of the first toy. It makes the run a shard for `merge`, which never stops early.
    executor : concurrent.futures.Executor or Dask client, optional
        Where the toys run.
    rng : int or numpy.random.Generator, optional
        One seed gives one result, on any number of threads.
    progress : bool, optional
        By default, a bar is shown on a terminal only.

    Returns
    -------
    SearchResult
        The global p-value, the fitted signal, and the `agreement` of data and simulation. Print it
        for a summary.

    Examples
    --------
    >>> import fastpem
    >>> simulation, data, _ = fastpem.datasets.dijets(20_000, 3_000, 80, rng=0)
    >>> result = fastpem.search(simulation, data, n_toys=99, rng=0)
    >>> result.p_value, "mass" in result.signal.selected_variables
    (0.01, True)
    """
    modelling = modelling_of(simulation, covariance, transform, penalty)
    expectation, scope = (
        checked_expectation(expected_background),
        Scope.checked(within, outside, min_width),
    )
    plan = ToyPlan.checked(n_toys, first_toy, max_sigma, executor, rng, progress)
    mismodelling = checked_mismodelling(mismodelling)

    thinning = stream(plan.seed, THINNING)
    samples, background, varied = read_inputs(
        simulation, data, variables, weights, variations, thinning, executor
    )
    require_plausible(varied, has_rate=expectation is not None)
    columns = columns_of(variations, varied)
    scope.require_variables(samples.simulation.variables)
    if scope.outside:
        background, (samples, varied, share) = None, masked(samples, varied, scope)
        expectation = expectation and (share * expectation[0], share * expectation[1])
    scope.require_events(samples.data, samples.simulation.variables)
    settings = SearchSettings(covariance, penalty, expectation, columns, mismodelling, scope)
    question = Question(
        samples.simulation,
        varied,
        samples.data,
        background,
        modelling,
        settings,
        plan.seed,
        progress,
    )

    found = compare(question)
    differences = DifferenceTest(found.declared.pool, found.declared.candidates)
    return plan.run(
        _recorded(question, found, samples, differences), found.bump_search, differences
    )


def _recorded(
    question: Question, found: Comparison, samples: Reconciled, differences: DifferenceTest
) -> SearchResult:
    """The result, as yet without toys."""
    measurement, declared = found.measurement, question.variations
    fitted = dict(zip(question.fitted_variations, measurement.nuisances, strict=True))
    processes = {name: variation for name, variation in declared.items() if variation.is_process}
    plain = found if processes == declared else compare(replace(question, variations=processes))
    adjustments = samples.with_wild(found.bump_search.pool.partition.wild_rows)
    is_core = found.signal.is_core or outlasts(differences, found.signal, question.rng(SIGNAL))
    return SearchResult(
        found.statistic,
        *Toys.none(),
        Splitting({}),
        question.seed,
        len(samples.data),
        replace(found.signal, adjustments=adjustments, is_core=is_core),
        question.settings,
        plain.outcome(0.0),
        {name: found.outcome(fitted[name].pull) for name in declared if name not in processes},
        {name: fitted.get(name, Nuisance(0.0, 0.0, 0.0)) for name in declared},
        measurement.correction,
        _departure(differences, measurement),
        fingerprint(question),
        local_significance(found.bump_search.pool, found.signal),
    )


def _departure(test: DifferenceTest, measurement: Measurement) -> Departure:
    statistic = float(test(test.pool.observed)[0])
    is_explained = measurement.differences and measurement.evidence > min(statistic, PLAIN_EVIDENCE)
    strongest = () if is_explained else strongest_differences(test)
    return Departure(Count.untested(statistic), tuple(measurement.differences), strongest)
