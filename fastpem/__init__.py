"""Model-independent searches for new physics with penalised Gaussian mixtures."""

import fastpem.report.text  # noqa: F401 (registers how results print)
from fastpem import datasets
from fastpem.fitting.background import Background, fit_background
from fastpem.fitting.joint import fit_joint
from fastpem.fitting.mixtures import MixtureFit, fit_mixture
from fastpem.fitting.signal import fit_signal
from fastpem.fitting.signal_fit import SignalFit
from fastpem.inference.search import SearchResult, search
from fastpem.model.mixture import Mixture
from fastpem.model.penalty import Penalty

__version__ = "0.1.0"

__all__ = [
    "Background",
    "Mixture",
    "MixtureFit",
    "Penalty",
    "SearchResult",
    "SignalFit",
    "datasets",
    "fit_background",
    "fit_joint",
    "fit_mixture",
    "fit_signal",
    "search",
]
