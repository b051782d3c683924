"""`upper_limit` and `limit_scan`: how much of a given signal the data can hold."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Unpack

import numpy as np
from scipy.special import ndtr

from fastpem.arrays import Floats, RandomSource
from fastpem.background.fit import Background
from fastpem.blas import serial_blas
from fastpem.events.samples import WeightsLike
from fastpem.events.tables import EventsLike
from fastpem.inference.inputs import read_signal
from fastpem.inference.result import SearchResult
from fastpem.interpretation.analysis import Analysis
from fastpem.interpretation.blind import SearchOptions, result_or_blind
from fastpem.interpretation.limits.hypotheses import Hypotheses, UpperLimit
from fastpem.printing import Printable
from fastpem.progress import progress_bar
from fastpem.systematics.declared.processes import SimulationLike
from fastpem.systematics.declared.variations import VariationsLike

_CONFIDENCES = (0.5, 1 - 1e-6)


@dataclass(frozen=True, repr=False)
class LimitScan(Printable):
    """Limits along a parameter of the signal, in its rising order."""

    limits: dict[float, UpperLimit]

    @property
    def parameters(self) -> Floats:
        return np.array([*self.limits])

    @property
    def n_signal(self) -> Floats:
        return self._each("n_signal")

    @property
    def expected_band(self) -> Floats:
        return self._each("expected_band")

    @property
    def strength(self) -> Floats:
        return self._each("strength")

    @property
    def strength_band(self) -> Floats:
        return self._each("strength_band")

    @property
    def local_significance(self) -> Floats:
        return self._each("local_significance")

    @property
    def local_p_value(self) -> Floats:
        return ndtr(-self.local_significance)

    def _each(self, field: str) -> Floats:
        return np.array([getattr(limit, field) for limit in self.limits.values()])


def upper_limit(
    result: SearchResult | None,
    simulation: SimulationLike | Background | None,
    data: EventsLike,
    signal: EventsLike,
    *,
    confidence: float = 0.95,
    weights: WeightsLike = None,
    signal_weights: WeightsLike = None,
    variations: VariationsLike = None,
    rng: RandomSource = None,
    progress: bool | None = None,
    **options: Unpack[SearchOptions],
) -> UpperLimit:
    """The CLs upper limit on the number of events of a given signal, and its expected band.

    Parameters
    ----------
    result : SearchResult or None
        The search whose variables, rate, variations and `mismodelling` are used.
    simulation, data : array, table or paths
        That search's samples. After `search_sidebands` the simulation is None. To work blind, give
        None for the result and for the data.
    signal : array, table, paths or Process
        Simulated signal events. Their summed weights are a strength of 1.
    confidence : float
        The confidence level, from 0.5 on.
    weights, signal_weights, variations : optional
        As in `search`. They are needed only where the search did not have them as columns.
    **options
        To work blind: `expected_background`, and any of `variables`, `within`, `outside`,
        `min_width`, `covariance`, `transform` and `penalty`, as in `search`. Without data there is
        nothing to correct, so `mismodelling` changes nothing.

    Examples
    --------
    >>> import fastpem
    >>> simulation, data, is_signal = fastpem.datasets.dijets(5_000, 1_000, 500, rng=0)
    >>> samples, signal = (simulation, data[~is_signal]), data[is_signal]
    >>> result = fastpem.search(*samples, n_toys=0, rng=0)
    >>> fastpem.upper_limit(result, *samples, signal, rng=0).n_signal < 10
    True
    >>> blind = fastpem.upper_limit(None, simulation, None, signal, expected_background=500, rng=0)
    >>> blind.expected < 10
    True
    """
    samples, given = (simulation, data, weights, variations), {"the signal": signal}
    return _limits(result, samples, given, signal_weights, confidence, options, rng, progress)[0]


def limit_scan(
    result: SearchResult | None,
    simulation: SimulationLike | Background | None,
    data: EventsLike,
    signals: Mapping[float, EventsLike],
    *,
    confidence: float = 0.95,
    weights: WeightsLike = None,
    signal_weights: str | None = None,
    variations: VariationsLike = None,
    rng: RandomSource = None,
    progress: bool | None = None,
    **options: Unpack[SearchOptions],
) -> LimitScan:
    """Upper limits and local p-values along a parameter of the signal, such as its mass.

    Parameters
    ----------
    signals : dict
        Simulated signal events, or a Process, for each value of the parameter.
    result, simulation, data, confidence, weights, signal_weights, variations, **options
        As in `upper_limit`.

    Examples
    --------
    >>> import numpy as np
    >>> import fastpem
    >>> rng = np.random.default_rng(0)
    >>> signals = {mass: rng.normal(mass, 0.1, 1000) for mass in (1, 2, 3)}
    >>> simulation = rng.exponential(size=20_000)
    >>> data = np.append(rng.exponential(size=2000), signals[2][:100])
    >>> result = fastpem.search(simulation, data, n_toys=0, rng=0)
    >>> scan = fastpem.limit_scan(result, simulation, data, signals, rng=0)
    >>> float(scan.parameters[scan.local_p_value.argmin()])
    2.0
    """
    if not (isinstance(signals, Mapping) and signals and all(map(_is_number, signals))):
        raise ValueError(
            "`signals` must be a dict from numbers to samples, such as {125: 'higgs_125.root'}."
        )
    if not isinstance(signal_weights, str | None):
        raise ValueError(
            "In a scan, `signal_weights` can only name a column. For an array, give each signal as "
            "Process(events, weights=...)."
        )
    samples, places = (simulation, data, weights, variations), sorted(signals)
    given = {f"the signal at {place}": signals[place] for place in places}
    limits = _limits(result, samples, given, signal_weights, confidence, options, rng, progress)
    return LimitScan(dict(zip(map(float, places), limits, strict=True)))


@serial_blas()
def _limits(
    result: SearchResult | None,
    samples: tuple[Any, EventsLike, WeightsLike, VariationsLike],
    signals: dict[str, EventsLike],
    signal_weights: WeightsLike,
    confidence: float,
    options: SearchOptions,
    rng: RandomSource,
    progress: bool | None,
) -> list[UpperLimit]:
    """Each signal has the same random numbers, so it has the same limit alone as in a scan."""
    if not (_is_number(confidence) and _CONFIDENCES[0] <= confidence <= _CONFIDENCES[1]):
        raise ValueError(
            f"`confidence` must be from {_CONFIDENCES[0]} to {_CONFIDENCES[1]}, such as 0.95 for "
            f"95%, not {confidence!r}."
        )
    (simulation, _, weights, variations), generator = samples, np.random.default_rng(rng)
    search = result_or_blind(result, simulation, weights, variations, options, generator, progress)
    hypotheses = Hypotheses(Analysis.read(search, *samples, generator), generator)
    seed, limits = int(generator.integers(2**63)), []
    with progress_bar(progress, "Limits", "signals", len(signals)) as bar:
        for role, events in signals.items():
            signal = read_signal(search.background, events, signal_weights, role)
            limits.append(hypotheses.limit(signal, role, float(confidence), seed))
            bar.update()
    return limits


def _is_number(given: object) -> bool:
    return isinstance(given, Real) and not isinstance(given, bool) and math.isfinite(given)
