"""Where each variable lies and how wide it is, which makes fits free of units."""

from typing import NamedTuple

import numpy as np

from fastpem.arrays import Floats
from fastpem.events.chunks import Chunk
from fastpem.events.columns import LARGEST_VALUE, Variable
from fastpem.events.samples import Sample
from fastpem.events.streams import Stream, weights_of
from fastpem.events.subsamples import draw_rows
from fastpem.kernels.layout import ABSENT, Events

# A rough scale needs few events, and takes fewer still if the variables are many.
_MOST_EVENTS, _FEWEST_EVENTS, _MOST_VALUES = 2048, 256, 2**14
_CHUNK = 2**18
_NORMAL_MEDIAN_DEVIATION = 0.6745


class Scales(NamedTuple):
    """Robust figures for each variable, which an outlier does not move."""

    centre: Floats
    scale: Floats
    resolution: Floats  # The smallest step between values: large for counts and rounded values.


def robust_scales(sample: Sample) -> Scales:
    """Estimate the scales from some events of nonzero weight. Raises if a variable is constant."""
    if len(sample.weights) and sample.weights.min() < 0:
        mean_and_deviation(sample)  # This raises if the weights make a variance negative.
    counted = ABSENT if sample.weights.all() else (sample.weights != 0).astype(float)
    size = min(_MOST_EVENTS, max(_MOST_VALUES // len(sample.variables), _FEWEST_EVENTS))
    size = min(size, int(np.count_nonzero(sample.weights)) or len(sample.values))
    rows = draw_rows(Events.plain(sample.values, counted), size, None)
    drawn = sample.values.take(rows, axis=0).T.copy()
    drawn.sort()
    scales = _scales_of(drawn)
    for j in np.flatnonzero(scales.scale < 1 / LARGEST_VALUE):  # Other values may be rare.
        whole = sample.values[counted > 0 if len(counted) else slice(None), j]
        others = whole[whole != drawn[j, 0]][:_MOST_EVENTS]
        closer = _scales_of(np.sort(np.append(others, drawn[j]))[None])
        _require_variation(closer.scale[0], sample.variables[j])
        for array, figure in zip(scales, closer, strict=True):
            array[j] = figure[0]
    return scales


def _scales_of(rows: Floats) -> Scales:
    """Each row has a variable's sorted values. The scale ignores those that equal the median."""
    n_values = rows.shape[1]
    centres, steps = rows[:, n_values // 2].copy(), rows[:, 1:] - rows[:, :-1]
    deviations = np.abs(rows - centres[:, None])
    deviations.sort()
    middles = np.minimum((n_values + (deviations == 0).sum(axis=1)) // 2, n_values - 1)
    steps[steps == 0] = np.inf
    scales = deviations[np.arange(len(rows)), middles] / _NORMAL_MEDIAN_DEVIATION
    return Scales(centres, scales, steps.min(axis=1, initial=np.inf))


def mean_and_deviation(sample: Sample, stream: Stream | None = None) -> tuple[Floats, Floats]:
    """The weighted mean and standard deviation of each variable, over the stream if it is given."""

    def moment(origin: Floats, power: int) -> Floats:
        if stream is None:
            whole = Chunk(sample.values, sample.weights, 0)
            return _power_sums(whole, origin, power) / sample.effective_size
        sums = list(stream.chunks.map(_power_sums, origin, power))
        return np.sum(sums, axis=0) * stream.unit / sample.origin.effective_size

    mean = sample.values[0] + moment(sample.values[0], 1)
    variances = moment(mean, 2)
    for name, variance in zip(sample.variables, variances, strict=True):
        if variance < 0:
            raise ValueError(
                f"Negative weights make the variance of variable {name!r} negative "
                f"({variance:g}), which no distribution has. Add events, or check the weights."
            )
        _require_variation(np.sqrt(variance), name)
    return mean, np.sqrt(variances)


def _power_sums(chunk: Chunk, origin: Floats, power: int) -> Floats:
    values, weights = chunk.values, weights_of(chunk)
    total, step = np.zeros(len(origin)), max(1, _CHUNK // len(origin))
    for start in range(0, len(values), step):
        terms = (values[start : start + step] - origin) ** power
        shares = weights[start : start + step] if len(weights) else np.ones(len(terms))
        total += np.einsum("n,np->p", shares, terms)
    return total


def _require_variation(scale: float, name: Variable) -> None:
    if scale < 1 / LARGEST_VALUE:
        raise ValueError(
            f"Variable {name!r} is constant, so a Gaussian cannot describe it. "
            "Leave it out with `variables=`."
        )
