"""What counts as a resonance in a spectrum, and the check that a bump is one."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastpem.arrays import Floats
from fastpem.bumps.confinement import SIDEBAND
from fastpem.bumps.scope import Resonance, Scope, checked_range
from fastpem.events.columns import Variable
from fastpem.sidebands.count_fit import CountFit
from fastpem.signal.record import SignalFit

_FEWEST_VALUES = 30
_SHARE_OF_RANGE, _SHARE_OF_VALUE = 0.1, 0.05  # The default greatest width is the lesser.
_WIDTH_RATIO = 25  # Of the default widths.
_EVENTS_AT_A_CUT = 5  # Within one greatest width of an end. With fewer, the spectrum dies out.
_NEAREST_CUT = 2.0  # From a resonance's centre, in its widths.
_LOCAL_EDGES = np.linspace(-8, 8, 49)  # Likewise.
_STEP_MARGIN = 9.0  # In deviance.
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
    # A cut may leave the last of some rounded values only partly filled, so that one is left out.
    is_rounded = (values[:, None] == ends).sum(axis=0) >= _EVENTS_AT_A_CUT
    ends = np.where(is_rounded, (ends + distinct[[1, -2]]) / 2, ends)
    low, high = np.where(is_cut, ends, resonance.ends).tolist()
    return resonance._replace(ends=(low, high))


def require_resonance(signal: SignalFit, data: Floats, scope: Scope) -> None:
    """A step, an edge or a broad peak makes a significant bump too."""
    if (resonance := scope.resonance) is None or not signal.components:
        return
    name, component = resonance.variable, signal.components[0]
    centre, width = component.location[name], component.width[name]
    cuts = np.append(resonance.ends, scope.outside.get(name, ()))
    if np.abs(cuts - centre).min() < _NEAREST_CUT * width:
        cause = "lies too near an end or a mask to have a sideband on each side"
    elif width > _TOO_WIDE * resonance.widest(np.array(centre)):
        cause = "is wider than a resonance may be"
    elif _is_step(signal, data, scope, resonance):
        cause = "is more like a step or an edge of the background than like a peak"
    else:
        return
    raise ValueError(
        f"No p-value can be given. The data's strongest structure, at {name!r} = {centre:.4g} with "
        f"a width of {width:.2g} in the variables {list(signal.selected_variables)}, {cause}. "
        "Mask it with `outside`, search `within` another range, change `widths`, or leave out a "
        "variable that limits the resonant one."
    )


def _is_step(signal: SignalFit, data: Floats, scope: Scope, resonance: Resonance) -> bool:
    """Whether a step fits better than a peak, among events like the signal in other variables."""
    name, component = resonance.variable, signal.components[0]
    centre, width = component.location[name], max(component.width[name], resonance.least_width)
    column, centred = signal.background.variables.index(name), data.copy()
    centred[:, column] = centre
    likeness, weights = signal.scorer(None)(centred), signal.scorer(signal.proportion)(data)
    least = np.quantile(likeness, 0.2, weights=weights + 1e-300, method="inverted_cdf")

    edges = centre + width * _LOCAL_EDGES
    is_open = (edges == edges.clip(*resonance.ends)) & ~scope.is_masked(name, edges)
    is_open = is_open[1:] & is_open[:-1]
    counts = np.histogram(data[likeness >= least - 1e-9, column], edges)[0][is_open]
    u = (_LOCAL_EDGES[1:] + _LOCAL_EDGES[:-1])[is_open] / 2
    powers = u ** np.arange(4)[:, None]
    smooth = CountFit.of(counts.astype(float), np.ones(len(u)), powers)
    steps = (
        smooth.with_term(np.sign(u - place)) for place in _LOCAL_EDGES[np.abs(_LOCAL_EDGES) < 3]
    )
    peak = smooth.with_peak(powers[:3] * np.exp(-(u**2) / 2))
    return min(fit.deviance for fit in steps) + _STEP_MARGIN < peak.deviance
