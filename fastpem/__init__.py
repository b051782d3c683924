"""Model-independent searches for new physics with penalised Gaussian mixtures."""

import fastpem.report.text  # noqa: F401 (registers how results print)
from fastpem import datasets
from fastpem.fitting.background import Background, fit_background
from fastpem.fitting.joint import fit_joint
from fastpem.fitting.mixtures import MixtureFit, fit_mixture
from fastpem.fitting.signal import fit_signal
from fastpem.fitting.signal_fit import SignalFit
from fastpem.inference.injection import InjectionScan, injection_scan
from fastpem.inference.limit import UpperLimit, upper_limit
from fastpem.inference.result import SearchResult, merge
from fastpem.inference.search import search
from fastpem.model.mixture import Mixture
from fastpem.model.penalty import Penalty
from fastpem.version import __version__

__all__ = [
    "Background",
    "InjectionScan",
    "Mixture",
    "MixtureFit",
    "Penalty",
    "SearchResult",
    "SignalFit",
    "UpperLimit",
    "__version__",
    "datasets",
    "fit_background",
    "fit_joint",
    "fit_mixture",
    "fit_signal",
    "injection_scan",
    "merge",
    "search",
    "upper_limit",
]
