"""The choice of a bump's variables, by adding and dropping one at a time."""

import numpy as np

from fastpem.arrays import Flags, Floats
from fastpem.bumps.batches import Bumps, FittedBumps, best_of_each
from fastpem.bumps.local_fit import fit_bumps
from fastpem.bumps.look_elsewhere import choice_cost
from fastpem.bumps.preparation import BumpSearch
from fastpem.permutation.pool import Labellings

MOST_SELECTED = 12

_BEAM = 8  # So many bumps of each labelling may gain a variable.
_BEAM_MARGIN = 30.0  # How far their merit may lag behind the labelling's best.
_LEAST_GAIN = 4.0  # A variable that promises less would not pay for its parameters.
_REPORTED_PARAMETER_COST = 3.0  # Naming a variable takes more evidence than using it.
_TRIAL_VARIABLES = 3


def with_more_variables(
    search: BumpSearch, fitted: FittedBumps, merits: Floats, best_merits: Floats
) -> Bumps:
    """The leading bumps with their most promising variable or, without selection, with all."""
    labelling, n_added = fitted.bumps.labelling, search.n_variables - fitted.bumps.n_variables
    hopes = merits + fitted.gains.max(axis=1)
    if search.signal_model.selects_variables:
        n_added = 1
        least = np.maximum(merits + _LEAST_GAIN, best_merits[labelling] - _BEAM_MARGIN)
        hopes[hopes < least] = -np.inf
    leaders = fitted.take(best_of_each(labelling, hopes, _BEAM))
    order = np.argsort(-leaders.gains - _is_required(search) * 1e9, axis=1)
    return leaders.with_variables(order[:, :n_added])


def _is_required(search: BumpSearch) -> Flags:
    return np.isin(np.arange(search.n_variables), search.confinement.required)


def in_reported_variables(
    search: BumpSearch, bump: FittedBumps, labelling: Labellings
) -> FittedBumps:
    """Add and drop single variables of one labelling's bump, for as long as that pays."""
    if bump.bumps.is_uncorrelated:
        search = search.uncorrelated()

    def merits(fitted: FittedBumps) -> Floats:
        d = fitted.bumps.n_variables
        cost = _REPORTED_PARAMETER_COST * search.signal_model.bump_form.n_parameters(1, d)
        is_eligible = search.confinement.admits(fitted.bumps.variables) & ~np.isnan(
            fitted.deviances
        )
        deviances = np.where(is_eligible, fitted.deviances, -np.inf)
        return deviances - cost - choice_cost(search.n_variables, d)

    while search.signal_model.selects_variables:
        best = bump
        for trials in _neighbours(bump, search.n_variables):
            fitted = fit_bumps(search, trials, labelling)
            if merits(fitted).max() > merits(best)[0] + 0.5:
                best = fitted.take([int(merits(fitted).argmax())])
        if best is bump:
            break
        bump = best
    return bump


def _neighbours(bump: FittedBumps, p: int) -> list[Bumps]:
    """The bump itself, with one variable less, and with one more."""
    d, batches = bump.bumps.n_variables, [bump.bumps]
    if d > 1:
        places = np.array([np.delete(np.arange(d), place) for place in range(d)])
        batches.append(bump.bumps.take([0] * d).reduced(places))
    if d < min(p, MOST_SELECTED):
        added = np.argsort(-bump.gains[0])[: min(_TRIAL_VARIABLES, p - d)]
        batches.append(bump.take([0] * len(added)).with_variables(added[:, None]))
    return batches
