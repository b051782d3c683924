"""The dips of a fit, as the events that the data lack."""

import math

import numpy as np

from fastpem.arrays import Floats
from fastpem.systematics.likelihood import LabelFit
from fastpem.systematics.record import OUTLINE, Difference

_LEAST_PULL = 3.5
_MOST_CORRECTION = 0.25  # Inside a dip the smooth terms are not measured, and may have run away.


def deficits(fit: LabelFit) -> list[Difference]:
    """The largest first. A missing event counts in only one of them."""
    pool, shapes = fit.pool, _joined_dips(fit)
    if not shapes:
        return []
    is_clear = np.all([shape <= OUTLINE * shape.max() for _, shape in shapes], axis=0)
    is_background = pool.is_data * (
        1 - fit.signal_probabilities if len(fit.signal_probabilities) else 1
    )
    # Dips in several sets of variables stand for one in more, and the smooth terms offset them.
    is_plain = len({variables for variables, _ in shapes}) == 1
    smooth = fit.surface(fit.smooth if is_plain else []).at(fit.grid.cells)
    odds = pool.odds * np.exp(
        (smooth - np.median(smooth)).clip(-_MOST_CORRECTION, _MOST_CORRECTION)
    )
    odds *= (is_background[is_clear].sum() + 1) / (odds[is_clear] @ ~pool.is_data[is_clear] + 1)

    found, is_counted = [], np.zeros(len(odds), dtype=bool)
    for variables, shape in sorted(shapes, key=lambda dip: -dip[1] @ odds):
        inside = (shape > OUTLINE * shape.max()) & ~is_counted
        expected, observed = odds[inside] @ ~pool.is_data[inside], pool.is_data[inside].sum()
        if expected - observed > _LEAST_PULL * math.sqrt(expected):
            found.append(Difference.local(pool, odds, variables, shape * inside))
            is_counted |= inside
    return sorted((d for d in found if d.kind == "deficit"), key=lambda dip: -dip.size)


def _joined_dips(fit: LabelFit) -> list[tuple[tuple[int, ...], Floats]]:
    """The variables of each dip, and the share of events that it takes at each pooled event.

    Dips that overlap are one, since it may take several to follow an outline.
    """
    joined: list[tuple[tuple[int, ...], Floats]] = []
    for k in sorted(set(fit.correction) - set(fit.smooth)):
        variables, depths = fit.groups[k].variables, -fit.surface([k]).at(fit.grid.cells)
        core = np.abs(depths) > np.abs(depths).max() / 2
        for others, earlier in joined:
            if others == variables and earlier[core].max(initial=0) > OUTLINE * earlier.max():
                earlier += depths
                break
        else:
            joined.append((variables, depths))
    return [(variables, -np.expm1(-depths)) for variables, depths in joined if depths.max() > 0]
