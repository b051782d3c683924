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
_REACH, _WIDE_REACH = 8.0, 3.0  # Of the test for a step: in its own widths, and in the greatest.
_MOST_STRAYS, _STRAY_GAP = 5, 20  # Values, and spans of as many events at the end of the rest.
_STEP_MARGIN = 9.0  # In deviance.
_TOO_WIDE = 1.6


def resonance_in(values: Floats, variable: Variable, widths: ArrayLike | None) -> Resonance:
    if len(distinct := np.unique(values)) < _FEWEST_VALUES:
        raise ValueError(
            f"{variable!r} has {len(distinct)} different values, but a resonance and its sidebands "
            f"need at least {_FEWEST_VALUES}. Name a continuous variable, with more events."
        )
    _require_no_strays(values, variable)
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
    depths = np.abs(values[:, None] - ends) / resonance.widest(ends)
    n_near, _, *behind = np.diff(
        [(depths < depth).sum(axis=0) for depth in (0, 1, 3, 5, 9)], axis=0
    )
    # A cluster with a gap behind it is a resonance beyond the background, and marks no cut.
    is_cut = (n_near >= _EVENTS_AT_A_CUT) & (np.minimum(*behind) >= n_near / 10)
    # A cut may leave the last of some rounded values only partly filled, so that one is left out.
    is_rounded = (values[:, None] == ends).sum(axis=0) >= _EVENTS_AT_A_CUT
    ends = np.where(is_rounded, (ends + distinct[[1, -2]]) / 2, ends)
    low, high = np.where(is_cut, ends, resonance.ends).tolist()
    return resonance._replace(ends=(low, high))


def _require_no_strays(values: Floats, variable: Variable) -> None:
    """A sentinel such as 0 or -999 would hide the cut at which the spectrum really ends."""
    ordered = np.sort(values)
    spread = np.ptp(np.quantile(ordered, [0.25, 0.75]))
    for sign, rising in ((1, ordered), (-1, -ordered[::-1])):
        distinct, firsts = np.unique(rising, return_index=True)
        for k in range(_MOST_STRAYS, 0, -1):
            span = max(rising[firsts[k] :][:_STRAY_GAP][-1], distinct[k + 1]) - distinct[k]
            is_cut = span < spread / 10 or (sign > 0 and distinct[k - 1] <= 0 < distinct[k])
            if is_cut and distinct[k] - distinct[k - 1] > _STRAY_GAP * span:
                strays = ", ".join(f"{sign * value:g}" for value in distinct[:k])
                raise ValueError(
                    f"The spectrum of {variable!r} ends at {sign * distinct[k]:g}, but has stray "
                    f"values far beyond: {strays}. Remove them, or mask them with `outside`."
                )


def require_resonance(signal: SignalFit, data: Floats, scope: Scope) -> None:
    """A step, an edge or a broad peak makes a significant bump too."""
    if (resonance := scope.resonance) is None or not signal.components:
        return
    name = resonance.variable
    centre, width = _extent(signal, name)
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


def _extent(signal: SignalFit, name: Variable) -> tuple[float, float]:
    """The centre and the width of the largest component and the chain of those that overlap."""
    rows = [(own.location[name], own.width[name], own.n_signal) for own in signal.components]
    centres, widths, sizes = np.transpose(rows)
    overlap = np.abs(centres[:, None] - centres) <= 2 * (widths[:, None] + widths)
    sizes = sizes * np.linalg.matrix_power(overlap, len(sizes))[0] + 1e-300
    centre = np.average(centres, weights=sizes)
    return centre, math.sqrt(np.average((centres - centre) ** 2 + widths**2, weights=sizes))


def _is_step(signal: SignalFit, data: Floats, scope: Scope, resonance: Resonance) -> bool:
    """Whether a step fits better than a peak, among events like the signal in other variables."""
    name, component = resonance.variable, signal.components[0]
    centre, width = component.location[name], max(component.width[name], resonance.least_width)
    column, centred = signal.background.variables.index(name), data.copy()
    centred[:, column] = centre
    likeness, weights = signal.scorer(None)(centred), signal.scorer(signal.proportion)(data)
    least = np.quantile(likeness, 0.2, weights=weights + 1e-300, method="inverted_cdf")

    values = data[likeness >= least - 1e-9, column]
    # A narrow bump on a step has too few events close by, so a wider window is tried too.
    reaches = {_REACH, max(_REACH, _WIDE_REACH * float(resonance.widest(np.array(centre))) / width)}
    for reach in reaches:
        steps = np.arange(-int(3 * reach), int(3 * reach) + 1) / 3
        edges = centre + width * steps
        is_open = (edges == edges.clip(*resonance.ends)) & ~scope.is_masked(name, edges)
        is_open = is_open[1:] & is_open[:-1]
        counts, u = np.histogram(values, edges)[0][is_open], (steps[1:] + steps[:-1])[is_open] / 2
        orders = np.arange(4)[:, None]
        smooth = CountFit.of(counts.astype(float), np.ones(len(u)), (u / reach) ** orders)
        stepped = (smooth.with_term(np.sign(u - place)) for place in steps[np.abs(steps) < 3])
        peak = smooth.with_peak(u ** orders[:3] * np.exp(-np.minimum(u**2 / 2, 200)))
        if min(fit.deviance for fit in stepped) + _STEP_MARGIN < peak.deviance:
            return True
    return False
