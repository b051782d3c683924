"""The fitted signal as weighted events, for histograms."""

import numpy as np

from fastpem.arrays import Floats, Integers
from fastpem.signal.record import SignalFit

_N_DRAWS = 50_000


def drawn_signal(signal: SignalFit) -> tuple[Floats, Floats]:
    """Events from the fitted signal, and their weights. Only the selected variables are drawn."""
    values = np.zeros((_N_DRAWS * bool(signal.mixture), len(signal.background.variables)))
    if signal.mixture:
        transform = signal.background.transform.on_columns(signal.columns)
        values[:, signal.columns] = transform.inverse(signal.mixture.sample(len(values), rng=0))
    return values, np.full(len(values), signal.n_signal / _N_DRAWS)


def signal_weights(signal: SignalFit, background: Floats, weights: Floats) -> Floats:
    """Where the signal follows the background, only reweighted simulation can show it."""
    ratios = signal.scorer(None)(background)
    weights = weights * np.exp(ratios - ratios.max())
    return weights * (signal.n_signal / max(weights.sum(), 1e-300))


def log_ratio_in(signal: SignalFit, places: Integers, values: Floats) -> Floats:
    """ln(p_S/p_B) in some of the selected variables."""
    if not signal.mixture or not signal.reference or not len(places):
        return np.zeros(len(values))
    columns = signal.columns[places]
    scores = signal.background.transform.on_columns(columns).forward(values[:, columns])
    own, other = signal.mixture.marginal(places), signal.reference.marginal(places)
    return own.log_density(scores) - other.log_density(scores)
