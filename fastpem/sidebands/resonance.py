"""What counts as a resonance in a spectrum, and the check that a bump is one."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy

from fastpem.arrays import Floats
from fastpem.bumps.confinement import SIDEBAND
from fastpem.bumps.scope import Resonance, Scope, checked_range
from fastpem.events.columns import Variable
from fastpem.signal.record import SignalFit

_FEWEST_VALUES = 30
_SHARE_OF_RANGE, _SHARE_OF_VALUE = 0.1, 0.05  # The default greatest width is the lesser.
_WIDTH_RATIO = 25  # Of the default widths.
_EVENTS_AT_A_CUT = 5  # Within one greatest width of an end. With fewer, the spectrum dies out.
_BAND = (2.0, 5.0)  # A sideband's reach from the centre, in widths.
_MISFIT, _MISFIT_SHARE = 20.0, 0.2  # A deviance of the sidebands, and its share of the statistic.
_TOO_WIDE = 1.6


def resonance_in(values: Floats, variable: Variable, widths: ArrayLike | None) -> Resonance:
    if len(distinct := np.unique(values)) < _FEWEST_VALUES:
        raise ValueError(
            f"{variable!r} has {len(distinct)} different values, but a resonance and its sidebands "
            f"need at least {_FEWEST_VALUES}. Name a continuous variable, with more events."
        )
    ends = distinct[[0, -1]]
    if widths is None:
        share = _SHARE_OF_VALUE if ends[0] > 0 else math.inf
        greatest = min(_SHARE_OF_RANGE * np.ptp(ends), share * abs(ends[1]))
        least = min(greatest, share * abs(ends[0] or 1)) / _WIDTH_RATIO
    else:
        share, (least, greatest) = math.inf, checked_range(widths, "`widths`")
        if not 0 < least < greatest < np.ptp(ends) / (2 * SIDEBAND):
            raise ValueError(
                f"`widths` is {widths!r}, but {variable!r} reaches from {ends[0]:g} to "
                f"{ends[1]:g}. To leave sidebands they must be above 0 and below a fifth of that."
            )
    resonance = Resonance(variable, float(least), float(greatest), share, (-math.inf, math.inf))
    n_near = (np.abs(values[:, None] - ends) < resonance.widest(ends)).sum(axis=0)
    # A cluster with a gap behind it is a resonance beyond the background, and marks no cut.
    n_behind = (np.abs(np.abs(values[:, None] - ends) / resonance.widest(ends) - 7) < 2).sum(axis=0)
    is_cut = (n_near >= _EVENTS_AT_A_CUT) & (n_behind >= n_near / 10)
    # Rounded values stand for half a step to either side.
    half_step = np.diff(distinct).min() / 2 * np.array([-1, 1])
    low, high = np.where(is_cut, ends + half_step, resonance.ends).tolist()
    return resonance._replace(ends=(low, high))


def require_resonance(signal: SignalFit, statistic: float, data: Floats, scope: Scope) -> None:
    """A step, an edge or a broad peak makes a significant bump too, but not a smooth rest."""
    if (resonance := scope.resonance) is None or not signal.components:
        return
    name, component = resonance.variable, signal.components[0]
    centre, width = component.location[name], component.width[name]
    cuts = np.append(resonance.ends, scope.outside.get(name, ()))
    if np.abs(cuts - centre).min() < _BAND[0] * width:
        cause = "lies too near an end or a mask to have a sideband on each side"
    elif width > _TOO_WIDE * resonance.widest(np.array(centre)):
        cause = "is wider than a resonance may be"
    elif _sideband_deviance(signal, data, name) > max(_MISFIT, _MISFIT_SHARE * statistic):
        cause = "has sidebands that do not follow a smooth background, as at a step or an edge"
    else:
        return
    raise ValueError(
        f"No p-value can be given. The data's strongest structure, at {name!r} = {centre:.4g} with "
        f"a width of {width:.2g} in the variables {list(signal.selected_variables)}, {cause}. "
        "Mask it with `outside`, search `within` another range, change `widths`, or leave out a "
        "variable that limits the resonant one."
    )


def _sideband_deviance(signal: SignalFit, data: Floats, name: Variable) -> float:
    """Among the events that look like the signal in the other variables."""
    simulation, component = signal.background.simulation, signal.components[0]
    column, log_ratio = simulation.variables.index(name), signal.scorer(None)

    def likeness(events: Floats) -> Floats:
        centred = events.copy()
        centred[:, column] = component.location[name]
        return log_ratio(centred)

    ratios = np.exp(log_ratio(simulation.values).clip(max=50))
    weights = len(data) * simulation.shares * (1 - signal.proportion + signal.proportion * ratios)
    probabilities = signal.scorer(signal.proportion)(data)
    least = np.quantile(likeness(data), 0.2, weights=probabilities + 1e-300, method="inverted_cdf")
    edges = component.location[name] + component.width[name] * np.array(
        [-_BAND[1], -_BAND[0], *_BAND]
    )
    observed, expected = (
        np.histogram(events[:, column], edges, weights=own * (likeness(events) >= least - 1e-9))[0][
            ::2
        ]
        for events, own in ((data, 1.0), (simulation.values, weights))
    )
    deviances = 2 * (xlogy(observed, observed / (expected + 0.5)) - observed + expected + 0.5)
    return float(deviances.sum() / (1 + len(data) / simulation.effective_size))
