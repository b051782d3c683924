"""The choice of the correction's terms: those for which the labels give enough evidence."""

import operator

import numpy as np

from fastpem.arrays import Floats
from fastpem.events.samples import Sample
from fastpem.systematics.basis.terms import (
    CORRELATION,
    DIP,
    PEAK,
    SMOOTH_KINDS,
    TWIST,
    WAVE,
    Candidates,
    Group,
    Kind,
    evidence,
    price,
)
from fastpem.systematics.calibration import calibration_groups
from fastpem.systematics.likelihood import LabelFit, fit_labels, worth_adding
from fastpem.systematics.peaks import is_local, sharpened, strongest_spots

_MOST_ROUNDS = 6
_MOST_TRIED = 96  # Groups in one round.
_MOST_CALIBRATED = 8  # Variables in one round.
_MOST_DIPS = 4  # In one round, along single variables and again in pairs.
_SLACK = 4.0  # Beside other groups, one may have this much more evidence than it has alone.
PLAIN_EVIDENCE = 20.0  # With this much evidence in all, the simulation is plainly wrong.
_SLIGHT, _MOST_SUSPECTED = 0.05, 16  # The width of prior that its variables then get, and how many.
_NEGLIGIBLE = 0.1  # A term's prior variance times its information.


def with_chosen_terms(
    fit: LabelFit, candidates: Candidates, simulation: Sample, *, has_dips: bool = False
) -> LabelFit:
    """Add groups to a fit for as long as some pay their price.

    Narrow peaks compete with the smooth groups, so that a signal does not make the correction
    flexible enough to swallow it.
    """
    n_given = len(fit.groups)
    for _ in range(_MOST_ROUNDS):
        n_chosen = sum(group.kind is not PEAK for group in fit.groups[n_given:])
        tried = _promising(fit, candidates, simulation, bool(fit.groups))
        tried += _dips(fit, candidates) if has_dips else []
        chosen = worth_adding(fit, tried, n_chosen) if tried else []
        if not chosen:
            break
        groups = [*fit.groups, *(_pruned(group, fit) for group in chosen)]
        fit = fit_labels(fit.pool, fit.grid, groups)
    return fit


def with_dips(
    given: LabelFit, chosen: LabelFit, candidates: Candidates, simulation: Sample
) -> LabelFit:
    """The choice of terms made anew with dips among them, if that beats the one without.

    Dips come last, since a peak beside a dip imitates a peak that has moved or broadened.
    """
    is_smooth = all(group.kind in SMOOTH_KINDS for group in chosen.groups[len(given.groups) :])
    if (is_smooth and not _dips(chosen, candidates, _SLACK)) or not _dips(given, candidates):
        return chosen

    def merit(fit: LabelFit) -> float:
        added = fit.groups[len(given.groups) :]
        return fit.marginal - sum(price(g.kind, len(g.variables), candidates.p) for g in added)

    return max(chosen, with_chosen_terms(given, candidates, simulation, has_dips=True), key=merit)


def _dips(fit: LabelFit, candidates: Candidates, slack: float = 0.0) -> list[Group]:
    groups = []
    for banks in (candidates.peaks, candidates.blobs):
        for dip in sorted(strongest_spots(fit, banks)[1], key=lambda spot: -spot.gain)[:_MOST_DIPS]:
            if dip.gain + slack > price(DIP, len(dip.variables), candidates.p):
                groups += [own for own in (dip.group(), sharpened(dip, fit)) if is_local(own, fit)]
    return groups


def completed(fit: LabelFit, candidates: Candidates) -> LabelFit:
    """The fit without its peaks, and with room for flaws that are too small to be seen alone.

    A simulation that is plainly wrong in some variables is seldom right in the others, and several
    slight flaws add up to a bump.
    """
    groups, own = [group for group in fit.groups if group.kind is not PEAK], fit.correction
    if fit.evidence(own) > PLAIN_EVIDENCE:
        used = {group.key for group in groups}
        width = min(_SLIGHT, fit.surface(own).at(fit.grid.cells).std() / 2)
        gains = _screened(fit, candidates)[WAVE]
        suspects = np.argsort(-gains)[:_MOST_SUSPECTED].tolist()
        wanted: list[tuple[Kind, tuple[int, ...]]] = [(WAVE, (j,)) for j in suspects]
        wanted += [(TWIST, group.variables) for group in groups if group.kind is CORRELATION]
        groups += [
            _pruned(candidates.group(kind, variables)._replace(width=width), fit)
            for kind, variables in wanted
            if (kind.name, variables) not in used
        ]
    is_same = len(groups) == len(fit.groups) and all(
        map(operator.is_, groups, fit.groups, strict=True)
    )
    return fit if is_same else fit_labels(fit.pool, fit.grid, groups)


def _screened(fit: LabelFit, candidates: Candidates) -> dict[Kind, Floats]:
    """The evidence for each smooth group, as if no other were added."""
    information = candidates.information(fit.grid.binned(fit.chances * (1 - fit.chances)))
    scores = candidates.scores(candidates.sums(fit.residuals))
    return {kind: evidence(own, information[kind], kind.widest)[0] for kind, own in scores.items()}


def _promising(
    fit: LabelFit, candidates: Candidates, simulation: Sample, has_groups: bool
) -> list[Group]:
    found, p = _screened(fit, candidates), candidates.p
    slack = _SLACK + 2 * np.log1p(len(fit.groups)) if has_groups else 0.0
    used, merits = {group.key for group in fit.groups}, {}
    for kind in SMOOTH_KINDS:
        gains = found[kind]
        for index in np.flatnonzero(gains > max(kind.price - slack, 0)).tolist():
            variables = candidates.variables_of(kind, index)
            merit = gains[index] - price(kind, len(variables), p) + slack
            if merit > 0 and (kind.name, variables) not in used:
                merits[kind, variables] = merit
    best = sorted(merits, key=merits.__getitem__, reverse=True)[:_MOST_TRIED]
    groups = [candidates.group(*key) for key in best]

    # A variable in which nothing differs, broadly or locally, needs no calibration.
    peaks, dips = strongest_spots(fit, candidates.peaks)
    doubts = np.array([max(peak.gain, dip.gain) for peak, dip in zip(peaks, dips, strict=True)])
    doubts += 2 * _SLACK - price(PEAK, 1, p)
    for (_, variables), merit in merits.items():
        doubts[variables[0]] = max(doubts[variables[0]], merit * (len(variables) == 1))
    for variable in np.argsort(-doubts)[: min((doubts > 0).sum(), _MOST_CALIBRATED)].tolist():
        groups.append(peaks[variable].group())
        groups += calibration_groups(fit.grid, simulation, variable)
    fitted = {
        group.surfaces[0].tables.tobytes() for group in fit.groups if len(group.surfaces) == 1
    }
    return [
        group
        for group in groups
        if group.surfaces[0].tables.tobytes() not in fitted or len(group.surfaces) > 1
    ]


def _pruned(group: Group, fit: LabelFit) -> Group:
    """Without the terms that their prior holds at 0."""
    if len(group.variables) > 1:
        return group
    masses = fit.grid.masses[group.variables[0]] * fit.pool.information * group.width**2
    kept = [s for s in group.surfaces[1:] if masses @ s.tables[0, 0] ** 2 > _NEGLIGIBLE]
    return group._replace(surfaces=[group.surfaces[0], *kept])
