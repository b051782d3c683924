"""What `print` and a notebook show of a result."""

import math
from collections.abc import Sequence

from fastpem.background.fit import Background
from fastpem.bumps.scope import Scope
from fastpem.events.columns import Variable
from fastpem.events.matching.reconcile import Adjustments
from fastpem.inference.agreement import EVIDENCE, NOTEWORTHY
from fastpem.inference.result import Effect, SearchResult
from fastpem.mixture.fit import MixtureFit
from fastpem.printing import Page, counted, page_of
from fastpem.report.verdict import Row, bump_label, extrapolation_rows, local_rows, verdict_of
from fastpem.report.wording import MOST_NAMES, listed, listed_names, percent, rounded, shown_name
from fastpem.signal.record import Component, SignalFit
from fastpem.systematics.moves import Move
from fastpem.systematics.record import Difference, Nuisance

_MOST_DIFFERENCES = 6
_NOTABLE_CORRELATION, _RIDGE = 0.5, 0.85
_POOR_FIT = 0.01


@page_of.register
def _search_page(result: SearchResult) -> Page:
    rows = (
        extrapolation_rows(result)
        + local_rows(result)
        + _signal_rows(result.signal, bump_label(result))
    )
    source = "sidebands" if result.settings.scope.resonance else "simulation"
    rows += _agreement_rows(result) + _scope_rows(result.settings.scope)
    rows += _background_rows(result.background, source)
    rows.append(("data", f"{result.n_observed:,} events, {_expectation(result)}"))
    rows += _adjustment_rows(result.adjustments)
    rows += _nuisance_rows(result)
    if result.n_failed_toys:
        rows.append(
            ("FAILED TOYS", f"{result.n_failed_toys}, counted as having as strong an excess")
        )
    return Page(verdict_of(result), [*rows, ("seed", str(result.seed))])


@page_of.register
def _signal_page(signal: SignalFit) -> Page:
    rows = _signal_rows(signal, "signal") + _background_rows(signal.background)
    rows += _adjustment_rows(signal.adjustments)
    return Page("Signal fit, without a p-value", rows)


@page_of.register
def _background_page(background: Background) -> Page:
    return Page("Background", _background_rows(background))


@page_of.register
def _mixture_page(fit: MixtureFit) -> Page:
    rows = [
        ("proportions", listed([f"{share:.3g}" for share in fit.mixture.proportions])),
        ("selected", listed_names(fit.selected_variables)),
        ("log-likelihood", f"{fit.log_likelihood:.2f}"),
        ("BIC", f"{fit.bic:.2f} with {fit.n_parameters:,} parameters"),
        ("fit", _convergence(fit.converged, fit.n_iter)),
    ]
    return Page(f"Gaussian mixture of {counted(fit.mixture.n_components, 'component')}", rows)


def _agreement_rows(result: SearchResult) -> list[Row]:
    """How the data differ from the simulation as given, and what was done about it."""
    agreement, correction = result.agreement, result.correction
    rows = []
    if not math.isnan(p := agreement.p_value):
        is_evident = agreement.is_bound or agreement.significance >= EVIDENCE
        verdict = "DO NOT follow" if is_evident else "are in mild tension with"
        verdict = verdict if p <= NOTEWORTHY else "are compatible with"
        given = "within its uncertainties" if result.nuisances else "as given"
        p_text = f"p {'<=' if agreement.is_bound else '='} {p:.2g}"
        null = (
            "a smooth background" if result.settings.scope.resonance else f"the simulation {given}"
        )
        verdict = f"the data {verdict} {null}"
        is_open = agreement.is_bound and p > NOTEWORTHY
        rows.append(("agreement", f"{p_text}: {'too few toys to tell' if is_open else verdict}"))
    broad = [_broad_difference(d) for d in agreement.differences if d.kind == "broad"]
    if broad:
        model = "the smooth background" if result.settings.scope.resonance else "the simulation"
        cause = f"A flaw of {model} or a broad signal could cause that"
        rows.append(("broad difference", f"{'; '.join(broad[:_MOST_DIFFERENCES])}. {cause}"))
    # Where there is a signal, the local excesses are its components.
    kinds = ("deficit", "excess") if result.p_value > NOTEWORTHY else ("deficit",)
    local = [d for d in agreement.differences if d.kind in kinds][:_MOST_DIFFERENCES]
    rows += [(f"local {d.kind}", _local_difference(d)) for d in local]
    steps = [_move(move, correction.variables) for move in correction.moves]
    steps += [f"reweighted by {percent(correction.size)} rms"] * bool(correction.size)
    if steps:
        rows.append(("correction", f"before the search, the simulation was {listed(steps)}"))
    return rows


def _broad_difference(difference: Difference) -> str:
    size, names = percent(abs(difference.size)), [*map(shown_name, difference.variables)]
    if difference.aspect == "total":
        return f"the total is {size} too {'high' if difference.size > 0 else 'low'} in the data"
    if difference.aspect == "shape":
        return f"{size} rms in {' with '.join(names)}"
    return f"{size} rms in the {difference.aspect} of {listed(names)}"


def _local_difference(difference: Difference) -> str:
    places = "; ".join(
        f"{shown_name(name)} {_shape(difference, name)}" for name in difference.variables
    )
    return f"{difference.n_events:,.0f} events, {percent(difference.size)} of the data: {places}"


def _move(move: Move, names: Sequence[Variable]) -> str:
    ways = [f"scaled by {move.scale:+.2%}"] * bool(move.scale)
    ways += [f"shifted by {move.shift:+.3g}"] * bool(move.shift)
    pairs = zip(move.ends, move.targets, strict=True)
    ways += [f"stretched from {end:.4g} to {target:.4g}" for end, target in pairs if end != target]
    return f"{' and '.join(ways)} in {shown_name(names[move.variable])}"


def _nuisance_rows(result: SearchResult) -> list[Row]:
    """Those with the largest impact on the yield come first."""
    fitted = [(name, nuisance) for name, nuisance in result.nuisances.items() if nuisance.error]
    fitted.sort(key=lambda pair: -abs(pair[1].impact))
    rows = [(shown_name(name), _nuisance(nuisance)) for name, nuisance in fitted[:MOST_NAMES]]
    if len(fitted) > MOST_NAMES:
        rows.append((f"{len(fitted) - MOST_NAMES} more", "with less impact, in `nuisances`"))
    if result.variations:
        rows.append(("without variations", _effect(result.without_variations)))
    return rows


def _nuisance(nuisance: Nuisance) -> str:
    if math.isnan(nuisance.error):  # A file of format 1 has no errors.
        return f"the data ask for {nuisance.pull:.0%} of this variation"
    pull = "pull {} +- {}".format(*rounded((nuisance.pull, nuisance.error), nuisance.error))
    if nuisance.is_free:
        factor = rounded((1 + nuisance.pull, nuisance.error), nuisance.error)
        pull = "{} +- {} times its given size".format(*factor)
    return f"{pull}, impact {nuisance.impact:+,.1f} events"


def _adjustment_rows(adjustments: Adjustments) -> list[Row]:
    rows = []
    if n_copies := adjustments.simulated_copies:
        rows.append(
            ("copies", f"{n_copies:,} simulated rows repeat others, and add to their weights")
        )
    if n_copies := adjustments.observed_copies:
        rows.append(("copies", f"{n_copies:,} observed rows repeat others, and are not counted"))
    if adjustments.precision:
        grids = [f"{shown_name(name)} in {grid}" for name, grid in adjustments.precision.items()]
        rows.append(("precision", f"differs between the samples; compared {listed(grids)}"))
    if adjustments.wild_weights:
        shares = [
            f"row {row} ({share:.2%} of the total)"
            for row, share in adjustments.wild_weights.items()
        ]
        rows.append(
            ("wild weights", f"simulated {listed(shares)}, around which little can be seen")
        )
    return rows


def _expectation(result: SearchResult) -> str:
    if result.settings.scope.resonance:
        return "compared with their own sidebands"
    if result.settings.expected_background is None:
        return "compared with the simulation in shape only"
    count, deviation = result.settings.expected_background
    return f"against {count:,.7g}{f' +- {deviation:,.3g}' * (deviation > 0)} expected"


def _effect(effect: Effect) -> str:
    bump = f"a bump of {effect.n_signal:,.0f} events"
    if math.isnan(effect.p_value):
        return bump
    return f"p {'<=' if effect.is_bound else '='} {effect.p_value:.2g}, {bump}"


def _signal_rows(signal: SignalFit, label: str) -> list[Row]:
    if not signal.components:
        return [(label, "none: the data show no excess at all")]
    low, high = signal.n_signal_interval
    n_signal, low_text, high_text = rounded((signal.n_signal, low, high), max((high - low) / 2, 1))
    share = f"{percent(signal.fraction)} of the data"
    core = ". That is its core, and more may lie around it" * (
        signal.is_core and label != "largest bump"
    )
    rows = [(label, f"{n_signal} events (68%: {low_text} to {high_text}), {share}{core}")]
    ranked = [name for name in signal.variable_ranking if name in signal.selected_variables]
    for number, component in enumerate(signal.components, 1):
        if len(signal.components) > 1:
            rows.append((f"component {number}", f"{component.n_signal:,.0f} events"))
        rows += _component_rows(component, ranked[:MOST_NAMES])
    return [*rows, ("fit", _convergence(signal.converged, signal.n_iter))]


def _component_rows(component: Component, names: Sequence[Variable]) -> list[Row]:
    """A ridge is narrow across, though it may be as wide as the background in each variable."""
    error = 1 / math.sqrt(max(component.n_signal, 1))
    strong = [
        (pair, value)
        for pair, value in component.correlation.items()
        if abs(value) > math.tanh(max(3 * error, math.atanh(_NOTABLE_CORRELATION)))
        and all(component.width[name] for name in pair)  # Ties are spread at random.
    ]
    strong.sort(key=lambda item: -abs(item[1]))
    on_ridge = {name for pair, value in strong if abs(value) > _RIDGE for name in pair}
    rows = [
        (
            f"  {shown_name(name)}",
            _shape(component, name, "reach along the ridge" if name in on_ridge else "width"),
        )
        for name in names
    ]
    for (first, second), value in strong[:_MOST_DIFFERENCES]:
        across = component.width[second] * math.sqrt(max(1 - value**2, 0))
        text = f"correlation {value:+.{2 + (abs(value) > 0.985)}f}"
        if abs(value) > _RIDGE:
            where = f"in {shown_name(second)} at fixed {shown_name(first)}"
            text += f": a ridge of width {rounded([across], across)[0]} {where}"
        rows.append((f"  {shown_name(first)} with {shown_name(second)}", text))
    return rows


def _scope_rows(scope: Scope) -> list[Row]:
    rows = []
    if scope.resonance:
        name, least, greatest, share, _ = scope.resonance
        limit = f", and at most {share:.0%} of its value" * math.isfinite(share)
        rows.append(("widths", f"{least:.2g} to {greatest:.3g} in {shown_name(name)}{limit}"))
    masks = [(name, own) for name, ranges in scope.outside.items() for own in ranges]
    for label, ranges in (("within", [*scope.within.items()]), ("masked", masks)):
        if ranges:
            rows.append(
                (
                    label,
                    listed([f"{shown_name(name)} from {a:g} to {b:g}" for name, (a, b) in ranges]),
                )
            )
    if scope.min_width:
        widths = [f"{width:g} in {shown_name(name)}" for name, width in scope.min_width.items()]
        rows.append(("least width", listed(widths)))
    return rows


def _background_rows(background: Background, source: str = "simulation") -> list[Row]:
    origin, fit = background.simulation.origin, background.fit
    events = f"{origin.n_events:,} {'events' if source == 'simulation' else 'redrawn events'}"
    if round(origin.effective_size) != origin.n_events:
        events += f" (weighted; effective size {origin.effective_size:,.0f})"
    model = f"modelled by {counted(fit.mixture.n_components, 'Gaussian')}"
    if not fit.converged:
        model += f", {_convergence(fit.converged, fit.n_iter)}"
    rows = [("variables", listed_names(background.variables)), (source, f"{events}, {model}")]
    if origin.identifiers:
        rows.insert(1, ("left out", f"{listed_names(origin.identifiers)}, taken for identifiers"))
    goodness = background.goodness_of_fit
    if goodness.n_held_out:
        check = (
            f"p = {goodness.p_value:.2g} for that model, on {goodness.n_held_out:,} held-out events"
        )
        if goodness.p_value < _POOR_FIT:
            check += f": off by {goodness.misfit:.0%} in {listed_names(goodness.variables)}"
        rows.append(("goodness of fit", check))
    return rows


def _shape(component: Component | Difference, name: Variable, word: str = "width") -> str:
    location, width = rounded(
        (component.location[name], component.width[name]), component.width[name]
    )
    return f"at {location}, {word} {width}"


def _convergence(converged: bool, n_passes: int) -> str:
    return f"{'converged' if converged else 'NOT CONVERGED'} after {n_passes:,} EM iterations"
