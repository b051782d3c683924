"""Model-independent searches for new physics with penalised Gaussian mixtures."""

from importlib import import_module
from types import ModuleType

import fastpem.report.pages  # noqa: F401 (registers how results print)
from fastpem import datasets
from fastpem.events.files import read_events
from fastpem.fitting.background import Background, fit_background
from fastpem.fitting.joint import fit_joint
from fastpem.fitting.mixtures import MixtureFit, fit_mixture
from fastpem.fitting.signal import fit_signal
from fastpem.fitting.signal_fit import SignalFit
from fastpem.inference.injection import InjectionScan, injection_scan
from fastpem.inference.limit import UpperLimit, upper_limit
from fastpem.inference.result import SearchResult, merge
from fastpem.inference.search import Interrupted, search
from fastpem.model.mixture import Mixture
from fastpem.model.penalty import Penalty
from fastpem.report.saving import load, save
from fastpem.version import __version__

__all__ = [
    "Background",
    "InjectionScan",
    "Interrupted",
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
    "load",
    "merge",
    "read_events",
    "save",
    "search",
    "upper_limit",
]


def __getattr__(name: str) -> ModuleType:
    if name == "plot":  # It imports Matplotlib, which is slow and optional.
        return import_module("fastpem.plot")
    raise AttributeError(f"module 'fastpem' has no attribute {name!r}")
