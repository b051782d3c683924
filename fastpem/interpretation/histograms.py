"""The samples of a search as counts in bins, for a fit elsewhere."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastpem.arrays import Floats
from fastpem.events.columns import Variable, require_name
from fastpem.events.samples import Sample, WeightsLike
from fastpem.events.tables import EventsLike
from fastpem.inference.inputs import read_signal, read_simulation_again, variations_again
from fastpem.inference.result import SearchResult, require_result
from fastpem.interpretation.analysis import Analysis
from fastpem.interpretation.edges import checked_edges, edges_for
from fastpem.interpretation.limits.scores import Scorable, learned_shape, score_edges
from fastpem.signal.draws import drawn_signal, signal_weights
from fastpem.systematics.declared.processes import has_processes, open_sources, sides_for
from fastpem.systematics.declared.variations import VariationsLike, named_sides, sides_of

CORRECTION = "correction"

_MOST_BINS = 100

type Quantity = Callable[[Floats], Floats]


class Weighted(NamedTuple):
    values: Floats
    weights: Floats  # In observed events.


class BinSums(NamedTuple):
    """In the bins, with the underflow before them and the overflow after."""

    weights: Floats
    squares: Floats

    @classmethod
    def of(cls, places: Floats, weights: Floats, edges: Floats) -> BinSums:
        bins = np.searchsorted(edges, places, side="right") - (places == edges[-1])
        return cls(*(np.bincount(bins, weights**k, len(edges) + 1) for k in (1, 2)))


@dataclass(frozen=True)
class Part[Events]:
    """One process of the background."""

    nominal: Events
    variations: dict[str, tuple[Events, ...]]  # Up, and down if that is given.
    uncertainty: float = 0.0

    def map[Other](self, change: Callable[[Events], Other]) -> Part[Other]:
        varied = {name: (*map(change, sides),) for name, sides in self.variations.items()}
        return Part(change(self.nominal), varied, self.uncertainty)


class Request(NamedTuple):
    """The arguments of `to_hist` and `to_pyhf`."""

    result: SearchResult
    simulation: Any
    data: EventsLike
    signal: EventsLike
    variable: Variable | None
    bins: ArrayLike | None
    weights: WeightsLike
    signal_weights: WeightsLike
    variations: VariationsLike
    rng: np.random.Generator


class Histograms(NamedTuple):
    edges: Floats
    data: BinSums
    signal: BinSums
    processes: dict[str, Part[BinSums]]
    leak: BinSums | None  # What a simulated signal adds to a background from sidebands.


def histograms_of(request: Request) -> Histograms:
    result, simulation, data, _, variable, bins, weights, _, variations, rng = request
    require_result(result)
    analysis = Analysis.read(result, simulation, data, weights, variations, rng)
    parts, observed = _background(request, analysis), analysis.samples.data
    whole = Weighted(*map(np.concatenate, zip(*(p.nominal for p in parts.values()), strict=True)))
    quantity, signal = _quantity_and_signal(request, analysis, whole)
    if variable is not None:
        own = quantity(signal.values)
        peak, places = _peak(own, signal.weights), quantity(observed)
        if request.signal is not None:  # It may lie beyond the data.
            places = np.append(places, [own.min(), own.max()])
        edges = (
            edges_for(places, [peak], _MOST_BINS) if bins is None else checked_edges(places, bins)
        )
    else:
        excess, background = ((quantity(own.values), own.weights) for own in (signal, whole))
        edges = _edges_of_scores(excess, background, quantity(observed), bins)
    is_open = variable is None and not np.iterable(bins)  # The outer bins of scores have no end.

    def binned(events: Weighted) -> BinSums:
        places = quantity(events.values)
        return BinSums.of(
            places.clip(*edges[[0, -1]]) if is_open else places, events.weights, edges
        )

    counts = binned(Weighted(observed, np.ones(len(observed))))
    processes = {name: part.map(binned) for name, part in parts.items()}
    leak = None
    if analysis.sidebands and request.signal is not None:
        copies = analysis.sidebands.copies_of(signal.values, rng)
        leak = binned(
            Weighted(np.vstack([*copies]), np.tile(signal.weights / len(copies), len(copies)))
        )
    return Histograms(edges, counts, binned(signal), processes, leak)


def trusted_expectation(result: SearchResult) -> tuple[float, float] | None:
    """`expected_background` as (count, sd), unless the correction had to free the total."""
    is_freed = any(difference.aspect == "total" for difference in result.departure.corrected)
    return None if is_freed else result.settings.expected_background


def _background(request: Request, analysis: Analysis) -> dict[str, Part[Weighted]]:
    """As declared, but corrected. The way back to the given simulation is one more variation."""
    result, correction = request.result, request.result.correction

    def selected(events: Weighted) -> Weighted:
        sample = replace(analysis.samples.simulation, values=events.values)
        rows = result.settings.scope.keeps(events.values, sample.variables)
        values = events.values if analysis.sidebands else analysis.rounded_like_data(sample).values
        return Weighted(values[rows], events.weights[rows])

    def corrected(events: Weighted) -> Weighted:
        values, factors = correction.corrected(events.values)
        return Weighted(values, events.weights * factors)

    given = {name: part.map(selected) for name, part in _as_declared(request, analysis)}
    parts = {name: part.map(corrected) for name, part in given.items()}
    expectation = trusted_expectation(result)
    total = expectation[0] if expectation else max(result.n_observed - result.signal.n_signal, 1)
    given, parts = _scaled(given, total), _scaled(parts, total)
    if correction.terms or correction.moves:
        if CORRECTION in result.nuisances:
            raise ValueError(f"{CORRECTION!r} is the name of the smooth correction. Rename yours.")
        for name, part in parts.items():
            part.variations[CORRECTION] = (given[name].nominal,)
    return parts


def _scaled(parts: dict[str, Part[Weighted]], total: float) -> dict[str, Part[Weighted]]:
    factor = total / sum(part.nominal.weights.sum() for part in parts.values())
    return {
        name: part.map(lambda own: Weighted(own.values, factor * own.weights))
        for name, part in parts.items()
    }


def _as_declared(request: Request, analysis: Analysis) -> Iterator[tuple[str, Part[Weighted]]]:
    """Each process is read alone, with each side of a variation as a variation of its own."""
    result, simulation, weights = request.result, request.simulation, request.weights
    if analysis.sidebands:
        sample = analysis.sidebands.simulation(result.signal if request.signal is None else None)
        yield "background", Part(Weighted(sample.values, sample.shares), {})
        return
    declared = variations_again(result, request.variations)
    sides = sides_of(declared)
    each = {"background": (simulation, sides, 0.0)}
    if has_processes(simulation):
        sources = open_sources(simulation, weights)
        each = {
            name: (
                {name: process},
                {side: {name: own} for side, own in sides_for(name, sides, sources).items()},
                process.uncertainty,
            )
            for name, process in simulation.items()
        }
    for name, (events, own, uncertainty) in each.items():
        sample, read = read_simulation_again(result.background, events, weights, own, request.rng)
        total = sample.origin.weight_sum or 1.0
        nominal = Weighted(sample.values, total * sample.shares)
        found = {
            label: Weighted(side.sample.values, total * side.rate_ratio * side.sample.shares)
            for label in own
            for side in read[label].sides
        }
        varied = {
            variation: tuple(found.get(label, nominal) for label in labels)
            for variation, given in declared.items()
            if found.keys() & (labels := named_sides(variation, given).keys())
        }
        yield name, Part(nominal, varied, uncertainty)


def _quantity_and_signal(
    request: Request, analysis: Analysis, background: Weighted
) -> tuple[Quantity, Weighted]:
    fitted, model, variable = request.result.signal, request.result.background, request.variable
    if variable is not None:
        require_name(variable, model.variables, "the search")

    def along_variable(values: Floats) -> Floats:
        return values[:, model.variables.index(variable)]

    if request.signal is None:
        if not fitted.components:
            raise ValueError("This search fitted no excess at all. Give simulated `signal` events.")
        if variable is None or variable in fitted.selected_variables:
            signal = Weighted(*drawn_signal(fitted))
        else:
            signal = Weighted(background.values, signal_weights(fitted, *background))
        return fitted.scorer(None) if variable is None else along_variable, signal

    given = read_signal(model, request.signal, request.signal_weights)
    if analysis.n_searchable(given) < 2:
        raise ValueError("The signal lies in a mask or beyond the sidebands, so no bin holds it.")
    sample, efficiency = analysis.selected(given)

    def weighted(events: Sample) -> Weighted:
        return Weighted(events.values, (given.origin.weight_sum or 0) * efficiency * events.shares)

    if variable is not None:
        return along_variable, weighted(sample)
    shape, unseen = learned_shape(model, sample, "the signal", request.rng)
    return lambda values: Scorable.of(model, values).scores(shape), weighted(unseen)


def _peak(places: Floats, weights: Floats) -> tuple[float, float]:
    levels = (0.16, 0.5, 0.84)
    low, median, high = np.quantile(places, levels, weights=np.abs(weights), method="inverted_cdf")
    return float(median), float(high - low) / 2


def _edges_of_scores(
    signal: tuple[Floats, Floats],
    background: tuple[Floats, Floats],
    observed: Floats,
    bins: ArrayLike | None,
) -> Floats:
    if bins is not None:
        return checked_edges(signal[0], bins)
    inner = score_edges(signal, background)
    return np.r_[signal[0].min() - 1, inner, max(signal[0].max(), observed.max()) + 1]
