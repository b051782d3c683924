"""Where each variable lies and how wide it is, which makes fits free of units."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.events.columns import LARGEST_VALUE, Variable
from fastpem.events.samples import Sample

_GLANCE = 2048  # Events that are enough for a rough scale. Many variables take fewer.
_GLANCED_VALUES, _FEWEST_GLANCED = 2**14, 256
_CHUNK = 2**18
_NORMAL_MEDIAN_DEVIATION = 0.6745


class Spread(NamedTuple):
    """Robust figures for each variable, which an outlier does not move."""

    centre: Floats
    scale: Floats
    resolution: Floats  # The smallest step between values: large for counts and rounded values.


def robust_spread(sample: Sample) -> Spread:
    """Raises if a variable has no spread."""
    if len(sample.weights) and sample.weights.min() < 0:
        mean_and_deviation(sample)
    counted = np.flatnonzero(sample.weights) if not sample.weights.all() else None
    n_events, p = len(sample.values if counted is None else counted), len(sample.variables)
    rows = np.arange(min(n_events, _GLANCE, max(_GLANCED_VALUES // p, _FEWEST_GLANCED)))
    if n_events > len(rows):
        # Steps of the golden ratio are fair to sorted and periodic rows alike.
        rows = (rows * 0.6180339887498949 % 1 * n_events).astype(np.intp)
    glance = sample.values.take(rows if counted is None else counted[rows], axis=0).T.copy()
    glance.sort()
    figures = _figures(glance)
    for index in np.flatnonzero(figures.scale < 1 / LARGEST_VALUE):  # Other values may be rare.
        column = glance[index]
        whole = sample.values[slice(None) if counted is None else counted, index]
        closer = _figures(np.sort(np.append(whole[whole != column[0]][:_GLANCE], column))[None])
        _require_spread(closer.scale[0], sample.variables[index])
        for array, figure in zip(figures, closer, strict=True):
            array[index] = figure[0]
    return figures


def _figures(rows: Floats) -> Spread:
    """Of sorted rows. The scale ignores the values that equal the median."""
    n_values = rows.shape[1]
    centres, steps = rows[:, n_values // 2].copy(), rows[:, 1:] - rows[:, :-1]
    deviations = np.abs(rows - centres[:, None])
    deviations.sort()
    middles = np.minimum((n_values + (deviations == 0).sum(axis=1)) // 2, n_values - 1)
    steps[steps == 0] = np.inf
    scales = deviations[np.arange(len(rows)), middles] / _NORMAL_MEDIAN_DEVIATION
    return Spread(centres, scales, steps.min(axis=1, initial=np.inf))


def sum_of_powers(values: Floats, weights: Floats, origin: Floats, power: int) -> Floats:
    total, step = np.zeros(len(origin)), max(1, _CHUNK // len(origin))
    for start in range(0, len(values), step):
        terms = (values[start : start + step] - origin) ** power
        shares = weights[start : start + step] if len(weights) else np.ones(len(terms))
        total += np.einsum("n,np->p", shares, terms)
    return total


def average_powers(sample: Sample, origin: Floats, power: int) -> Floats:
    return sum_of_powers(sample.values, sample.weights, origin, power) / sample.effective_size


def mean_and_deviation(
    sample: Sample, average: Callable[[Floats, int], Floats] | None = None
) -> tuple[Floats, Floats]:
    """The weighted mean and standard deviation of each variable.

    `average` takes the place of `average_powers` if the sample stands for more events.
    """
    average = average or partial(average_powers, sample)
    mean = sample.values[0] + average(sample.values[0], 1)
    variances = average(mean, 2)
    for name, variance in zip(sample.variables, variances, strict=True):
        if variance < 0:
            raise ValueError(
                f"Negative weights make the variance of variable {name!r} negative "
                f"({variance:g}), which no distribution has. Add events, or check the weights."
            )
        _require_spread(np.sqrt(variance), name)
    return mean, np.sqrt(variances)


def _require_spread(scale: float, name: Variable) -> None:
    if scale < 1 / LARGEST_VALUE:
        raise ValueError(
            f"Variable {name!r} is constant, so a Gaussian cannot describe it. "
            "Leave it out with `variables=`."
        )
