"""The record of a fitted signal, in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr

from fastpem.arrays import Floats, Integers
from fastpem.background.fit import Background
from fastpem.events.columns import Variable
from fastpem.events.matching.reconcile import Adjustments
from fastpem.events.scoring import for_each_event
from fastpem.events.tables import EventsLike
from fastpem.mixture.problem import Candidate
from fastpem.model.mixture import Mixture
from fastpem.model.transform import Transform
from fastpem.printing import Printable


@dataclass(frozen=True)
class Component:
    """One excess. `location` is the median of its events, and `width` half their central 68%."""

    n_signal: float
    location: dict[Variable, float]
    width: dict[Variable, float]
    # Of the transformed variables, for each pair of the selected ones.
    correlation: dict[tuple[Variable, Variable], float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False)
class SignalFit(Printable):
    """A signal over a background. The reference page describes each field."""

    fraction: float
    proportion: float  # λ in the fitted density. A known rate sets it apart from `fraction`.
    n_signal: float
    n_signal_interval: tuple[float, float]
    components: tuple[Component, ...]
    selected_variables: tuple[Variable, ...]
    variable_ranking: dict[Variable, float]
    candidates: tuple[Candidate, ...]
    n_iter: int
    converged: bool
    # The signal and the background in the transformed, selected variables; None without an excess.
    mixture: Mixture | None
    reference: Mixture | None
    background: Background
    adjustments: Adjustments = field(default_factory=Adjustments)
    is_core: bool = False  # More signal may lie around it, which the yield leaves out.

    def log_ratio(self, events: EventsLike) -> Floats:
        """ln(signal density / background density) of each event: (n,)."""
        return self._for_each(None, events)

    def signal_probability(self, events: EventsLike) -> Floats:
        """The probability that each event is signal, were it one of the fitted data: (n,)."""
        return self._for_each(self.proportion, events)

    @property
    def columns(self) -> Integers:
        """The places of the selected variables among the background's."""
        return np.array([*map(self.background.variables.index, self.selected_variables)], dtype=int)

    def scorer(self, fraction: float | None) -> Callable[[Floats], Floats]:
        """Chunks may be far away, so the function must not hold the background's events."""
        transform = self.background.transform
        return partial(_score, transform, self.columns, self.mixture, self.reference, fraction)

    def _for_each(self, fraction: float | None, events: EventsLike) -> Floats:
        sample = self.background.simulation
        return for_each_event(self.scorer(fraction), events, sample.names, len(sample.variables))


def _score(
    transform: Transform,
    columns: Integers,
    signal: Mixture | None,
    background: Mixture | None,
    fraction: float | None,
    values: Floats,
) -> Floats:
    """The log-ratio or, given the signal's `fraction`, the probability."""
    ratios = np.zeros(len(values))
    if signal is not None and background is not None:
        scores = transform.on_columns(columns).forward(values[:, columns])
        ratios = _log_ratio(signal, background, scores)
    return ratios if fraction is None else expit(ratios + logit(fraction))


class Estimate(NamedTuple):
    """A signal in some `columns` of the transformed variables."""

    columns: Integers
    mixture: Mixture
    reference: Mixture
    fraction: float
    yields: Floats  # In events: the interval's low end, the estimate and the high end.
    n_passes: int
    converged: bool
    has_tail: bool = False  # Then all its Gaussians make up one component.


def no_signal(background: Background) -> SignalFit:
    ranking = dict.fromkeys(background.variables, 0.0)
    return SignalFit(
        0.0, 0.0, 0.0, (0.0, 0.0), (), (), ranking, (), 0, True, None, None, background
    )


def summarise(
    estimate: Estimate,
    candidates: tuple[Candidate, ...],
    background: Background,
    data: Floats,
    scores: Floats,
) -> SignalFit:
    """`scores` are the transformed `data`."""
    names, signal = background.variables, estimate.mixture
    model, scores = estimate.reference, scores[:, estimate.columns]
    probabilities = expit(_log_ratio(signal, model, scores) + logit(estimate.fraction))
    memberships = signal.responsibilities(scores) * probabilities[:, None]
    low, n_signal, high = map(float, estimate.yields)
    selected = tuple(names[column] for column in estimate.columns)
    parts = [slice(None)] if estimate.has_tail else [[k] for k in np.argsort(-signal.proportions)]
    components = tuple(
        replace(
            component_of(
                n_signal * signal.proportions[own].sum(),
                names,
                data,
                memberships[:, own].sum(axis=1),
            ),
            correlation=_correlations(
                selected, signal.proportions[own], signal.means[own], signal.covariances[own]
            ),
        )
        for own in parts
    )
    worth = np.zeros(len(names))
    worth[estimate.columns] = _worth_of_variables(signal, model, estimate.fraction, scores)
    return SignalFit(
        n_signal / len(data),
        estimate.fraction,
        n_signal,
        (low, high),
        components,
        selected,
        {names[column]: float(worth[column]) for column in np.argsort(-worth, kind="stable")},
        candidates,
        estimate.n_passes,
        estimate.converged,
        signal,
        model,
        background,
    )


def _log_ratio(signal: Mixture, background: Mixture, scores: Floats) -> Floats:
    return signal.log_density(scores) - background.log_density(scores)


def component_of(
    n_signal: float, names: tuple[Variable, ...], data: Floats, memberships: Floats
) -> Component:
    """Where the events of `data` lie, when they are weighted by their `memberships`."""
    rows = np.flatnonzero(memberships >= 1e-6 * memberships.max())
    weights = memberships[rows] + 1e-300
    location, width = {}, {}
    for column, name in enumerate(names):
        values = data[rows, column]
        order = values.argsort()
        levels = (weights[order].cumsum() - weights[order] / 2) / weights.sum()
        low, median, high = np.interp(ndtr([-1, 0, 1]), levels, values[order])
        location[name], width[name] = float(median), float(high - low) / 2
    return Component(float(n_signal), location, width)


def _correlations(
    names: tuple[Variable, ...], shares: Floats, means: Floats, covariances: Floats
) -> dict[tuple[Variable, Variable], float]:
    """Of some Gaussians together."""
    offsets = means - np.average(means, 0, shares)
    total = np.average(covariances + offsets[:, None] * offsets[..., None], 0, shares)
    return {
        (names[i], names[j]): float(total[i, j] / np.sqrt(total[i, i] * total[j, j]))
        for i, j in combinations(range(len(names)), 2)
    }


def _worth_of_variables(signal: Mixture, model: Mixture, fraction: float, scores: Floats) -> Floats:
    """Twice the log-likelihood ratio that is lost when each variable in turn is ignored."""

    def deviance(places: Integers) -> float:
        if not len(places):
            return 0.0
        ratios = _log_ratio(signal.marginal(places), model.marginal(places), scores[:, places])
        return 2 * float(np.logaddexp(np.log1p(-fraction), np.log(fraction) + ratios).sum())

    everything = np.arange(scores.shape[1])
    without = np.array([deviance(np.delete(everything, place)) for place in everything])
    return np.maximum(deviance(everything) - without, 0.0)
