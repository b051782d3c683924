"""The test statistic: the largest deviance of any bump, less its look-elsewhere cost.

Bumps start on the boxes of the scan. The best of them take one more variable for as long as that
pays. The observed labelling and the toys go through the very same steps.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Flags, Floats
from fastpem.bumps.batches import Bumps, FittedBumps, best_of_each
from fastpem.bumps.growth import MOST_SELECTED, with_more_variables
from fastpem.bumps.local_fit import fit_bumps
from fastpem.bumps.look_elsewhere import look_elsewhere_costs
from fastpem.bumps.penalised_start import penalised_fits
from fastpem.bumps.pooled_clusters import PooledClusters, in_telling_variables
from fastpem.bumps.preparation import BumpSearch
from fastpem.permutation.pool import Labellings, Pool

_WIDENING = 1.5  # A bump grown from a small box is often too narrow, so it starts again wider.


class Findings(NamedTuple):
    statistics: Floats  # (labellings,): minus infinity if there is no excess at all
    failed: Flags  # (labellings,): a fit broke down
    best: dict[int, FittedBumps]  # The strongest bump of each labelling that has one.


@dataclass(frozen=True, eq=False)
class BumpTest:
    search: BumpSearch

    @property
    def pool(self) -> Pool:
        return self.search.pool

    def __call__(self, labellings: Labellings) -> Floats:
        """The statistic of each labelling, or NaN where a fit broke down."""
        found = strongest_bumps(self.search, labellings)
        return np.where(found.failed, np.nan, found.statistics)


def strongest_bumps(search: BumpSearch, labellings: Labellings) -> Findings:
    """Search each labelling of the pool. They do not affect one another."""
    p, n_labellings = search.n_variables, len(labellings.labels)
    most = min(p, MOST_SELECTED) if search.signal_model.selects_variables else p
    found = Findings(np.full(n_labellings, -np.inf), np.zeros(n_labellings, dtype=bool), {})
    starts = search.boxes.starts(labellings, search.pool.background_scales(labellings))
    pending: dict[int, list[Bumps]] = {}  # By their number of variables.
    for bumps in starts:
        pending.setdefault(bumps.n_variables, []).append(bumps)
    while pending:
        d = min(pending)
        bumps = Bumps.join(pending.pop(d))
        if not bumps.n_bumps:
            continue
        fitted, merits = _keep_best(search, bumps, labellings, found)
        if d < most:
            grown = with_more_variables(search, fitted, merits, found.statistics)
            pending.setdefault(grown.n_variables, []).append(grown)

    leaders = [fitted.bumps for fitted in found.best.values()]
    for d in sorted({bump.n_variables for bump in leaders} - {1}):
        bumps = Bumps.join([bump for bump in leaders if bump.n_variables == d])
        wider = bumps._replace(covariances=_WIDENING**2 * bumps.covariances)
        _keep_best(search, wider, labellings, found)
    if search.clusters:
        _try_all_variables(search.uncorrelated(), search.clusters, labellings, found)
    return found


def _try_all_variables(
    search: BumpSearch, clusters: PooledClusters, labellings: Labellings, found: Findings
) -> None:
    """The pool's fullest cluster as it is, and the penalised fit as a start."""
    fullest, everyone = clusters.start(clusters.fullest(labellings)), np.arange(len(found.failed))
    for bumps in in_telling_variables(fullest, everyone, clusters.model, MOST_SELECTED):
        fitted = fit_bumps(search, bumps, labellings, is_shaped=True)
        _record(search, fitted, fitted.deviances - clusters.cost, found)
    fits, labelling = penalised_fits(clusters, search.scores, search.pool.chances, labellings)
    for bumps in in_telling_variables(fits, labelling, clusters.model, MOST_SELECTED, 0.05):
        _keep_best(search, bumps, labellings, found)


def _keep_best(
    search: BumpSearch, bumps: Bumps, labellings: Labellings, found: Findings
) -> tuple[FittedBumps, Floats]:
    """Fit bumps, and keep in `found` those of the highest merit: the deviance less the cost."""
    fitted, model = fit_bumps(search, bumps, labellings), search.signal_model
    costs = look_elsewhere_costs(
        fitted.bumps, model.bump_form, search.n_variables, search.locations
    )
    merits = fitted.deviances - costs
    _record(search, fitted, merits, found)
    return fitted, merits


def _record(search: BumpSearch, fitted: FittedBumps, merits: Floats, found: Findings) -> None:
    labelling, variables = fitted.bumps[:2]
    found.failed[labelling[np.isnan(merits)]] = True
    is_whole = search.signal_model.selects_variables or variables.shape[1] == search.n_variables
    is_eligible = is_whole & search.confinement.admits(variables)
    for row in best_of_each(labelling, np.where(is_eligible, merits, -np.inf), 1):
        own = labelling[row]
        if merits[row] > found.statistics[own]:
            found.statistics[own], found.best[own] = merits[row], fitted.take([row])
