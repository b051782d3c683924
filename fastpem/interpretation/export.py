"""`to_hist` and `to_pyhf`: a finding in the forms that a collaboration's own fit takes."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpem.arrays import Floats, RandomSource
from fastpem.background.fit import Background
from fastpem.events.columns import Variable
from fastpem.events.samples import WeightsLike
from fastpem.events.tables import EventsLike
from fastpem.extras import require
from fastpem.inference.result import SearchResult
from fastpem.interpretation.histograms import (
    CORRECTION,
    BinSums,
    Part,
    Request,
    histograms_of,
    trusted_expectation,
)
from fastpem.systematics.declared.processes import SimulationLike
from fastpem.systematics.declared.variations import VariationsLike

_STRENGTH, _TOTAL, _NOISE = "mu", "background total", "simulation noise"


def to_hist(
    result: SearchResult,
    simulation: SimulationLike | Background | None,
    data: EventsLike,
    signal: EventsLike = None,
    *,
    variable: Variable | None = None,
    bins: ArrayLike | None = None,
    weights: WeightsLike = None,
    signal_weights: WeightsLike = None,
    variations: VariationsLike = None,
    rng: RandomSource = None,
) -> dict[str, Any]:
    """The data, the signal, the processes and their variations as `hist.Hist` objects.

    Parameters
    ----------
    result, simulation, data, weights, signal_weights, variations
        As in `upper_limit`.
    signal : array, table, paths or Process, optional
        Simulated signal events. By default, the fitted signal at its fitted yield.
    variable : name or position, optional
        The searched variable to bin in. By default, the signal's score ln(p_S/p_B).
    bins : int or sequence of edges, optional
        By default they resolve the signal.

    Returns
    -------
    dict
        Its keys are "data", "signal", each process or "background", and for variations
        "PROCESS_VARIATION_up" and "PROCESS_VARIATION_down".

    Examples
    --------
    >>> import fastpem
    >>> simulation, data, _ = fastpem.datasets.dijets(5_000, 1_000, 50, rng=0)
    >>> result = fastpem.search(simulation, data, n_toys=0, rng=0)
    >>> histograms = fastpem.to_hist(result, simulation, data)
    >>> list(histograms), histograms["data"].sum().value
    (['data', 'signal', 'background'], 1000.0)
    """
    hist = require("hist", "hist", "`to_hist`")
    given = variable, bins, weights, signal_weights, variations, np.random.default_rng(rng)
    found = histograms_of(Request(result, simulation, data, signal, *given))
    named = [("data", found.data), ("signal", found.signal)]
    named += [("signal_in_background", found.leak)] if found.leak else []
    for process, part in found.processes.items():
        named.append((process, part.nominal))
        for name, sides in part.variations.items():
            labels = f"{process}_{name}_up", f"{process}_{name}_down"
            named += zip(labels, sides, strict=False)
    _require_distinct([name for name, _ in named])

    def filled(sums: BinSums) -> Any:
        axis = hist.axis.Variable(found.edges, name="score" if variable is None else str(variable))
        return hist.Hist(axis, storage=hist.storage.Weight(), data=np.column_stack(sums))

    return {name: filled(sums) for name, sums in named}


def to_pyhf(
    result: SearchResult,
    simulation: SimulationLike | Background | None,
    data: EventsLike,
    signal: EventsLike = None,
    *,
    variable: Variable | None = None,
    bins: ArrayLike | None = None,
    weights: WeightsLike = None,
    signal_weights: WeightsLike = None,
    variations: VariationsLike = None,
    rng: RandomSource = None,
) -> Any:
    """The histograms of `to_hist` as a `pyhf.Workspace`, whose parameter of interest is "mu".

    Parameters
    ----------
    result, simulation, data, signal, variable, bins, weights, signal_weights, variations
        As in `to_hist`.

    Examples
    --------
    >>> import fastpem, pyhf
    >>> simulation, data, _ = fastpem.datasets.dijets(5_000, 1_000, 50, rng=0)
    >>> result = fastpem.search(simulation, data, n_toys=0, rng=0)
    >>> workspace = fastpem.to_pyhf(result, simulation, data)
    >>> model = workspace.model()
    >>> fitted = pyhf.infer.mle.fit(workspace.data(model), model)
    >>> round(fitted[model.config.poi_index])
    1
    """
    pyhf = require("pyhf", "pyhf", "`to_pyhf`")
    given = variable, bins, weights, signal_weights, variations, np.random.default_rng(rng)
    found = histograms_of(Request(result, simulation, data, signal, *given))
    parts = [*found.processes.values()]
    _require_distinct(["signal", *found.processes])
    varied = dict.fromkeys(name for part in parts for name in part.variations)
    _require_distinct([_STRENGTH, _TOTAL, _NOISE, *varied, *found.processes])

    count, deviation = trusted_expectation(result) or (1.0, math.inf)
    is_implied = all(part.uncertainty == math.inf for part in parts)
    total = [] if is_implied else _size(_TOTAL, deviation / count)
    observed, excess = _inner(found.data.weights), _inner(found.signal.weights)
    if found.leak:
        excess = (excess - _inner(found.leak.weights)).clip(min=0)
    background = np.sum([_inner(part.nominal.weights) for part in parts], axis=0)
    is_used = (background > 0) | (observed > 0) | (excess > 0)
    if not (excess.sum() > 0 and background.sum() > 0):
        raise ValueError("The `bins` hold no signal or no background. Check their units.")
    # pyhf takes an empty bin for known to be so. It gets one simulated event of the main process.
    main = max(parts, key=lambda part: part.nominal.weights.sum())
    one_event = main.nominal.squares.sum() / main.nominal.weights.sum()
    filling = np.where(background > 0, 0, one_event - background)
    samples = [
        _sample(name, part, filling * (part is main), is_used, total)
        for name, part in found.processes.items()
    ]
    strength = _modifier(_STRENGTH, "normfactor", None)
    samples.append({"name": "signal", "data": excess[is_used].tolist(), "modifiers": [strength]})
    largest = max(10.0, (2 * observed[excess > 0].sum() + 30) / excess.sum())
    # pyhf would hold a free factor below 10, and make a signal of the rest.
    sizes = {name: 1 + own.pull for name, own in result.nuisances.items() if own.is_free}
    free = [{"name": _STRENGTH, "bounds": [[0, largest]], "inits": [1.0]}] + [
        {"name": name, "bounds": [[0, max(10.0, 100 * size)]], "inits": [size]}
        for name, size in sizes.items()
        if name in found.processes and found.processes[name].uncertainty == math.inf
    ]
    return pyhf.Workspace(
        {
            "channels": [{"name": "search", "samples": samples}],
            "observations": [{"name": "search", "data": observed[is_used].tolist()}],
            "measurements": [{"name": "fastpem", "config": {"poi": _STRENGTH, "parameters": free}}],
            "version": "1.0.0",
        }
    )


def _sample(
    name: str,
    part: Part[BinSums],
    filling: Floats,
    is_used: np.ndarray,
    total: list[dict[str, Any]],
) -> dict[str, Any]:
    def counts(sums: BinSums) -> Floats:
        return (_inner(sums.weights) + filling)[is_used]

    nominal, noise = counts(part.nominal), np.sqrt(_inner(part.nominal.squares) + filling**2)
    modifiers = [*total, *_size(name, part.uncertainty)]
    modifiers.append(_modifier(_NOISE, "staterror", noise[is_used].tolist()))
    for variation, (up, *down) in part.variations.items():
        # A lone variation has no other side, but the correction may be too small or too large.
        low = (2 * nominal - counts(up)).clip(min=0) if variation == CORRECTION else nominal
        ends = {
            "hi_data": counts(up).tolist(),
            "lo_data": (counts(*down) if down else low).tolist(),
        }
        modifiers.append(_modifier(variation, "histosys", ends))
    return {"name": name, "data": nominal.tolist(), "modifiers": modifiers}


def _size(name: str, uncertainty: float) -> list[dict[str, Any]]:
    if uncertainty == math.inf:
        return [_modifier(name, "normfactor", None)]
    ends = {"hi": 1 + uncertainty, "lo": 1 / (1 + uncertainty)}
    return [_modifier(name, "normsys", ends)] if uncertainty else []


def _modifier(name: str, kind: str, data: Any) -> dict[str, Any]:
    return {"name": name, "type": kind, "data": data}


def _inner(sums: Floats) -> Floats:
    return sums[1:-1]


def _require_distinct(names: list[str]) -> None:
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(
            f"The export would have two entries named {twice[0]!r}. Rename that process or "
            "variation."
        )
