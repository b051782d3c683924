"""`search`: is there an excess, where, in which variables, and how surprising is it?"""

import hashlib
from collections.abc import Sequence
from numbers import Integral

import numpy as np

from fastpem.arrays import RandomSource
from fastpem.events.samples import WeightsLike, require_events
from fastpem.events.tables import EventsLike, Table, Variable
from fastpem.events.variations import Variation, VariationsLike, read_variations, weights_among
from fastpem.fitting.background import Background, Settings, read_simulation
from fastpem.fitting.rate import ExpectedLike, checked_expectation
from fastpem.inference.comparison import TOYS, Comparison, stream
from fastpem.inference.result import SearchResult, SearchSettings
from fastpem.inference.systematics import compare_varied, outcome_of
from fastpem.inference.toys import run_toys
from fastpem.model.forms import FormName
from fastpem.model.penalty import PenaltyChoice
from fastpem.model.transform import TransformName
from fastpem.version import __version__

MOST_TOYS = 10**9


def search(
    simulation: EventsLike | Background,
    data: EventsLike,
    *,
    variables: Sequence[Variable] | None = None,
    weights: WeightsLike = None,
    expected_background: ExpectedLike = None,
    variations: VariationsLike = None,
    covariance: FormName = "full",
    transform: TransformName = "normal_scores",
    penalty: PenaltyChoice = "auto",
    n_toys: int = 1000,
    first_toy: int | None = None,
    rng: RandomSource = None,
    progress: bool | None = None,
) -> SearchResult:
    """Look for an excess in the data over simulated background events.

    The samples are (events, variables) arrays, or tables matched by column name. `weights` are the
    simulation's. Only shapes are compared, unless `expected_background` gives a count or
    (count, sd). `variations` maps names to other weights or samples, and what they can explain is
    no excess.

    Up to `n_toys` toys repeat the search on events without a signal. They stop early once it is
    plain that nothing is there, unless `first_toy` makes the run a shard for `merge`.
    """
    modelling = Settings.checked(covariance, transform, penalty)
    expectation = checked_expectation(expected_background)
    first = whole_number(first_toy or 0, "first_toy", 0, 2**62)
    numbers = range(first, first + whole_number(n_toys, "n_toys", 0, MOST_TOYS))
    observed = Table(data, "the data")
    if isinstance(simulation, Background):
        _check_unused(simulation, variables, weights, transform)
        fitted, table = simulation, None
        sample, modelling = simulation.simulation, simulation.settings
    else:
        fitted, table = None, Table(simulation, "the simulation")
        sample = read_simulation(table, variables, weights, observed, weights_among(variations))
    values = observed.matrix(sample.names, len(sample.variables))
    require_events(len(values), observed.role)
    varied = read_variations(variations, sample, table)

    seed = (
        int(rng) if isinstance(rng, Integral) else int(np.random.default_rng(rng).integers(2**63))
    )
    columns = {name: given for name, given in (variations or {}).items() if isinstance(given, str)}
    settings = SearchSettings(covariance, penalty, expectation, columns)
    nominal = Comparison(sample, values, modelling, settings, seed, progress, fitted)
    nominal_outcome = outcome_of(nominal)
    best, outcomes = compare_varied(nominal, varied)
    # Any allowed background that explains the excess takes the discovery away.
    statistics = [best.statistic, nominal.statistic, *(o.statistic for o in outcomes.values())]
    stop_at = max(statistics) if first_toy is None else None
    toys = run_toys(best.finder, numbers, stream(seed, TOYS), stop_at, progress)
    return SearchResult(
        min(statistics),
        toys,
        first + np.arange(len(toys)),
        seed,
        len(values),
        best.signal,
        settings,
        nominal_outcome,
        outcomes,
        _fingerprint(nominal, varied),
    )


def whole_number(given: object, name: str, least: int, most: int) -> int:
    if not isinstance(given, Integral) or not least <= int(given) <= most:
        raise ValueError(
            f"`{name}` must be a whole number of at least {least} and at most {most:,}, "
            f"not {given!r}."
        )
    return int(given)


def _fingerprint(nominal: Comparison, variations: dict[str, Variation]) -> str:
    """Of all that decides the toys."""
    settings = (nominal.modelling, nominal.settings, nominal.seed, list(variations), __version__)
    digest = hashlib.sha256(repr((settings, nominal.simulation.variables)).encode())
    arrays = [nominal.data, nominal.simulation.values, nominal.simulation.weights]
    for variation in variations.values():
        arrays += [variation.sample.weights, variation.sample.values][: 2 - variation.reweights]
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _check_unused(
    background: Background, variables: object, weights: object, transform: TransformName
) -> None:
    changes_transform = transform not in ("normal_scores", background.settings.transform)
    if variables is not None or weights is not None or changes_transform:
        raise ValueError(
            "A Background already has its variables, weights and transform. "
            "Give them to fit_background, and not to search."
        )
