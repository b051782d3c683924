"""The bumps that make up a signal, found one after another in the pool."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.bumps.batches import Bumps
from fastpem.bumps.growth import in_reported_variables
from fastpem.bumps.local_fit import fit_bumps
from fastpem.bumps.preparation import BumpSearch
from fastpem.bumps.test_statistic import Findings, strongest_bumps
from fastpem.kernels.em import passes
from fastpem.kernels.layout import Events
from fastpem.permutation.pool import Labellings

CLEAR_STATISTIC = 22.0  # Few searches of pure background reach this.

_HALO_WIDTH = 2.0  # Over that of the bump that it surrounds.
_CLEAR_HALO, _HINT_OF_HALO = 9.0, 4.0  # Deviances: three and two standard deviations.
# The halo of one among more bumps touches the next piece of a curve, and is no component itself.
MOST_IN_HALO = 2


class Excess(NamedTuple):
    """It is clear if it stands out against the simulated events themselves.

    The mixture's own likelihood would also buy components for what the background model got wrong.
    """

    bump: Bumps
    is_clear: bool
    is_hinted: bool  # Some more events seem to lie around the earlier bumps.


def excesses(search: BumpSearch, found: Findings, rng: np.random.Generator) -> Iterator[Excess]:
    """The bump that was `found`, then what remains without that one's events, and so on."""
    labelling, earlier = search.pool.observed, list[Bumps]()
    while found.best:
        halos = [fit_bumps(search, _halo(bump), labelling, is_shaped=True) for bump in earlier]
        deviance = max((np.nan_to_num(halo.deviances[0]) for halo in halos), default=0.0)
        is_clear, has_halo = found.statistics[0] > CLEAR_STATISTIC, deviance > _CLEAR_HALO
        if has_halo and not is_clear and len(earlier) <= MOST_IN_HALO:
            widest = next(halo for halo in halos if halo.deviances[0] == deviance)
            bump = fit_bumps(search, widest.bumps, labelling).bumps
        else:
            bump = in_reported_variables(search, found.best[0], labelling).bumps
        yield Excess(bump, bool(is_clear or has_halo), bool(deviance > _HINT_OF_HALO))
        earlier.append(bump)
        labelling = _without(search, bump, labelling, rng)
        if not labelling.labels.any():
            return
        found = strongest_bumps(search, labelling)


def _halo(bump: Bumps) -> Bumps:
    return bump._replace(covariances=_HALO_WIDTH**2 * bump.covariances)


def _without(
    search: BumpSearch, bump: Bumps, labelling: Labellings, rng: np.random.Generator
) -> Labellings:
    labels = labelling.labels.copy()
    probabilities = signal_probability(search, bump, search.pool.events.values[labels[0]])
    labels[labelling.labels] = rng.random(len(probabilities)) >= probabilities
    return replace(labelling, labels=labels)


def signal_probability(search: BumpSearch, bump: Bumps, values: Floats) -> Floats:
    """The probability that each of some events belongs to a lone bump."""
    columns, model = bump.variables[0], search.blind_model
    events = Events.plain(model.transform.on_columns(columns).forward(values[:, columns]))
    log_model = passes.log_density(events, model.mixture.marginals(bump.variables))
    return passes.responsibilities(events._replace(log_background=log_model), bump.parameters)[:, 0]
