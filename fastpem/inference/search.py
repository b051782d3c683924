"""`search`: is there an excess, where, in which variables, and how surprising is it?"""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from fastpem.arrays import RandomSource
from fastpem.background.fit import Background
from fastpem.em.expected_count import ExpectedLike, checked_expectation
from fastpem.events.columns import Variable
from fastpem.events.samples import WeightsLike
from fastpem.events.tables import EventsLike
from fastpem.inference.comparison import THINNING, TOYS, Question, compare, stream
from fastpem.inference.fingerprint import fingerprint
from fastpem.inference.inputs import modelling_of, read_inputs, whole_number
from fastpem.inference.result import SearchResult, SearchSettings
from fastpem.inference.running import ToyRun, require_executor
from fastpem.inference.toys import Toys
from fastpem.inference.variations import compare_varied
from fastpem.interrupts import one_interrupt
from fastpem.model.forms import FormName
from fastpem.model.penalty import PenaltyChoice
from fastpem.model.transform import TransformName
from fastpem.systematics.variations import (
    VariationsLike,
    columns_of,
    require_plausible,
)

MOST_TOYS = 10**9


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during the toys. `result` has those that were finished."""

    def __init__(self, result: SearchResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return (
            f"Stopped after {len(self.result.toys):,} toys. They are in this exception's `result`, "
            "which at a prompt is `sys.last_value.result`."
        )


def search(
    simulation: EventsLike | Background,
    data: EventsLike,
    *,
    variables: Sequence[Variable] | None = None,
    weights: WeightsLike = None,
    expected_background: ExpectedLike = None,
    variations: VariationsLike = None,
    covariance: FormName = "full",
    transform: TransformName | None = None,
    penalty: PenaltyChoice = "auto",
    n_toys: int = 1000,
    first_toy: int | None = None,
    executor: Any = None,
    rng: RandomSource = None,
    progress: bool | None = None,
) -> SearchResult:
    """Look for an excess in the data over simulated background events.

    Parameters
    ----------
    simulation : array, table, paths or Background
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
        Other weights or other events, by name. An excess that they explain is no discovery.
    covariance : {"full", "diag", "tied"}
        The form of the Gaussians' covariances.
    transform : {"normal_scores", "standardize"}, optional
        By default normal scores, or the transform of a given Background.
    penalty : "auto", None or Penalty
        With "auto" the signal selects its variables, and with None it uses all.
    n_toys : int
        The most toys to run. They stop early once ten have an excess as strong as the data's.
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
        The global p-value and the fitted signal. Print it for a summary.

    Examples
    --------
    >>> import fastpem
    >>> simulation, data, _ = fastpem.datasets.dijets(20_000, 3_000, 80, rng=0)
    >>> result = fastpem.search(simulation, data, n_toys=99, rng=0)
    >>> result.p_value, "mass" in result.signal.selected_variables
    (0.01, True)
    """
    modelling = modelling_of(simulation, covariance, transform, penalty)
    expectation, seed = checked_expectation(expected_background), _seed_of(rng)
    first = whole_number(0 if first_toy is None else first_toy, "first_toy", 0, 10**15)
    numbers = range(first, first + whole_number(n_toys, "n_toys", 0, MOST_TOYS))
    require_executor(executor)

    thinning = stream(seed, THINNING)
    samples, background, varied = read_inputs(
        simulation, data, variables, weights, variations, thinning, executor
    )
    require_plausible(varied, has_rate=expectation is not None)
    settings = SearchSettings(covariance, penalty, expectation, columns_of(variations, varied))
    question = Question(
        samples.simulation, samples.data, background, modelling, settings, seed, progress
    )

    nominal = compare(question)
    best, outcomes = compare_varied(nominal, varied)
    # Any allowed background that explains the excess takes the discovery away.
    statistics = [best.statistic, nominal.statistic, *(o.statistic for o in outcomes.values())]
    adjustments = samples.with_wild(nominal.bump_search.pool.partition.wild_rows)
    untested = SearchResult(
        min(statistics),
        *Toys.none(),
        seed,
        len(samples.data),
        replace(best.signal, adjustments=adjustments),
        settings,
        nominal.outcome(),
        outcomes,
        fingerprint(question, varied),
    )

    toys = ToyRun(best.bump_search, stream(seed, TOYS))
    stop_at = max(statistics) if first_toy is None else None
    with one_interrupt():
        try:
            return untested.with_toys(toys.run(numbers, stop_at, executor, progress))
        except KeyboardInterrupt:
            raise Interrupted(untested.with_toys(toys.finished())) from None


def _seed_of(rng: RandomSource) -> int:
    if isinstance(rng, Integral):
        return int(rng)
    return int(np.random.default_rng(rng).integers(2**63))
